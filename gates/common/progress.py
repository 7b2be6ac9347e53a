"""How far some questions to an engine have come, and how long the rest will take."""

import time
from dataclasses import dataclass, field

from gates.common.units import count, duration

NEARLY_DONE = 0.95  # the most that a step is taken to have come, where its questions are not known


@dataclass
class Step:
    weight: float  # its usual time, of which only the ratio to the others' matters
    questions: int | None = None
    answered: int = 0
    replies: int = 0
    began: float = 0


@dataclass
class Progress:
    asking: str = ""  # the name of the latest question
    _steps: dict[str, Step] = field(default_factory=dict)
    _label: str | None = None

    def expect(self, label: str, weight: float, questions: int | None = None) -> None:
        self._steps[label] = Step(weight, questions)

    def begin(self, label: str) -> None:
        self._label, self.asking = label, ""
        self._steps.setdefault(label, Step(0)).began = time.monotonic()

    def note_reply(self) -> None:
        if self._label:
            self._steps[self._label].replies += 1

    def note_answer(self) -> None:
        if self._label:
            self._steps[self._label].answered += 1

    @property
    def line(self) -> str:
        if not self._label:
            return "starting"
        step = self._steps[self._label]
        facts = [f"'{self.asking}'"] if self.asking else []
        if step.questions and step.answered >= step.questions:  # nobody knows how many it takes
            return f"{self._label}: {', '.join([*facts, 'more tries than planned'])}"
        if step.questions:
            facts.append(f"{step.answered + 1} of {step.questions}")
        elif step.replies:
            facts.append(f"{count(step.replies, 'answer')} so far")
        doing = f"{self._label}: {', '.join(facts)}" if facts else self._label
        return ". ".join(filter(None, [doing, self._outlook(step)]))

    def _outlook(self, current: Step) -> str:
        """Takes the rest to go at the pace of what is done."""
        begun = [each for each in self._steps.values() if each.began and each.weight]
        if not begun:
            return ""
        start, now = min(each.began for each in begun), time.monotonic()
        done = sum(each.weight for each in begun if each is not current)
        if current.questions:
            done += current.weight * min(current.answered / current.questions, 1)
        elif done and current.began > start:
            pace = done / (current.began - start)
            done += min(pace * (now - current.began), NEARLY_DONE * current.weight)
        if not done:
            return ""
        share = done / sum(each.weight for each in self._steps.values())
        left = (now - start) * (1 - share) / share
        rounded = round(left / 60) * 60 if left > 90 else max(round(left, -1), 5)
        return f"{share:.0%} done, about {duration(rounded)} left"
