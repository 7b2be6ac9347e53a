"""Reads the commands in the manual's pages."""

import re
import shlex

from tests.support import ROOT


def steps_of(page):
    """Returns each command of its `console` blocks, with the lines that it is shown to print."""
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    steps = [step for block in blocks for step in re.split(r"(?m)^\$ ", block)[1:]]
    return [(command, output) for command, *output in map(str.splitlines, steps)]


def commands_of(page):
    return [shlex.split(command, comments=True) for command, _ in steps_of(page)]
