"""Refuses a candidate that would run on other weights, or other code, than the operator meant."""

import re

from gatekeeper.control.lane.lane import Lane
from gatekeeper.host.files import EngineFiles
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.recipes.remote_code import HOW_TO_TRUST, TRUST, settles_trust, untrusted_repository
from gates.common.errors import InputError

_TRUSTS = re.compile(r"(?<!no-)trust.remote.code(?!: *false)")
_COMMENT = re.compile(r"(?m)(?:^|\s)#.*")


def loads_from_cache(lane: Lane, recipe: Recipe) -> bool:
    formats = recipe.args.get("--load-format") or []
    return "ipc_cache" in " ".join([*formats, _beyond_its_flags(lane, recipe)])


def require_own_weights(lane: Lane, recipe: Recipe) -> None:
    baseline = lane.journal.baseline.recipe
    is_same = _weights_of(lane, recipe) == _weights_of(lane, baseline)
    if loads_from_cache(lane, recipe) and not (is_same and loads_from_cache(lane, baseline)):
        raise InputError(
            "With --load-format ipc_cache, vLLM knows weights only by their headers, so the trial "
            "could run on the baseline's. Try it with --load-format auto."
        )


def require_trusted_code(lane: Lane, candidate: Candidate, recipe: Recipe) -> None:
    """Refuses a new repository where the flag that runs its code is out of our reach."""
    baseline, settings = lane.journal.baseline.recipe, _beyond_its_flags(lane, recipe)
    is_its_own = candidate.recipe and recipe.args.get(TRUST) is not None
    if is_its_own or settles_trust(candidate) or not _TRUSTS.search(settings):
        return
    read = re.findall(r"\$\{?(\w+)", settings)
    by_variable = (
        value
        for name, value in recipe.env.items()
        if "/" in value and value != baseline.env.get(name) and name in read
    )
    if new := untrusted_repository(candidate, recipe.args, baseline.args) or next(by_variable, ""):
        raise InputError(f"The lane's script or config lets {new} run its own code. {HOW_TO_TRUST}")


def _beyond_its_flags(lane: Lane, recipe: Recipe) -> str:
    """Returns its scripts and its `--config` file, without their comments."""
    files = lane.files_of(recipe)
    return _COMMENT.sub(
        "", "\n".join([*lane.scripts_of(recipe), files.settings() if files else ""])
    )


def _weights_of(lane: Lane, recipe: Recipe) -> object:
    args, files = recipe.args, EngineFiles(recipe, lane.home)
    names = [args.model or "", *(args.get("--speculative-config.model") or [])]
    return [(name, files.on_host(name)) for name in names], args.get("--revision")
