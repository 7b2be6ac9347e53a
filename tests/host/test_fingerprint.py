"""Which edits count as a change of what was tested."""

import json
import os

import pytest

from gatekeeper.host.files import EngineFiles
from gatekeeper.host.fingerprint import fingerprint, listing, partly_listed
from gatekeeper.recipes.recipe import Recipe

SCRIPT = """#!/bin/bash
source "$(dirname "$0")/lib/steps"
exec vllm serve "$@" > "$(dirname "$0")/status.json"
"""
FILES = {
    "lane/start": SCRIPT,
    "lane/lib/steps": '#!/bin/sh\nfor each in "$ROOT"/patches/*.py; do python "$each"; done',
    "lane/status.json": "",
    "lane/notes.txt": "",
    "patches/fix.py": "",
    "models/main/config.json": "{}",
    "models/draft/config.json": "{}",
    "models/draft/model.safetensors": "",
    "models/other/config.json": "{}",
    "models/other/modeling.py": "",
    "patches/prefix-cache-fix/fix.py": "",
    "cache/kernel.py": "",
    "hub/modules/model.py": "",
}


@pytest.mark.parametrize("in_container", [True, False])
@pytest.mark.parametrize(
    ("edited", "counts"),
    [
        ("lane/start", True),
        ("lane/lib/steps", True),
        ("patches/fix.py", True),
        ("patches/new.py", True),
        ("patches/prefix-cache-fix/fix.py", True),
        ("hub/modules/model.py", False),
        ("models/draft/model.safetensors", True),
        ("lane/status.json", False),
        ("lane/notes.txt", False),
        ("models/other/modeling.py", False),
        ("cache/kernel.py", False),
    ],
)
def test_an_edit(tmp_path, in_container, edited, counts):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    root, folders = "" if in_container else tmp_path, {name.split("/")[0] for name in FILES}
    draft = json.dumps({"model": f"{root}/models/draft"})
    recipe = Recipe(
        command=[f"{root}/lane/start", f"{root}/models/main", "--speculative-config", draft],
        env={"ROOT": str(root), "HF_HOME": f"{root}/hub"},
    )
    if in_container:
        recipe.image, recipe.mounts = "vllm", [f"{tmp_path}/{each}:/{each}" for each in folders]
    before = fingerprint(EngineFiles(recipe, tmp_path))

    (tmp_path / edited).write_text("edited")

    now = fingerprint(EngineFiles(recipe, tmp_path))
    assert any(now.get(path) != mark for path, mark in before.items()) == counts


def test_a_mounted_patch_counts_though_only_the_images_own_script_names_it(tmp_path):
    files = EngineFiles(Recipe(image="vllm", mounts=[f"{tmp_path}:/patches:ro"]), tmp_path)
    before = fingerprint(files)
    (tmp_path / "fix.patch").write_text("new")
    assert before and fingerprint(files) != before


def test_a_mounted_checkout_of_the_engine_counts_whatever_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr("gatekeeper.host.fingerprint.MAX_LISTED", 1000)
    for folder, number in (("vllm", 600), ("data/images", 600)):
        (tmp_path / folder).mkdir(parents=True)
        for each in range(number):
            (tmp_path / folder / f"{each}.py").touch()
    files = EngineFiles(Recipe(image="vllm", mounts=[f"{tmp_path}:/workspace"]), tmp_path)
    before = fingerprint(files)
    (tmp_path / "vllm" / "7.py").write_text("edited")
    assert fingerprint(files) != before


@pytest.mark.parametrize("target", ["/workspace", "/usr/lib/python3/dist-packages/vllm"])
def test_a_folder_that_is_too_large_to_list_is_named(tmp_path, monkeypatch, target):
    monkeypatch.setattr("gatekeeper.host.fingerprint.MAX_LISTED", 10)
    files = EngineFiles(Recipe(image="vllm", mounts=[f"{tmp_path}:{target}"]), tmp_path)
    (tmp_path / "deep").mkdir()
    for each in range(9):
        (tmp_path / "deep" / f"{each}.py").touch()
    assert partly_listed(fingerprint(files)) == []
    (tmp_path / "deep" / "one more.py").touch()
    assert partly_listed(fingerprint(files)) == [str(tmp_path)]


def test_a_package_that_is_installed_into_a_process_lanes_environment_counts(tmp_path):
    (program := tmp_path / "bin" / "vllm").parent.mkdir()
    program.touch(0o755)
    (packages := tmp_path / "lib" / "python3.12" / "site-packages").mkdir(parents=True)
    (old := packages / "vllm-0.26.0.dist-info").mkdir()
    (old / "RECORD").touch()
    recipe = Recipe(command=["vllm", "serve", "org/model"], env={"PATH": str(program.parent)})
    before = fingerprint(EngineFiles(recipe, tmp_path))
    old.rename(packages / "vllm-0.27.0.dist-info")
    assert fingerprint(EngineFiles(recipe, tmp_path)) != before


def test_a_spare_is_asked_for_only_the_newest_files_of_a_large_folder(tmp_path):
    for each in range(600):
        (file := tmp_path / f"{each}.py").touch()
        os.utime(file, (each, each))
    files = listing(EngineFiles(Recipe(image="vllm", mounts=[f"{tmp_path}:/vllm"]), tmp_path))
    assert [each.stem for each in files] == [str(each) for each in range(599, 589, -1)]
