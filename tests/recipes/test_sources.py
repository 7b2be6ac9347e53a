import json
import shlex
from pathlib import Path

import pytest
from jsonschema import validate as conforms
from ruamel.yaml import YAML

from gatekeeper.cli.recipe_commands import SCHEMAS, json_schema
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.formats.command_line import read_line
from gatekeeper.recipes.formats.compose import Project, tool_environment
from gatekeeper.recipes.formats.export import as_command, as_compose
from gatekeeper.recipes.formats.pasted_shell import Shell
from gatekeeper.recipes.overlay import Overlay
from gatekeeper.recipes.recipe import Image, Placement, Recipe
from gates.common.errors import InputError
from tests.support import DATA, ROOT

EXPECTED = json.loads((DATA / "recipes" / "expected.json").read_text())
COMPOSE = DATA / "recipes" / "compose.yaml"
BASELINE = Recipe(
    image="vllm:1",
    pinned=Image(id="sha256:1", entrypoint=["/opt/vllm", "serve"]),
    command=["old", "--served-model-name", "lane"],
    env={"HF_TOKEN": "t", "A": '1 "$x"'},
    mounts=["/cache:/root/.cache"],
    options={"host": {"ShmSize": 2**30, "DeviceRequests": [{"Count": -1}]}},
    placement=Placement(name="vllm", ports={"8000/tcp": [{"HostIp": "", "HostPort": "8010"}]}),
)


def read(text, **environ):
    return read_line(text, Shell({"HOME": "/home/me", **environ}, Path("/here")), read_files=False)


def fitted(text, privileges=False):
    overlay = Overlay(Candidate(name="a", recipe=read(text)), BASELINE, privileges)
    draft = overlay.draft()
    draft.pinned = BASELINE.pinned
    return overlay.finish(draft, ["lane"]), " ".join(overlay.notes)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.compose] * n.endswith("yaml")) for n in EXPECTED]
)
def test_each_example_is_understood(site, name):
    done = site.cli("recipe", "--from", DATA / "recipes" / name, "--json")
    if "error" in EXPECTED[name]:
        assert done.returncode == 2 and EXPECTED[name]["error"].lower() in done.stderr.lower()
        return
    assert EXPECTED[name].items() <= json.loads(done.stdout).items()
    assert "hf_example" not in done.stdout


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("""'{"a": "$b"}'""", '{"a": "$b"}'),
        (r'"{\"a\": $N, \"b\": 1}"', '{"a": 2, "b": 1}'),
        ('"${UNSET:-${N:-9}} x $N"', "2 x 2"),
        ("~/m", "/home/me/m"),
        ("$(pwd)/m\\ n", "/here/m n"),
    ],
)
def test_words_mean_what_they_mean_to_a_shell(word, value):
    assert read(f"vllm serve m --x {word}", N="2").command[-1] == value


def test_a_snippet_from_a_web_page():
    text = "```sh\n$ pip install vllm\n# now\nexport A=1\nB=2 vllm\xa0serve m \\  \r\n --x\n```"
    recipe = read(text.replace("\r", ""))
    assert (recipe.command, recipe.env) == (["vllm", "serve", "m", "--x"], {"A": "1", "B": "2"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("docker run --pid=host image", "--pid cannot be honoured"),
        ("docker run --cpuset-cpus 0 image", "--cpuset-cpus cannot be honoured"),
        ("docker run --env-file .env image", "--env-file cannot be read here"),
        ("docker run -e A=1", "no image is named"),
        ("docker run --privileged image", "asks for `privileged`"),
        ("docker run --device /dev/sda image", "asks for `devices`"),
        ("vllm serve $MODEL", "$MODEL, which is not set"),
        ("vllm serve $(cat model)", "would run a command"),
        ("vllm serve 'm", "Check its quotes"),
        ("ls -l", "no `docker run` or `vllm serve`"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(text, message):
    with pytest.raises(InputError) as refusal:
        fitted(text)
    assert message in str(refusal.value)


def test_a_model_cards_line_is_fitted_to_the_lane_and_says_how():
    line = "docker run -it -p 9:9 --ipc=host -e HF_TOKEN=$HF_TOKEN -v ./w:/w:ro new:2 m --port 9"
    recipe, notes = fitted(line)
    assert recipe.placement == BASELINE.placement and recipe.env == {"HF_TOKEN": "t"}
    assert recipe.mounts == ["/cache:/root/.cache", "/here/w:/w:ro"]
    assert recipe.args.flags == {"--port": ["8000"], "--served-model-name": ["lane"]}
    assert all(word in notes for word in ("ports", "shared memory", "--served-model-name"))
    assert fitted(line, privileges=True)[0].options["host"]["IpcMode"] == "host"


def test_a_serve_line_runs_on_the_lanes_own_vllm():
    recipe, _ = fitted("B=2 vllm serve new")
    assert shlex.join(recipe.argv) == "/opt/vllm serve new --served-model-name lane"
    assert recipe.env == BASELINE.env | {"B": "2"} and recipe.entrypoint is None


def test_an_exported_line_reads_back_as_the_same_recipe():
    assert fitted(as_command(BASELINE))[0].sha256 == BASELINE.sha256


@pytest.mark.compose
def test_an_exported_compose_file_reads_back(tmp_path):
    (file := tmp_path / "compose.yaml").write_text(as_compose(BASELINE))
    whole = Project([file]).recipe(tool_environment(), {})
    assert (whole.command, whole.env, whole.mounts) == (
        BASELINE.command,
        BASELINE.env,
        BASELINE.mounts,
    )


@pytest.mark.compose
def test_compose_variables_are_applied_or_refused():
    variables = {"CARDS": "4", "VLLM_MARLIN_INPUT_DTYPE": "int8"}
    whole = Project([COMPOSE]).recipe(tool_environment(), variables)
    assert whole.command[-1] == "4" and whole.env["VLLM_MARLIN_INPUT_DTYPE"] == "int8"
    assert whole.entrypoint[2].endswith('exec vllm serve "$@"\n')
    for name, hint in (("CARD", "Did you mean 'CARDS'?"), ("LANE_PORT", "")):
        with pytest.raises(InputError) as refusal:
            Project([COMPOSE]).recipe(tool_environment(), {name: "1"})
        assert f"reads {name}. {hint}" in str(refusal.value)


@pytest.mark.parametrize("kind", SCHEMAS)
def test_the_published_schemas_are_current(kind):
    """To renew one: gatekeeper schema KIND > schemas/KIND.json"""
    assert json.loads((ROOT / "schemas" / f"{kind}.json").read_text()) == json_schema(kind)


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("config", "deploy/gatekeeper.yaml"),
        ("policy", "gates/policies/agent-lane.yaml"),
        ("pack", "gates/packs/safety.yaml"),
    ],
)
def test_the_schemas_accept_files_as_people_write_them(kind, path):
    conforms(YAML(typ="safe").load(ROOT / path), json_schema(kind))


def test_a_pasted_line_keeps_the_lanes_gpus_cache_and_token():
    own = {"CUDA_VISIBLE_DEVICES": "2,3", "HF_HOME": "/hf", "HF_TOKEN": "t"}
    line = read("docker run -e CUDA_VISIBLE_DEVICES=0 -e 'HF_TOKEN=<secret>' new:2 m")
    overlay = Overlay(Candidate(name="a", recipe=line), BASELINE.model_copy(update={"env": own}))
    assert overlay.draft().env == own and "CUDA_VISIBLE_DEVICES" in overlay.notes[0]


def test_a_setting_that_no_candidate_can_change_may_be_repeated():
    host = {
        "NanoCpus": 1_100_000_023,
        "Tmpfs": {"/a": "", "/b": "size=1m"},
        "CapDrop": ["CAP_MKNOD"],
    }
    host |= {"ReadonlyRootfs": True, "MemoryReservation": 2**30, "Sysctls": {"a.b": "1"}}
    baseline = BASELINE.model_copy(update={"options": {"host": host}})
    line = "docker run --cpus 1.1 --tmpfs /b:size=1m --tmpfs /a --cap-drop mknod --read-only"
    line += " --memory-reservation 1g --sysctl a.b=1 vllm:2 new"

    assert Overlay(Candidate(name="a", recipe=read(line)), baseline).draft().options["host"] == host
    for old, new in [("1.1", "1.2"), ("1.1", "x"), ("size=1m", "size=2m"), ("1g", "much")]:
        with pytest.raises(InputError, match="differs from the baseline's"):
            Overlay(Candidate(name="a", recipe=read(line.replace(old, new))), baseline).draft()
