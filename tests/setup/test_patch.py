"""Patches to Compose files as people write them. Real Compose reads each, with no daemon."""

import json
import subprocess
from functools import partial

import pytest

from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.formats.compose import Project, tool_environment
from gatekeeper.recipes.overlay import Overlay, as_filed
from gatekeeper.recipes.ports import binding
from gatekeeper.recipes.recipe import Image, Recipe, effective_differences
from gatekeeper.runtimes.docker.compose import gaps
from gatekeeper.setup.patch.search import find_patch

pytestmark = pytest.mark.compose

LISTS = """\
# The agents' lane.
x-common: &common
  restart: unless-stopped
services:
  llm:
    <<: *common
    image: vllm/vllm-openai:${TAG:-v1}
    ports:
      - 8000:8000  # for everyone
    environment:
      - VLLM_TOGGLE
      - HF_TOKEN=${HF_TOKEN}   # from .env
    volumes:
      - ./weights:/weights:ro
    command:
      - --model
      - /weights/old   # the good one
      # Speed.
      - --enforce-eager
      - -tp
      - "${CARDS:-2}"
      - --max-num-seqs=2
      - --speculative-config
      - '{"method":"mtp","num_speculative_tokens":${DRAFT:-3}}'
      - --served-model-name
      - agent

  # Another service.
  ui:
    image: ui:${UI:-1}
    environment: {CARDS: "${CARDS:-2}"}
"""
SCRIPT = """\
services:
  llm:
    image: vllm/vllm-openai:v1
    environment:
      VLLM_OLD: 1  # goes
      VLLM_STAYS: "2"
    entrypoint:
      - bash
      - -c
      - |
        echo "costs $$5"  # a comment
        exec vllm serve org/old \\
          --max-model-len 8192 \\
          --enforce-eager \\
          --served-model-name agent "$$@"
      - --
    command: [--max-num-seqs, "2"]
"""
BORROWED = """\
x-command: &command org/old --served-model-name agent
services:
  llm:
    image: vllm/vllm-openai:v1
    command: *command   # shared
  ui: {image: ui, command: *command}
"""
ENV = "# Secrets.\nHF_TOKEN=hf_abcdefghijklmnopqrstuvwxyz\nexport DRAFT=3  # tuned\n"


class Images:
    """Stands in for Docker's images, which all start vLLM."""

    def find(self, name):
        return Image(id=name, entrypoint=["vllm", "serve"])

    def own_variables(self, recipe):
        return []


def patch_for(folder, text, port=None, env_file=ENV, then=str, **candidate):
    """`then` is what the operator does to the file after that change."""
    (folder / "compose.yaml").write_bytes(text.encode())
    (folder / ".env").write_text(env_file)
    project, images = Project([folder / "compose.yaml"], "llm", [], "lane", folder), Images()
    filed = project.read(tool_environment())
    baseline = Recipe(image="", options={"host": {}, "config": {}})
    baseline = as_filed(filed.recipe, baseline)
    baseline.pinned, baseline.placement.ports = images.find(baseline.image), filed.ports
    baseline.env = filed.recipe.env
    if variables := candidate.pop("variables", None):
        candidate["recipe"] = project.recipe(tool_environment(), variables, strict=False)
    draft = (overlay := Overlay(Candidate(name="new", **candidate), baseline)).draft()
    draft.pinned = images.find(draft.image)
    serving = overlay.finish(draft, [])
    if port:
        serving.placement.ports = {"8000/tcp": [binding("127.0.0.1", port)]}
    compare = partial(gaps, serving=serving, images=images)
    ours = set(compare(filed))
    (folder / "compose.yaml").write_bytes(then(text).encode())
    patch = find_patch(project, serving, tool_environment(), compare, ours)
    patch.apply(folder / "state")
    assert set(compare(project.read(tool_environment()))) == {*patch.left, *patch.theirs}
    return patch


def changed_lines(patch):
    lines = [each for each in patch.diff.splitlines() if not each.startswith(("--- ", "+++ "))]
    return [each[0] + each[1:].strip() for each in lines if each[0] in "+-"]


def flags(*removed, **given):
    return {"args": {"set": given, "remove": list(removed)}}


@pytest.mark.parametrize(
    ("text", "change", "lines"),
    [
        (LISTS, {}, []),
        (
            LISTS,
            {"model": "/weights/new"},
            ["-- /weights/old   # the good one", "+- /weights/new   # the good one"],
        ),
        (LISTS, {"image": "vllm/vllm-openai:v2"}, ["+TAG=v2"]),
        (LISTS, {"variables": {"VLLM_TOGGLE": "on"}}, ["+VLLM_TOGGLE=on"]),
        (
            LISTS,
            flags(**{"speculative-config.num_speculative_tokens": 5}),
            ["-export DRAFT=3  # tuned", "+export DRAFT=5  # tuned"],
        ),
        (LISTS, flags(tensor_parallel_size=4), ['-- "${CARDS:-2}"', '+- "${CARDS:-4}"']),
        (LISTS, flags(max_num_seqs=8), ["-- --max-num-seqs=2", "+- --max-num-seqs=8"]),
        (LISTS, flags("enforce-eager", seed=7), ["-- --enforce-eager", "+- --seed", '+- "7"']),
        (LISTS, {"env": {"VLLM_PRICE": "5$"}}, ["+- VLLM_PRICE=5$$"]),
        (
            LISTS,
            {"port": 8010},
            ["-- 8000:8000  # for everyone", '+- "127.0.0.1:8010:8000"  # for everyone'],
        ),
        (
            SCRIPT,
            flags("enforce-eager", max_model_len=4096),
            ["---max-model-len 8192 \\", "---enforce-eager \\", "+--max-model-len 4096 \\"],
        ),
        (
            SCRIPT,
            {"env": {"VLLM_OLD": None, "VLLM_NEW": "no"}},
            ["-VLLM_OLD: 1  # goes", '+VLLM_NEW: "no"'],
        ),
        (
            SCRIPT,
            flags(seed=7),
            ['-command: [--max-num-seqs, "2"]', '+command: [--max-num-seqs, "2", "--seed", "7"]'],
        ),
        (
            BORROWED,
            {"model": "org/new"},
            [
                "-command: *command   # shared",
                "+command:",
                "+- org/new",
                "+- --served-model-name",
                "+- agent   # shared",
            ],
        ),
    ],
)
def test_the_patch_is_the_smallest(tmp_path, text, change, lines):
    patch = patch_for(tmp_path, text, **change)
    assert changed_lines(patch) == lines and not patch.left


@pytest.mark.parametrize("form", ["crlf", "bom", "json", "no last line"])
def test_files_keep_the_form_that_they_were_saved_in(tmp_path, form):
    service = {"image": "vllm", "command": "org/old --seed 1", "environment": {"VLLM_A": "1"}}
    text = {
        "crlf": SCRIPT.replace("\n", "\r\n"),
        "bom": f"\ufeff# Größe 😀\n{SCRIPT}",
        "json": json.dumps({"services": {"llm": service}}, indent=1),
        "no last line": SCRIPT.rstrip(),
    }[form]
    recipe = {"env": {"VLLM_NEW": "1"}, "model": "org/new"} | flags(dtype="half")

    assert not patch_for(tmp_path, text, **recipe).left

    after = (tmp_path / "compose.yaml").read_bytes().decode()
    assert after[0] == text[0] and after.count("#") == text.count("#") and "org/new" in after
    assert form != "crlf" or after.count("\n") == after.count("\r\n")
    assert form != "json" or json.loads(after)


def test_mixed_line_ends_cost_no_other_line(tmp_path):
    text = LISTS.replace("\n", "\r\n", 5)
    patch = patch_for(tmp_path, text, **flags("enforce-eager"))
    assert changed_lines(patch) == ["-- --enforce-eager"]


def test_another_recipes_mounts_and_settings_are_added(tmp_path):
    recipe = {"command": ["org/new"], "mounts": [f"{tmp_path}/t:/t:ro"]}
    patch = patch_for(tmp_path, LISTS, recipe=recipe | {"settings": {"shm_size": "1g"}})
    assert {"+- ./t:/t:ro", "+shm_size: 1073741824"} <= set(changed_lines(patch)) and not patch.left


def test_a_secret_is_neither_shown_nor_written_into_the_compose_file(tmp_path):
    patch = patch_for(
        tmp_path, LISTS, env={"VLLM_PASSWORD": "hunter2hunter2"}, variables={"DRAFT": "4"}
    )
    assert patch.left == ["env VLLM_PASSWORD"] and "hf_abc" not in patch.diff
    assert (tmp_path / "compose.yaml").read_text() == LISTS


def test_entries_that_only_look_alike_stay(tmp_path):
    text = LISTS.replace("- VLLM_TOGGLE", "- NCCL_DEBUG_SUBSYS")
    patch = patch_for(tmp_path, text, env={"NCCL_DEBUG": "INFO"})
    assert changed_lines(patch) == ["+- NCCL_DEBUG=INFO"]


def test_a_dotted_flag_is_changed_where_it_stands(tmp_path):
    dotted = "--speculative-config.method=mtp, --speculative-config.num_speculative_tokens=3"
    text = SCRIPT.replace('--max-num-seqs, "2"', dotted)
    patch_for(tmp_path, text, **flags(**{"speculative-config.num_speculative_tokens": 2}))
    assert (tmp_path / "compose.yaml").read_text() == text.replace("tokens=3", "tokens=2")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (
            "if x; then vllm serve m --a --b; else vllm serve m --a; fi",
            "if x; then vllm serve m --a; else vllm serve m --a --b; fi",
        ),
        ("# note\npatch\nvllm serve m", "# note patch\nvllm serve m"),
        ("vllm serve $A", "vllm serve $B"),
    ],
)
def test_a_changed_script_is_a_difference(one, other):
    before, after = (Recipe(entrypoint=["sh", "-c", each]) for each in (one, other))
    assert effective_differences(before, after) and not before.is_same_engine(after)


def test_the_printed_patch_can_be_given_to_git(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patch = patch_for(tmp_path, SCRIPT, model="org/new")
    subprocess.run(["git", "apply", "-p0", "--reverse"], input=patch.diff, text=True, check=True)
    assert (tmp_path / "compose.yaml").read_text() == SCRIPT


def test_edits_that_have_not_been_brought_up_stay(tmp_path):
    def edit(text):
        text = text.replace("seqs=2", "seqs=3").replace("- VLLM_TOGGLE", "- VLLM_NEXT=1")
        return text.replace("everyone\n", "everyone\n      - 9090:9090\n")

    patch = patch_for(tmp_path, LISTS, port=8010, model="/weights/new", then=edit)

    assert len(changed_lines(patch)) == 4 and not patch.left
    assert set(patch.theirs) == {"--max-num-seqs", "env VLLM_NEXT", "other ports"}
    (backup,) = (tmp_path / "state").glob("backups/*/compose.yaml")
    assert backup.read_text() == edit(LISTS)


@pytest.mark.parametrize(
    ("port", "env", "lines"),
    [
        ("${PORT:-8000}", "", ['+- "127.0.0.1:${PORT:-8010}:8000"']),
        ("0.0.0.0:${A:-${PORT:-8000}}", "", ['+- "127.0.0.1:${A:-${PORT:-8010}}:8000"']),
        ("${AT:-0.0.0.0}:${P:-8000}", "", ['+- "${AT:-127.0.0.1}:${P:-8010}:8000"']),
        ("${AT:-0.0.0.0}:8000", "", ['+- "${AT:-127.0.0.1}:8010:8000"']),
        ("${PORT}", "PORT=8000\n", ['+- "127.0.0.1:${PORT}:8000"', "+PORT=8010"]),
    ],
)
def test_a_port_keeps_its_variable(tmp_path, port, env, lines):
    text = LISTS.replace("8000:8000  # for everyone", f'"{port}:8000"')
    patch = patch_for(tmp_path, text, port=8010, env_file=ENV + env)
    assert [each for each in changed_lines(patch) if each[0] == "+"] == lines


def test_a_variable_that_another_service_needs_is_neither_changed_nor_replaced(tmp_path):
    patch = patch_for(tmp_path, LISTS, env_file=f"{ENV}CARDS=2\n", **flags(tensor_parallel_size=4))
    assert patch.left == ["--tensor-parallel-size"] and not patch.files


@pytest.mark.parametrize("secret", ["hf_zyxwvutsrqponmlkjihgfedcba", "ab"])
def test_a_secret_is_not_written_into_the_env_file_either(tmp_path, secret):
    patch = patch_for(tmp_path, LISTS, variables={"HF_TOKEN": secret})
    assert patch.left == ["env HF_TOKEN"] and not patch.files


def test_a_shell_that_overrides_the_new_default_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PORT", "8000")
    text = LISTS.replace("8000:8000 ", '"${PORT:-8000}:8000" ')
    assert patch_for(tmp_path, text, port=8010).overridden == ["PORT"]


def test_variables_that_an_anchor_lends_are_not_written_out(tmp_path):
    shared = "x-env: &env [VLLM_TOGGLE, 'VLLM_DEPTH=${DRAFT}']\n"
    text = shared + BORROWED.replace("    command: *", "    environment: *env\n    command: *")
    patch = patch_for(tmp_path, text, env={"VLLM_NEW": "1"})
    assert patch.left == ["env VLLM_NEW"] and not patch.files
