"""The engines that have a profile, and the profile for a command that shows none of them."""

from collections.abc import Sequence

from gates.engine.llama import LlamaServer
from gates.engine.mlx import Mlx
from gates.engine.profile import EngineProfile, Flags, number
from gates.engine.sglang import Sglang
from gates.engine.vllm.profile import Vllm

PROFILES = (Sglang(), LlamaServer(), Mlx(), Vllm())

SERVERS = tuple(name for each in PROFILES for name in each.servers)
SYNONYMS = {flag: usual for each in PROFILES for flag, usual in each.synonyms.items()}
SERIES = {series: field for each in PROFILES for series, field in each.series.items()}
IDLE_SERIES = {series for each in PROFILES for series in each.idle_series}
BY_OWNER = {each.owner: each for each in PROFILES if each.owner}
KEY_VARIABLES = tuple(each.key_variable for each in reversed(PROFILES) if each.key_variable)
VARIABLE_PREFIXES = tuple(prefix for each in PROFILES for prefix in each.variable_prefixes)


class Unrecognised(Vllm):
    """An engine behind a script or a URL. It is read as vLLM, and refused nothing for that."""

    tool_flags = ()
    capacity_flags = tuple(flag for each in PROFILES for flag in each.capacity_flags)
    tensor_flags = tuple(flag for each in PROFILES for flag in each.tensor_flags)
    numerical_settings = tuple(name for each in PROFILES for name in each.numerical_settings)
    pins_weights = can_be_rehearsed = False

    def gpus_needed(self, flags: Flags) -> int:
        return max(each.gpus_needed(flags) for each in PROFILES)

    def nodes(self, flags: Flags) -> int:
        return number(flags, "--nnodes")  # to another engine, `-n` is a number of tokens


UNRECOGNISED = Unrecognised()


def recognise(launcher: Sequence[str]) -> EngineProfile:
    """Finds the profile for the words that start an engine, such as `vllm serve`."""
    return next((each for each in PROFILES if each.recognises(launcher)), UNRECOGNISED)
