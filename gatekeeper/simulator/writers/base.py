"""What the three writers share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from gatekeeper.simulator.completion import Completion, Part, Token, runs
from gates.client.wire import Json

FAILURE = {"message": "A simulated failure.", "type": "SimulatedError", "code": 500}


class Writer(ABC):
    def __init__(self, completion: Completion) -> None:
        self.completion = completion

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def begin(self) -> Iterator[Json]: ...

    @abstractmethod
    def write(self, tokens: Sequence[Token]) -> Iterator[Json]: ...

    @abstractmethod
    def end(self) -> Iterator[Json]: ...

    def frames(self, events: Iterator[Json]) -> str:
        return "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)

    def last_frames(self, broken: bool) -> str:
        return self.frames(iter([{"type": "error", "error": FAILURE}]) if broken else self.end())


class BlockWriter(Writer):
    """For an API in which each part of a reply is opened, filled and closed."""

    def __init__(self, completion: Completion) -> None:
        super().__init__(completion)
        self.parts: dict[Part, str] = {}

    @abstractmethod
    def open(self, index: int, part: Part) -> Iterator[Json]: ...

    @abstractmethod
    def fill(self, index: int, part: Part, text: str) -> Json: ...

    @abstractmethod
    def close(self, index: int, part: Part) -> Iterator[Json]: ...

    def write(self, tokens: Sequence[Token]) -> Iterator[Json]:
        for part, text in runs(tokens):
            if part not in self.parts:
                yield from self.close_last()
                self.parts[part] = ""
                yield from self.open(len(self.parts) - 1, part)
            self.parts[part] += text
            yield self.fill(len(self.parts) - 1, part, text)

    def close_last(self) -> Iterator[Json]:
        if self.parts:
            yield from self.close(len(self.parts) - 1, next(reversed(self.parts)))
