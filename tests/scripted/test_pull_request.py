"""The shipped workflow's commands as they are written, on a Compose lane with real vLLM."""

import os
import re
import subprocess
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from tests.scripted.reader import IMAGE, NIGHTLY, compose_up
from tests.support import ROOT
from tests.support.site import ONLY_FIT, TOKEN

pytestmark = [pytest.mark.scripted, pytest.mark.long, pytest.mark.compose]

WORKFLOW = YAML(typ="safe").load(ROOT / "deploy" / "github" / "lane.yaml")
GH = '#!/bin/sh\nfor last; do :; done; cat "$last" >> "$(dirname "$0")/comments"\n'


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def holds(condition, event):
    """Evaluates the few operators that the workflow's conditions have."""
    python = condition.replace("&&", "and").replace("!cancelled()", "True")
    return eval(python, {"github": SimpleNamespace(event=event, repository="team/lane")})


class Runner:
    """Has neither Docker nor the controller's config. Its `gh` keeps the comments in a file."""

    def __init__(self, site, folder):
        self.site, self.folder, self.checkout = site, folder, folder / "checkout"
        git(folder, "clone", site.folder, "checkout")
        (folder / "gh").write_text(GH)
        (folder / "gh").chmod(0o755)
        (folder / "comments").write_text("")

    def push(self, old, new):
        file = self.checkout / "compose.yaml"
        file.write_text(file.read_text().replace(old, new))
        git(self.checkout, "commit", "--all", "--message", "A change")

    def play(self, action, source="team/lane", label=None, merged=False):
        """Returns the names of the steps that ran, each with its result."""
        head = SimpleNamespace(repo=SimpleNamespace(full_name=source))
        request = SimpleNamespace(head=head, merged=merged)
        event = SimpleNamespace(action=action, pull_request=request)
        event.label = SimpleNamespace(name=label)
        job, results = WORKFLOW["jobs"]["lane"], {}
        for each in ("variables", "write-up.md"):
            (self.folder / each).write_text("")
        for step in job["steps"][1:] if holds(job["if"], event) else []:
            has_failed = any(done.returncode for done in results.values())
            if holds(step.get("if", "True"), event) and (not has_failed or "gh " in step["run"]):
                results[step["name"]] = self._run(step)
        return results

    def _run(self, step):
        given = {"secrets.GATEKEEPER_TOKEN": TOKEN, "github.event.number": "7"}
        variables = {
            name: re.sub(r"\$\{\{ (.+) }}", lambda found: given.get(found[1], ""), value)
            for name, value in (WORKFLOW["env"] | step.get("env", {})).items()
        }
        variables |= dict(
            each.split("=") for each in (self.folder / "variables").read_text().split()
        )
        variables |= {"GITHUB_ENV": self.folder / "variables", "RUNNER_TEMP": self.folder}
        variables |= {"PATH": f"{self.folder}:{os.environ['PATH']}", "HOME": self.folder}
        variables |= {"DOCKER_HOST": f"unix://{self.folder}/none", "GATEKEEPER_URL": self.site.url}
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, cwd=self.checkout, env=variables, **output)
        print(f"{step['name']}:\n{done.stdout}[exit {done.returncode}]")
        return done

    @property
    def comments(self):
        return (self.folder / "comments").read_text()


def succeeded(results):
    return not any(done.returncode for done in results.values())


@pytest.mark.timeout(2400)
def test_a_pull_request_is_rehearsed_tried_and_promoted(scripted, tmp_path_factory):
    site = scripted.site
    scripted.model("current")
    scripted.make_image(IMAGE, 'exec vllm serve "$@"')
    scripted.make_image(NIGHTLY, 'echo nightly; exec vllm serve "$@"')
    compose_up(scripted)
    site.engine_url = "http://127.0.0.1:8000"
    scripted.await_engine()
    scripted.init_and_serve()
    site.file.write_text(site.file.read_text().replace("promotion: manual", "promotion: auto"))
    site.kill()
    site.launch().await_state("serving")
    (site.folder / "policy.yaml").write_text(str(ONLY_FIT))
    for command in ("init", "add compose.yaml", "commit --message Lane"):
        git(site.folder, *command.split())
    runner = Runner(site, tmp_path_factory.mktemp("runner"))

    runner.push("--max-num-seqs", "--max-num-sequences")
    assert runner.play("opened", source="stranger/lane") == {}
    rehearsal = runner.play("opened")["Rehearse"]
    assert rehearsal.returncode == 1 and "unrecognized arguments" in rehearsal.stdout

    runner.push("--max-num-sequences 2", "--max-num-seqs 2 --seed ${GATEKEEPER_TOKEN:-1}")
    runner.push(IMAGE, NIGHTLY)
    assert "PASSED" in runner.play("synchronize")["Rehearse"].stdout
    assert succeeded(runner.play("labeled", label="docs")) and not site.get("/runs")["items"]

    assert succeeded(runner.play("labeled", label="canary"))
    (canary,) = site.get("/runs")["items"]
    assert canary["outcome"] == "restored" and canary["id"] in runner.comments
    assert NIGHTLY in runner.comments and TOKEN not in runner.comments
    assert succeeded(runner.play("closed")) and len(site.get("/runs")["items"]) == 1

    assert succeeded(runner.play("closed", merged=True))
    promotion, _ = site.get("/runs")["items"]
    assert (promotion["parent"], promotion["outcome"]) == (canary["id"], "promoted")
    assert promotion["id"] in runner.comments
    assert "nightly" in scripted.dockerd.client.containers.get("vllm").logs().decode()

    runner.push("--max-num-seqs 2", "--max-num-seqs 3")
    assert succeeded(runner.play("closed", merged=True))
    assert [run["outcome"] for run in site.get("/runs")["items"][:2]] == ["promoted", "restored"]
