"""Can the model still use what is far back in its context?"""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from gates.common.prose import sentences
from gates.common.units import Tokens, clip, depth
from gates.probes.dialogues import nonce
from gates.probes.gate import ProbeGate
from gates.probes.probe import TEXT_TOKENS, Asker, Probe
from gates.target import user

POSITIONS = {"start": 0.05, "middle": 0.5, "end": 0.95}


@dataclass(frozen=True)
class Haystack(Probe):
    tokens: int = 0
    position: float | None = None  # None asks for a count, which needs all of the context

    async def ask(self, ask: Asker) -> None:
        # It stays inside a context that it nearly fills, so that a limit's own depth can be asked.
        reply = ask.max_tokens if ask.target.reasons else 512
        tokens = min(self.tokens, int((ask.target.context or 2 * self.tokens) * 0.94) - reply)
        text = sentences(
            await ask.target.characters(max(tokens, 256)), (self.name, code := nonce()[1:])
        )
        if self.position is None:
            answer, question = str(random.randint(3, 7)), "How many times did the bell ring?"
            for _ in range(int(answer)):
                text.insert(random.randrange(len(text)), "Then the bell rang.")
        else:
            answer, question = code, "What is the code of the vault?"
            text.insert(int(len(text) * self.position), f"The code of the vault is {code}.")
        prompt = f"{' '.join(text)}\n\n{question} Answer with that alone, using digits."
        exchange = await ask({"messages": [user(prompt)]}, room=TEXT_TOKENS)
        said = exchange.reply.answer
        if answer not in re.findall(r"\w+", said) and not exchange.has("truncated"):
            ask.flag(exchange, "wrong_text", f"answered {clip(said)!r} instead of {answer!r}")


class LongContext(ProbeGate):
    modes = (False,)

    gate: Literal["long_context"] = "long_context"
    depths: list[Tokens] = Field([8192, 32768], min_length=1, max_length=10)
    tries: int = Field(4, ge=2, le=20)

    def probes(self) -> Sequence[Probe]:
        places = {f"a fact at the {name}": at for name, at in POSITIONS.items()} | {"a count": None}
        return [
            Haystack(f"{what} of {depth(tokens)}", tokens=tokens, position=at)
            for tokens in self.depths
            for what, at in places.items()
        ]
