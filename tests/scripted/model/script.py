"""What the scripted model writes after a rendered prompt."""

import json
import random
import re
from dataclasses import dataclass, field
from pathlib import Path

from gatekeeper.simulator.faults import spoil
from gatekeeper.simulator.model import answer

TURN = re.compile(r"<\|im_start\|>(\w+)\n(.*?)<\|im_end\|>", re.DOTALL)
WORDS = "so the user wants an answer and I should check which tool would help here first".split()


@dataclass
class Script:
    """A model's behaviour, as its folder's script.json gives it."""

    call_style: str = "xml"
    thinking: tuple[int, int] = (8, 4)  # tokens: the mean and the standard deviation
    faults: list[str] = field(default_factory=list)  # the simulated engine's, in every reply
    slip_rate: float = 0  # the share of calls that it sends twice
    swaps: dict[str, str] = field(default_factory=dict)  # texts that it writes for others
    error_rate: float = 0  # of requests that get a 500, with the middleware `Failing`
    # The time that a GPU would take. With 0 the engine runs as fast as the CPU lets it.
    step_seconds: float = 0.011  # in a long reply
    prompt_token_seconds: float = 0.00015

    @classmethod
    def read(cls, folder):
        return cls(**json.loads(Path(folder, "script.json").read_text()))

    def reply(self, prompt):
        faults = set(self.faults)
        if random.random() < self.slip_rate:
            faults.add("duplicate_call")
        said = spoil(answer(read_prompt(prompt), faults), faults)
        calls = [self._written(name, json.loads(arguments)) for name, arguments in said.calls]
        text = said.content + "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls)
        for usual, other in self.swaps.items():
            text = text.replace(usual, other)
        if not prompt.endswith("<think>\n"):
            return text
        length = max(1, round(random.gauss(*self.thinking)))
        return f"{' '.join(random.choices(WORDS, k=length))}\n</think>\n\n{text}"

    def _written(self, name, arguments):
        if self.call_style == "json":
            return json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
        lines = [f"<function={name}>"]
        for key, value in arguments.items():
            text = value if isinstance(value, str) else json.dumps(value)
            lines += [f"<parameter={key}>", text, "</parameter>"]
        return "\n".join([*lines, "</function>"])


def read_prompt(prompt):
    """Turns a rendered prompt back into as much of the request as the template kept."""
    request = {"messages": []}
    for role, text in TURN.findall(prompt):
        if role == "tools":
            request["tools"] = json.loads(text)
        else:
            request["messages"].append({"role": role, "content": text})
    if not request["messages"]:  # a plain completion
        request["messages"].append({"role": "user", "content": prompt})
    if prompt.count("Answer in JSON."):
        request["response_format"] = {"json_schema": {"schema": {"required": ["answer"]}}}
    return request
