import pynvml
import pytest

from gatekeeper.control.candidates.feasibility import hopeless_arguments, hopeless_weights
from gatekeeper.host.gpus import Gpu, read_gpus, visible_gpus, wait_until_freed
from gatekeeper.host.hub import Listing
from gatekeeper.recipes.recipe import Recipe

GIB = 2**30
CARDS = [Gpu(f"GPU-{at}", 24 * GIB, 0, 0) for at in range(2)]
TOOLS = "--enable-auto-tool-choice --tool-call-parser hermes"


def recipe(flags, **more):
    return Recipe(command=f"vllm serve m {flags}".split(), **more)


@pytest.mark.parametrize(
    ("readings", "freed"),
    [
        ([(20, 0), (9, 0), (0, 0)], True),
        ([(20, 0), (3, 3)], True),  # another tenant, whom we can see
        ([(9, 0), (3, 0)], True),  # and one whom we cannot
        ([(20, 0)], False),
    ],
)
async def test_the_wait_ends_when_our_memory_is_back(readings, freed):
    left = list(readings)

    def read():
        used, owned = left.pop(0) if len(left) > 1 else left[0]
        return [Gpu("a", 24 * GIB, used * GIB, owned * GIB)]

    before = [Gpu("a", 24 * GIB, 20 * GIB, 20 * GIB)]
    assert await wait_until_freed(read, before, timeout=30 if freed else 0.3) == freed
    assert len(left) == 1


@pytest.mark.parametrize(
    ("size", "flags", "hopeless"),
    [
        (53.5, "", True),
        (44.5, "", False),
        (53.5, "--cpu-offload-gb 8", False),
        (53.5, "-q fp8", False),
    ],
)
def test_weights_against_two_24_gb_cards(size, flags, hopeless):
    files = {"model-1.safetensors": int(size * 1e9), "pytorch_model.bin": 10**11}
    assert bool(hopeless_weights(recipe(flags), Listing(files=files), CARDS)) == hopeless
    assert hopeless_weights(recipe(flags), Listing(files=files), gpus=[]) is None


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [
        (recipe(f"{TOOLS} -tp 2 --max-model-len 48K"), None),
        (recipe(f"{TOOLS} --max-model-len auto"), None),
        (recipe("--config tools.yaml"), None),
        (recipe(f"{TOOLS} -tp 4"), "needs 4 GPUs, and the lane has 2"),
        (recipe(f"{TOOLS} -tp 2", env={"CUDA_VISIBLE_DEVICES": "1"}), "the lane has 1"),
        (recipe(f"{TOOLS} --max-model-len 48k"), "declares 48,000 tokens"),
        (recipe("--enable-auto-tool-choice"), "without --tool-call-parser"),
    ],
)
def test_only_what_cannot_work_is_rejected_unseen(candidate, cause):
    found = hopeless_arguments(candidate, recipe(TOOLS), CARDS, context=49152)
    assert cause in found if cause else found is None


def test_a_card_with_no_memory_reading_is_listed_and_rejects_no_weights(monkeypatch):
    def memory(card, version=None):
        """The first card has an old driver, and the second shares the host's memory."""
        if card or version:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return pynvml.c_nvmlMemory_t(total=24 * GIB)

    driver = {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": lambda: 2,
        "DeviceGetHandleByIndex": int,
        "DeviceGetUUID": str,
        "DeviceGetName": str,
        "DeviceGetCudaComputeCapability": lambda card: (8, 6),
        "DeviceGetMemoryInfo": memory,
    }
    for name, function in driver.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    cards = read_gpus()
    weights = Listing(files={"model.safetensors": 10**11})

    assert [each.total for each in cards] == [24 * GIB, 0]
    assert hopeless_weights(recipe(""), weights, cards) is None


@pytest.mark.parametrize(("name", "seen"), [("all", CARDS), ("1", CARDS[1:]), ("GPU-0", CARDS[:1])])
def test_cards_given_by_cdi(name, seen):
    request = {"Driver": "cdi", "DeviceIDs": [f"nvidia.com/gpu={name}"]}
    assert visible_gpus(recipe("", options={"host": {"DeviceRequests": [request]}}), CARDS) == seen


def test_gpus_all_overrides_the_variable():
    options = {"host": {"DeviceRequests": [{"Count": -1}]}}
    both = recipe(f"{TOOLS} -tp 2", image="v", options=options, env={"NVIDIA_VISIBLE_DEVICES": "0"})
    assert hopeless_arguments(both, both, CARDS, None) is None
    assert visible_gpus(both.model_copy(update={"options": {}}), CARDS) == CARDS[:1]


def test_among_unlike_cards_cudas_index_is_trusted_only_in_bus_order():
    cards = [Gpu("GPU-0", 8 * GIB, 0, 0, name="small"), Gpu("GPU-1", 24 * GIB, 0, 0, name="big")]
    weights, first = Listing(files={"model.safetensors": 20 * GIB}), {"CUDA_VISIBLE_DEVICES": "0"}
    by_bus = first | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert hopeless_weights(recipe("", env=first), weights, cards) is None
    assert hopeless_weights(recipe("", env=by_bus), weights, cards)


@pytest.mark.parametrize(
    "config", [{"engram_layer_ids": [1]}, {"text_config": {"ple_layer_ids": [1]}}]
)
def test_a_model_with_tables_in_host_memory_is_not_rejected_for_its_size(config):
    weights = Listing(files={"model.safetensors": 10**11}, config=config)
    assert hopeless_weights(recipe(""), weights, CARDS) is None
