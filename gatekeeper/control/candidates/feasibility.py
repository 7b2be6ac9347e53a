"""Tells a candidate that cannot work from one that might, without starting it.

A doubt goes on to the real trial: an outage costs less than a wrong verdict.
"""

from collections.abc import Sequence

from gatekeeper.control.errors import Stop
from gatekeeper.host.gpus import Gpu, visible_gpus
from gatekeeper.host.hub import Listing
from gatekeeper.host.weights import gigabytes, weight_bytes
from gatekeeper.recipes.recipe import Recipe

_SPREAD = ("--nnodes", "--distributed-executor-backend", "--data-parallel-address")
# A model with such layers has tables that vLLM keeps in the host's memory.
_HOST_TABLES = ("engram_layer_ids", "ple_layer_ids")


def hopeless_arguments(
    recipe: Recipe, baseline: Recipe, gpus: Sequence[Gpu], context: int | None
) -> str | None:
    args = recipe.args
    length = args.profile.declared_context(args.settings)
    if context and length and length < context:
        return f"it declares {length:,} tokens of context, where {context:,} are needed"
    cards = len(visible_gpus(recipe, gpus))
    if cards and args.gpus_needed > cards and not any(map(args.get, _SPREAD)):
        return f"its parallelism needs {args.gpus_needed} GPUs, and the lane has {cards}"
    unseen = args.get("--config") or not args.editable or args.has_unknown_words
    if unseen:
        return None
    for flag in args.profile.tool_flags:
        if args.get(flag) is None and baseline.args.get(flag) is not None:
            return f"without {flag} it cannot call tools"
    return None


def hopeless_weights(recipe: Recipe, listing: Listing, gpus: Sequence[Gpu]) -> str | None:
    args, size = recipe.args, weight_bytes(listing)
    quantized_on_load = args.get("--quantization") and "quantization_config" not in listing.config
    text_model = listing.config.get("text_config") or listing.config
    if (
        quantized_on_load
        or any(map(text_model.get, _HOST_TABLES))
        or args.offloads_weights
        or args.get("--config")
        or any(map(args.get, _SPREAD))
    ):
        return None
    if "float32" in (listing.config.get("torch_dtype"), listing.config.get("dtype")):
        size //= 2  # vLLM loads these at half the width
    totals = [gpu.total for gpu in visible_gpus(recipe, gpus)]
    if all(totals) and 0 < (memory := sum(totals)) < size:
        return f"its weights take {gigabytes(size)}, and the lane's GPUs hold {gigabytes(memory)}"
    return None


def reject(cause: str | None) -> None:
    if cause:
        raise Stop("rejected", f"It cannot work: {cause}.")
