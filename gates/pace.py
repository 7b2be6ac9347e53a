"""How fast an engine works, for estimates of how long the gates will take."""

from pydantic import BaseModel

from gates.target import MAX_AT_ONCE

Span = tuple[float, float]  # seconds, at the least and at the most

BATCHING = 0.75  # what each further sequence adds at the least, as a share of the first one's speed


class Pace(BaseModel):
    decode: float  # tokens a second
    prefill: float
    reply_tokens: float  # of a tool call, with the reasoning before it
    context: int | None = None
    capacity: int | None = None
    longest_served: int = 0
    has_sandbox: bool = False

    @property
    def at_once(self) -> int:
        return min(self.capacity or 1, MAX_AT_ONCE)

    def seconds(self, replies: float, prompt_tokens: float) -> float:
        """Returns the time for so many replies in turn, with so much to read in all."""
        return replies * self.reply_tokens / self.decode + prompt_tokens / self.prefill


def shared_out(seconds: float, at_once: int) -> Span:
    """Returns how long that much work takes on several sequences."""
    return seconds / at_once, seconds / (1 + BATCHING * (at_once - 1))
