"""Finds the part of a command that starts an engine, such as `vllm serve`."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from gates.engine.registry import SERVERS

FLAG = re.compile(r"--?[A-Za-z]")


def is_engine(words: Sequence[str]) -> bool:
    launcher = [PurePosixPath(word).name for word in words[: start_of_arguments(words)]]
    if launcher[:1] in (["echo"], ["printf"], ["pip"], ["cd"], ["export"]):
        return False
    return "serve" in launcher or any(word.endswith(SERVERS) for word in launcher)


def start_of_arguments(words: Sequence[str]) -> int:
    """Finds the launcher's end: `serve`, a Python module or script, or its first flag."""
    start, in_python = 1, False
    for index, word in enumerate(words):
        name = PurePosixPath(word).name
        if word == "serve" or name == "llama-server":
            return index + 1
        if in_python and (words[index - 1] == "-m" or word.endswith(".py")):
            start, in_python = index + 1, False
        elif re.fullmatch(r"python[\d.]*", name):
            in_python = True
        elif name.endswith(".sh") or name == "mlx_lm.server":
            start = index + 1
        elif FLAG.match(word) and not in_python:
            break
    return min(start, len(words))
