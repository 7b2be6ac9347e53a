"""A real model on a real GPU. It needs `vllm` on the PATH, and a model in GPU_MODEL."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import damage


@pytest.fixture(scope="session")
def model():
    folder = Path(os.environ.get("GPU_MODEL", "")).expanduser()
    if not (folder / "config.json").exists():
        pytest.exit("GPU_MODEL must name a folder that holds a model's config.json and weights.")
    if not shutil.which(os.environ.get("GPU_PYTHON", "")):
        pytest.exit("GPU_PYTHON must name the Python that runs vLLM.")
    return folder.resolve()


@pytest.fixture(scope="session")
def damaged(model, tmp_path_factory):
    """Returns a function from a kind of damage to a copy of the model that has it."""
    folder = tmp_path_factory.mktemp("models", numbered=False)

    def copy_with(kind):
        if not (copy := folder / f"{model.name}-{kind}").exists():
            script = [os.environ["GPU_PYTHON"], damage.__file__]
            subprocess.run([*script, model, copy, kind], check=True)
        return copy

    return copy_with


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
