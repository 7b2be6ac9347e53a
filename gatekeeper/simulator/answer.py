"""What a model has to say, before it is cut into tokens."""

from dataclasses import dataclass, field


@dataclass
class Answer:
    content: str = ""
    reasoning: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)  # names and arguments
    finish_reason: str | None = None  # follows from the rest, when not set
