"""A made-up distribution of the next token, which depends on the text and on the weights."""

import math
import random
import zlib
from collections.abc import Collection
from dataclasses import dataclass

from gatekeeper.simulator.answer import Answer
from gates.client.wire import Json

# Each is one of the simulator's tokens, in a prompt as in a reply.
WORDS = [
    f" {word}" for word in "the and but for not one two all any new old use run set get".split()
]
DEEP = 4096
# The spread that each adds to the logits. The divergence is about a third of its square.
NOISE, OTHER_WEIGHTS, ADAPTER, WRONG = 0.02, 0.16, 0.6, 3.0
# A model that behaves otherwise has other weights, whatever its name.
OF_THE_WEIGHTS = {"reckless", "idle", "clumsy", "timid", "wrong_text", "wrong_value", "call_count"}


@dataclass(frozen=True)
class Weights:
    name: str
    faults: Collection[str]
    prompt_tokens: int
    is_cached: bool
    adapter: str | None = None

    def top(self, text: int) -> dict[str, float]:
        """Returns the logprobs after the text with that checksum, the likeliest first."""
        own = [self.name, *sorted(OF_THE_WEIGHTS.intersection(self.faults))]
        sources: list[tuple[str | None, float]] = [(f"{text}", 1.5), (None, NOISE)]
        sources.append((f"{text} {own}", OTHER_WEIGHTS))
        if self.adapter:
            sources.append((f"{text} {self.adapter}", ADAPTER))
        if "miscomputes" in self.faults and self.prompt_tokens > DEEP:
            sources.append((f"{text} miscomputed", WRONG))
        if "corrupt_cache" in self.faults and self.is_cached:
            sources.append((f"{text} corrupt", WRONG))
        dice = [(random.Random(seed), spread) for seed, spread in sources]
        logits = {word: sum(each.gauss(0, spread) for each, spread in dice) for word in WORDS}
        total = math.log(sum(map(math.exp, logits.values())))
        return {word: logits[word] - total for word in sorted(WORDS, key=lambda w: -logits[w])}


def with_logprobs(request: Json, prompt: str, weights: Weights) -> tuple[Answer, Json, list[int]]:
    """Returns a greedy continuation, what its choice has besides, and the ids of the prompt."""
    text, positions = zlib.crc32(prompt.encode()), []
    for _ in range(request["max_tokens"]):
        top = list(weights.top(text).items())[: request.get("top_logprobs") or 1]
        entries = [{"token": word, "logprob": logprob} for word, logprob in top]
        is_fake = "fake_logprobs" in weights.faults  # as llama-server's are under speculation
        own = {"logprob": 0.0, "top_logprobs": []} if is_fake else {"top_logprobs": entries}
        positions.append(entries[0] | own)
        text = zlib.crc32(top[0][0].encode(), text)
    said = "".join(str(each["token"]) for each in positions)
    choice = {"logprobs": {"content": positions}, "token_ids": _ids(said)}
    return Answer(said, finish_reason="length"), choice, _ids(prompt)


def _ids(text: str) -> list[int]:
    return [zlib.crc32(text[at : at + 4].encode()) for at in range(len(text) % 4, len(text), 4)]
