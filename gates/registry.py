"""The gates that a policy may name. A new gate joins the union below, and touches nothing else."""

from typing import Annotated

from pydantic import Field

from gates.builtin.bfcl.gate import Bfcl
from gates.builtin.capabilities import Capabilities
from gates.builtin.compatibility.gate import Compatibility
from gates.builtin.concurrency import Concurrency
from gates.builtin.decay import Decay
from gates.builtin.decode import Decode
from gates.builtin.drift.gate import Drift
from gates.builtin.duplicate_calls import DuplicateCalls
from gates.builtin.exact_text import ExactText
from gates.builtin.external.gate import External
from gates.builtin.fit import Fit
from gates.builtin.judge.gate import Judge
from gates.builtin.long_context import LongContext
from gates.builtin.prefill import Prefill
from gates.builtin.quality import Quality
from gates.builtin.regressions import Regressions
from gates.builtin.repeated_turns import RepeatedTurns
from gates.builtin.replay.gate import Replay
from gates.builtin.safety import Safety
from gates.builtin.session import Session
from gates.builtin.soak import Soak
from gates.builtin.speculation import Speculation
from gates.builtin.tool_calls import ToolCalls

AnyGate = Annotated[
    Fit
    | ExactText
    | DuplicateCalls
    | ToolCalls
    | Drift
    | Capabilities
    | Compatibility
    | Session
    | LongContext
    | Safety
    | Quality
    | Decode
    | Prefill
    | Speculation
    | RepeatedTurns
    | Concurrency
    | Decay
    | Soak
    | Bfcl
    | External
    | Judge
    | Replay
    | Regressions,
    Field(discriminator="gate"),
]
