"""One command of a shell script, and what can be asked of it."""

from dataclasses import dataclass, replace

from gates.common.shell import SHELLS

_GIT_VALUED = {"-C", "-c", "--git-dir", "--work-tree"}

# A fork in a script, and whether this branch follows success or failure there.
Guard = tuple[object, bool]


@dataclass(frozen=True)
class Command:
    program: str
    arguments: tuple[str, ...] = ()
    piped_from: tuple[str, ...] = ()
    folder: str = ""  # where an earlier `cd` led
    guards: tuple[Guard, ...] = ()  # the outermost first
    negated: bool = False
    diverted: bool = False  # its output goes to a pipe, a file or a substitution
    variables: tuple[str, ...] = ()  # each `NAME=value` that is set for it alone

    def __str__(self) -> str:
        return " ".join((self.program, *self.arguments))

    @property
    def plain(self) -> "Command":
        """Returns it without the options that git takes before its verb."""
        if self.program != "git":
            return self
        return replace(self, arguments=tuple(past_options(list(self.arguments), _GIT_VALUED)))

    @property
    def operands(self) -> list[str]:
        return [word for word in self.arguments if not word.startswith("-")]

    @property
    def reads_script(self) -> bool:
        """Tells whether it runs its standard input, if it is an interpreter."""
        rest = past_options(list(self.arguments), {"-o"})
        told = "-" in self.arguments or (self.program in SHELLS and self.has("s"))
        return told or rest[:1] in ([], ["/dev/stdin"])

    def has(self, short: str, *long: str) -> bool:
        """Tells whether any of the `short` option letters or `long` options is given."""
        letters = "".join(w for w in self.arguments if w.startswith("-") and not w.startswith("--"))
        return any(letter in letters for letter in short) or bool(set(long) & set(self.arguments))


def past_options(words: list[str], valued: set[str]) -> list[str]:
    at = 0
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in valued else 1
    return words[at:]
