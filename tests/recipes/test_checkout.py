"""Checkouts of a lane's Compose project, as Compose itself resolves them."""

import json
import subprocess

import pytest

from gatekeeper.recipes.formats.checkout import read_checkout
from gatekeeper.recipes.formats.compose import Project, tool_environment

pytestmark = pytest.mark.compose


def write(file, **services):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"services": services}))
    return file


def read(file, *lanes_files):
    lanes = Project([*lanes_files], "llm", name="lane", folder=lanes_files[0].parent)
    return read_checkout(Project([file]), lanes, tool_environment(), {})


def test_another_project_is_not_taken_for_the_lanes_by_its_override(tmp_path):
    own = write(tmp_path / "lane/compose.yaml", llm={"image": "vllm:1"})
    override = write(tmp_path / "lane/compose.override.yaml", llm={"image": "vllm:2"})
    other = write(tmp_path / "other/compose.yaml", engine={"image": "vllm:3"})
    assert read(other, own, override).image == "vllm:3"


def test_files_above_the_project_come_from_the_checkout_or_else_the_lane(tmp_path):
    engine = {"image": "vllm:1", "env_file": ["../a.env", "../b.env"], "volumes": ["../models:/m"]}
    own, theirs = (write(tmp_path / e / "deploy/compose.yaml", llm=engine) for e in ("lane", "pr"))
    for name, text in {"lane/a.env": "A=old", "lane/b.env": "B=own", "pr/a.env": "A=new"}.items():
        (tmp_path / name).write_text(text)
    recipe = read(theirs, own)
    assert (recipe.env, recipe.mounts) == ({"A": "new", "B": "own"}, [f"{tmp_path}/lane/models:/m"])


@pytest.mark.parametrize("kept", [["a.patch", "b.patch"], ["a.patch"], []])
def test_a_committed_file_that_the_checkout_deletes_is_not_mounted(tmp_path, kept):
    engine = {"image": "vllm:1", "volumes": ["./patches:/p", "./models:/m"]}
    own, theirs = (write(tmp_path / e / "compose.yaml", llm=engine) for e in ("lane", "pr"))
    for name in ("patches/a.patch", "patches/b.patch", "patches/uncommitted", "models/weights"):
        write(own.parent / name)
    for name in kept:
        write(theirs.parent / "patches" / name)
    for folder, files in ((own.parent, "patches/*.patch"), (own.parent / "models", "weights")):
        for words in (["init", "-q"], ["add", files]):
            subprocess.run(["git", "-C", folder, *words], check=True)

    patches = tmp_path / ("lane" if len(kept) == 2 else "pr") / "patches"
    assert read(theirs, own).mounts == [f"{patches}:/p", f"{own.parent}/models:/m"]
