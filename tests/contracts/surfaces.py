"""What programs and stored data rely on, each as a JSON value.

After adding to one on purpose, renew the pinned copies and read their diff:

    python -m tests.contracts.surfaces
"""

import json
from pathlib import Path
from types import SimpleNamespace

import typer

from gatekeeper.cli.main import app
from gatekeeper.config.file import Config
from gatekeeper.control.jobs.files import Submission
from gatekeeper.control.jobs.order import Order
from gatekeeper.control.lane.journal_format import EngineRecord, LaneRecord
from gatekeeper.control.run.recorder import Progress
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.formats.command_line import read_line
from gatekeeper.recipes.formats.pasted_shell import Shell
from gatekeeper.recipes.overlay import Overlay
from gatekeeper.recipes.recipe import Image, Recipe
from gatekeeper.web.metrics import MEANINGS
from gatekeeper.web.server import create_app
from gates.common.digests import digest
from gates.common.errors import InputError
from gates.policy import BUILT_IN, Policy, load_policy
from tests.support import DATA

PINNED = Path(__file__).parent / "pinned"
RELEASED = json.loads((DATA / "released" / "0.1.0-sqlite.json").read_text())
STATE_FILES = {"journal.json": LaneRecord, "passed": EngineRecord}
CASE = {"id": "irrelevance_1", "question": [[{"role": "user", "content": "Hi"}]], "function": []}
OTHER_GATES = [
    "soak",
    "replay",
    {"gate": "bfcl", "files": [{"name": "own", "cases": [CASE]}]},
    {"gate": "external", "command": "quiz", "scores": {"quiz": {"file": "a", "value": "b"}}},
    {"gate": "judge", "url": "http://judge/v1", "model": "m", "prompts": ["Hi"]},
]


def policies():
    stored = next(each for path, each in RELEASED["answers"].items() if "/policies/" in path)
    named = {name: load_policy(name, None) for name in BUILT_IN}
    return named | {"stored by 0.1.0": Policy(**stored), "other gates": Policy(gates=OTHER_GATES)}


def policy_hashes():
    return {name: policy.sha256 for name, policy in policies().items()}


def sample_keys():
    """Stored samples are found by these, so a change makes every lane measure afresh."""
    return {
        f"{name}: {gate.gate}": [digest(gate.method)[:16], digest(gate.pooling_method)[:16]]
        for name, policy in policies().items()
        for gate in policy.gates
        if gate.reusable
    }


def recipe_hashes():
    journal = LaneRecord.model_validate_json(RELEASED["files"]["lanes/agents/journal.json"])
    hashes = {each.name: each.recipe.sha256 for each in (journal.baseline, *journal.history)}
    image = Image(id="sha256:1", entrypoint=["vllm", "serve"])
    baseline = Recipe(image="vllm:1", pinned=image, command=["old"])
    for path in (DATA / "recipes").glob("*.txt"):
        try:
            whole = read_line(path.read_text(), Shell({"HOME": "/home/me"}, Path("/here")), False)
        except InputError:  # it is there to be refused
            continue
        overlay = Overlay(Candidate(name=path.stem, recipe=whole), baseline, privileges=True)
        draft = overlay.draft().model_copy(update={"pinned": image})
        hashes[path.name] = overlay.finish(draft, ["lane"]).sha256
    return hashes


def state_files():
    """The bytes that the released files come to, once they are read and written again."""
    return {
        name: STATE_FILES[kind].model_validate_json(text).model_dump_json()
        for name, text in RELEASED["files"].items()
        for kind in STATE_FILES.keys() & Path(name).parts
    }


def job_files():
    """The fields of a stored job, which a later release has to read."""
    return {model.__name__: list(model.model_fields) for model in (Submission, Order, Progress)}


def openapi():
    lane = {"runtime": {"kind": "process", "command": "vllm"}, "engine_url": "http://engine"}
    document = create_app(SimpleNamespace(config=Config(lanes={"a": lane}))).openapi()
    return without_prose({key: document[key] for key in ("paths", "components")})


def without_prose(value):
    if isinstance(value, dict):
        return {
            key: without_prose(item)
            for key, item in value.items()
            if not (key in ("description", "title", "summary") and isinstance(item, str))
        }
    if isinstance(value, list):
        return [without_prose(item) for item in value]
    return value


def commands(command=None, name="gatekeeper"):
    command = command or typer.main.get_command(app)
    found = {name: [" ".join([*each.opts, *each.secondary_opts]) for each in command.params]}
    for word, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{name} {word}")
    return found


def metric_names():
    return sorted(f"gatekeeper_{name}" for name in MEANINGS)


SURFACES = [policy_hashes, sample_keys, recipe_hashes, state_files, job_files]
SURFACES += [openapi, commands, metric_names]

if __name__ == "__main__":
    for surface in SURFACES:
        text = json.dumps(surface(), indent=1, sort_keys=True)
        (PINNED / f"{surface.__name__}.json").write_text(text + "\n")
