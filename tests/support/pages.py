"""Reads the commands in the manual's pages, and compares their output with what the pages show."""

import re
import shlex

from tests.support import ROOT

ID = r"\b[0-9a-f]{12,16}\b"
_TIME = r"\d[\d.]* (?:s|min|h|d)\b(?: \d+ (?:s|min|h)\b)?"
_NUMBER = r"\d+(?:[.,]\d+)*"


def _blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def steps_of(page):
    """Returns each command of its `console` blocks, with the lines that it is shown to print."""
    steps = [
        step for block in _blocks(page, "console") for step in re.split(r"(?m)^\$ ", block)[1:]
    ]
    return [(command, output) for command, *output in map(str.splitlines, steps)]


def commands_of(page):
    return [shlex.split(command, comments=True) for command, _ in steps_of(page)]


def files_of(page):
    """Returns the `yaml` blocks that name their file in a first comment."""
    named = [re.match(r"# ([\w.-]+\.yaml)\n", block) for block in _blocks(page, "yaml")]
    return {found[1]: found.string for found in named if found}


def missing(shown, printed, ids):
    """Returns the shown lines that were not printed, and notes the real id for each shown one.

    Numbers, times, spacing and the ends of lines may differ, and … stands for anything.
    """
    absent, printed = [], " ".join(printed.split())
    for line in shown:
        pieces = re.split(rf"({ID}|{_TIME}|{_NUMBER}|…|─+)", " ".join(line.split()))
        pattern = "".join(
            _pattern(each) if at % 2 else re.escape(each) for at, each in enumerate(pieces)
        )
        if found := re.search(pattern, printed):
            for fake, real in zip(re.findall(ID, line), found.groups(), strict=True):
                ids.setdefault(fake, real)
        else:
            absent.append(line)
    return absent


def _pattern(piece):
    if re.fullmatch(ID, piece):
        return f"({ID})"
    if re.fullmatch(_TIME, piece):
        return _TIME
    return {"…": ".*?", "─": "─+"}.get(piece[0], _NUMBER)
