"""Changes a few modules as they are imported. A process that is not vLLM's imports none."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from . import arguments, cards, driver, player, report


def install() -> None:
    changes = {
        "vllm.third_party.pynvml": cards.describe_to_vllm,
        "torch.cuda": cards.describe_to_torch,
    }
    if _is_the_server():
        changes |= {"vllm.v1.engine.core_client": player.install, "uvicorn.server": driver.install}
        arguments.watch()
        sys.excepthook = lambda _, error, __: report.finish_with(error)
    cards.stand_in_for_the_driver()
    sys.meta_path.insert(0, _AfterImport(changes))


def _is_the_server() -> bool:
    """Tells the server from the helpers that a script or vLLM itself may run."""
    words = Path("/proc/self/cmdline").read_text(errors="replace").split("\0")
    return "serve" in words or any(w.endswith(("api_server", "api_server.py")) for w in words)


class _AfterImport:
    def __init__(self, changes: dict[str, Callable[[Any], None]]) -> None:
        self._changes = changes
        self._finding: set[str] = set()

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._changes or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.remove(name)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_change(module: ModuleType) -> None:
                run(module)
                self._changes[name](module)

            spec.loader.exec_module = run_and_change  # type: ignore[method-assign]
        return spec
