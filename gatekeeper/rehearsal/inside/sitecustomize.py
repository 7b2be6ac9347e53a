"""Installs the rehearsal's hooks as Python starts, and then runs the `sitecustomize` it hides."""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

if __name__ == "sitecustomize":
    import_module("gatekeeper_rehearsal.hooks").install()
    _elsewhere = [each for each in sys.path if Path(each) != Path(__file__).parent]
    _hidden = PathFinder.find_spec("sitecustomize", _elsewhere)
    if _hidden and _hidden.loader:
        _hidden.loader.exec_module(module_from_spec(_hidden))
