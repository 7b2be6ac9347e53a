"""A real model on a real GPU. It needs `vllm` on the PATH, and a model in GPU_MODEL."""

import os
import shlex
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def model():
    folder = Path(os.environ.get("GPU_MODEL", "")).expanduser()
    if not (folder / "config.json").exists():
        pytest.exit("GPU_MODEL must name a folder that holds a model's config.json and weights.")
    return folder.resolve()


@pytest.fixture(scope="session")
def serve():
    """Returns a function from a model's folder and more flags to the command that serves it."""
    if not (vllm := shutil.which("vllm")):
        pytest.exit("`vllm` must be on the PATH.")

    def command(folder, flags=""):
        place = ["--served-model-name", "lane", "--host", "127.0.0.1"]
        usual = os.environ.get("GPU_FLAGS", "")
        return [vllm, "serve", str(folder), *place, *shlex.split(f"{usual} {flags}")]

    return command
