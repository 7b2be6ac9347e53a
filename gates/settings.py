"""How each setting of a gate or a policy bears on its samples and its verdict.

A field declares that in its type, as in `min_ratio: Floor[Ratio]`. One that declares nothing is
taken to shape the samples, which is the safe side: changing it starts them afresh.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeVar

from gates.common.documents import Strict

T = TypeVar("T")

MAX_QUOTED = 160  # characters; a setting may hold whole data files


def is_higher(old: Any, new: Any) -> bool:
    """Tells whether a floor was raised. None is no floor."""
    return new is not None and (old is None or new > old)


def is_lower(old: Any, new: Any) -> bool:
    """Tells whether a ceiling was lowered. None is no ceiling."""
    return new is not None and (old is None or new < old)


def _allows_less(old: Any, new: Any) -> bool:
    if isinstance(old, list):
        return set(new) < set(old)
    return not new


def _is_never_known(old: Any, new: Any) -> bool:
    return False


@dataclass(frozen=True)
class Role:
    # "samples": what is asked. "amount": how often. "judging": nothing that a sample shows.
    affects: Literal["samples", "amount", "judging"]
    is_stricter: Callable[[Any, Any], bool] = _is_never_known  # from an old value to a new one
    while_measuring: bool = False  # that is when it acts, so stored samples cannot follow a change


Floor = Annotated[T, Role("judging", is_higher)]
Ceiling = Annotated[T, Role("judging", is_lower)]
Leniency = Annotated[T, Role("judging", _allows_less)]  # a switch or a list that lets more pass
Neutral = Annotated[T, Role("judging")]  # neither way is known to be stricter
Operational = Annotated[T, Role("judging", while_measuring=True)]  # such as a timeout
Effort = Annotated[T, Role("amount", is_higher)]  # how many samples are taken


class Settings(Strict):
    @classmethod
    def role_of(cls, name: str) -> Role:
        """Returns a field's role. A subclass that only changes a default inherits it."""
        for owner in cls.__mro__:
            if issubclass(owner, Settings) and name in owner.model_fields:
                for mark in reversed(owner.model_fields[name].metadata):
                    if isinstance(mark, Role):
                        return mark
        return Role("samples")

    def asks_less_than(self, other: Self) -> Iterator[str]:
        """Names each setting that is looser than the other's, or does not ask all that it asks."""
        theirs, ours = (each.model_dump(mode="json", exclude={"gates"}) for each in (other, self))
        for name in theirs | ours:
            old, new, role = theirs.get(name), ours.get(name), self.role_of(name)
            if role.affects == "samples" and isinstance(old, list) and isinstance(new, list):
                fewer, more = (new, old) if name == "skip" else (old, new)
                is_enough = bool(fewer or name == "skip") and all(each in more for each in fewer)
            else:
                is_enough = self._is_stricter(other, name)
            if old != new and not is_enough:
                yield name

    def switched_off(self) -> Iterator[str]:
        """Names each limit that it lacks though there is one by default, and each leniency."""
        for name, field in type(self).model_fields.items():
            value, is_stricter = getattr(self, name), self.role_of(name).is_stricter
            if is_stricter in (is_higher, is_lower) and value is None and field.default is not None:
                yield f"no {name}"
            elif (is_stricter is _allows_less or name == "skip") and value:
                yield f"{name}: {', '.join(value)}" if isinstance(value, list) else name

    def _is_stricter(self, other: Self, name: str) -> bool:
        return self.role_of(name).is_stricter(getattr(other, name, None), getattr(self, name, None))

    def loosened_since(self, before: Self) -> Iterator[str]:
        """Describes each change that could make a pass easier."""
        was, now = (each.model_dump(mode="json", exclude={"gates"}) for each in (before, self))
        for name in was | now:
            old, new, role = was.get(name), now.get(name), self.role_of(name)
            if old == new:
                continue
            change = f"went from {old} to {new}"
            if len(change) > MAX_QUOTED:
                change = "changed"
            if role.affects == "samples":  # so every earlier fault is forgotten
                yield f"{name} {change}, so earlier samples no longer count"
            elif not self._is_stricter(before, name):
                yield f"{name} {change}"
