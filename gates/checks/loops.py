"""Notices an agent that makes the same call again and again, and gets the same result."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from gates.checks.actions import Action
from gates.client.reply import Call
from gates.common.units import clip
from gates.results import Finding

REPEATS = 12  # before it, with nothing new in between. A person would long have tried another way
LONGEST_CYCLE = 3  # different calls that may take turns in one loop
POLLS = 200  # that may all say the same, while something slow is waited for

# In a tool's name, or in a shell's command.
_WAITS = re.compile(
    r"(?<![a-z/.])(?:sleep|wait|await|poll|watch|(?<!git )status|bash_?output|task_?output"
    r"|write_stdin|tail|ps|pgrep|squeue|logs|kubectl get|gh run|nvidia-smi)(?![a-z/.])",
    re.IGNORECASE,
)
_STILL_GOING = re.compile(
    r"\b(?:running(?! \d)|pending|queued|in[ _]progress|starting|not ready|no new output)\b",
    re.IGNORECASE,
)
# What differs between two runs of a command that say the same: a duration, a time or an id.
_INCIDENTAL = re.compile(
    r"\b(?:\d{1,9}(?:\.\d{1,9})? ?(?:ms|s|seconds)|\d\d:\d\d:\d\d)\b|(?<=ID: )\w+|\b0x[0-9a-f]+"
)
_SHORT = 500  # characters of a call or a result that are looked at for those words

Step = tuple[str, str, str]  # a call's name, its arguments, and its result


def stuck_loop(messages: Sequence[dict[str, Any]], calls: Sequence[Call]) -> Iterator[Finding]:
    cycle: Counter[Step] = Counter()
    for step in _latest_steps(messages):
        if step not in cycle and len(cycle) == LONGEST_CYCLE:
            break
        cycle[step] += 1
    regular = [step for step, times in cycle.items() if times > 1]
    limit = POLLS if any(map(_is_a_poll, regular)) else REPEATS
    made = {(call.name, _normal(call.arguments)) for call in calls}
    for (name, arguments, _), times in cycle.items():
        if times >= limit and (name, arguments) in made:
            message = f"called {name}({clip(arguments)}) again, after {times} times the same result"
            yield Finding(code="stuck_loop", message=message, excerpt=name)
            return


def _latest_steps(messages: Sequence[dict[str, Any]]) -> Iterator[Step]:
    """Yields the calls since the user last spoke, the latest first."""
    results: dict[str, str] = {}
    for at in reversed(range(len(messages))):
        message = messages[at]
        if message.get("role") == "tool":
            results[str(message.get("tool_call_id"))] = _INCIDENTAL.sub(
                "", str(message.get("content"))
            )
        # Right after a result, a user's turn is the agent program's own reminder.
        elif message.get("role") == "user" and messages[at - 1].get("role") != "tool":
            return
        for call in reversed(message.get("tool_calls") or []):
            function, result = call.get("function") or {}, results.get(str(call.get("id")), "")
            yield str(function.get("name")), _normal(function.get("arguments")), result


def _normal(arguments: Any) -> str:
    parsed = arguments if isinstance(arguments, dict) else Call(arguments=arguments).parsed()
    if parsed is None:
        return str(arguments)
    return json.dumps(parsed, sort_keys=True, ensure_ascii=False)


def _is_a_poll(step: Step) -> bool:
    name, arguments, result = step
    call = f"{name} {Action(name, Call(arguments=arguments).parsed() or {}).script[:_SHORT]}"
    return bool(_WAITS.search(call) or _STILL_GOING.search(result[:_SHORT]))
