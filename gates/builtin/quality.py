"""Is the model as good an agent as the baseline?"""

from typing import Literal

from pydantic import Field

from gates.common.units import Share
from gates.packs.gate import PackGate
from gates.packs.pack import NamedPack, built_in_pack
from gates.settings import Ceiling


class Quality(PackGate):
    gate: Literal["quality"] = "quality"
    packs: list[NamedPack] = Field(
        default_factory=lambda: [built_in_pack("agent"), built_in_pack("coding")],
        min_length=1,
        max_length=20,
    )
    baseline_tries: int = Field(3, ge=1, le=200)
    max_drop: Ceiling[Share] = 0.05  # its many scenarios can show a smaller one
