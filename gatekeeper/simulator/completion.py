"""An answer as tokens, cut to its budget."""

import re
import secrets
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile

from gatekeeper.simulator.answer import Answer
from gates.client.wire import Json

_TOKEN = re.compile(r"\s{0,4}\S{1,4}|\s")

CAP = 2048

Part = str | int  # "reasoning", "content", or the index of a call


@dataclass(frozen=True)
class Token:
    part: Part
    text: str


def tokenize(text: str) -> list[str]:
    return _TOKEN.findall(text)


def runs(tokens: Sequence[Token]) -> Iterator[tuple[Part, str]]:
    for part, run in groupby(tokens, key=lambda token: token.part):
        yield part, "".join(token.text for token in run)


class Completion:
    def __init__(
        self, request: Json, answer: Answer, checkpoint: str, faults: Collection[str]
    ) -> None:
        texts: list[tuple[Part, str]] = [
            ("reasoning", answer.reasoning),
            ("content", answer.content),
            *((index, arguments) for index, (_, arguments) in enumerate(answer.calls)),
        ]
        tokens = [Token(part, piece) for part, text in texts for piece in tokenize(text)]
        stops = [] if "ignores_stop" in faults else request.get("stop") or []
        if any(each in answer.reasoning + answer.content for each in stops):
            tokens = [*takewhile(lambda token: not any(e in token.text for e in stops), tokens)]
        budget = request.get("max_completion_tokens") or request.get("max_tokens") or len(tokens)
        self.tokens = tokens[: min(budget, CAP) if "capped" in faults else budget]
        usual = "tool_calls" if answer.calls else "stop"
        cut = len(self.tokens) < len(tokens)
        self.finish_reason = "length" if cut else answer.finish_reason or usual
        self.slowdown = 1.0
        self.logprobs: Json = {}  # with the ids of its tokens, for its choice
        self.prompt_ids: list[int] | None = None
        self.prompt_tokens = self.cached_tokens = 0
        self.request, self.checkpoint, self.faults = request, checkpoint, faults
        self.names = [name for name, _ in answer.calls]
        self.ids = [None if "bad_delta" in faults else new_id("call") for _ in answer.calls]


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(8)}"
