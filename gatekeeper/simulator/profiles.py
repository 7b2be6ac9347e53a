"""How each simulated checkpoint behaves. Rates are compressed, so that the demo is short."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    decode: float = 1000  # tokens a second
    prefill: float = 40_000
    context: int = 65536
    acceptance: float = 0.6555  # of drafted tokens; 0 for no speculation
    tokens_per_chunk: int = 4
    reasoning_tokens: int = 0
    reasoning_spread: int = 0  # its standard deviation
    max_num_seqs: int = 256
    boot_seconds: float = 0
    faults: tuple[str, ...] = ()


PROFILES = {
    "simulated/27b-w4a16": Profile(faults=("clumsy",)),
    "simulated/75b-moe-w4a16": Profile(decode=1250, context=49152, faults=("eleven_calls",)),
    "simulated/27b-w4a8": Profile(
        decode=892, prefill=68_000, acceptance=0.6157, faults=("clumsy",)
    ),
    "simulated/27b-awq": Profile(decode=1050, faults=("reckless", "timid")),
    "simulated/27b-next": Profile(decode=1150, prefill=44_000, acceptance=0.71),
}
DECODE_WITHOUT_PREFIX_CACHE = 0.51
