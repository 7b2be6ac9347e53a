"""A tag that moves, on a lane that Compose started."""

import json
import subprocess

import pytest

from gatekeeper.recipes.formats.compose import program
from gatekeeper.recipes.recipe import Image, Recipe
from gatekeeper.runtimes.docker.images import Images
from tests.support.docker_engine import IMAGE, bare_files, host_mounts
from tests.support.registry import registry
from tests.support.site import SIMULATOR, ending

pytestmark = [pytest.mark.docker, pytest.mark.compose]


@pytest.mark.long
def test_only_a_nightly_that_passed_is_ever_deployed(dockerd, site):
    def nightly(*flags):
        return ["sh", "-c", f'exec {" ".join(SIMULATOR)} "$@" {" ".join(flags)}', "--"]

    def up(command=None):
        command = command or " ".join([*program(), "up", "-d"])
        subprocess.run(command, shell=True, check=True, cwd=site.folder, env=site.env)
        return dockerd.client.containers.get("engine").image.id

    site.env["DOCKER_HOST"] = dockerd.host
    with registry() as images:
        first = images.push(nightly())
        service = {"image": images.tag, "container_name": "engine", "command": site.engine_args}
        service["volumes"] = host_mounts(site.folder)
        service["ports"] = [f"127.0.0.1:{site.engine_port}:8000"]
        (site.folder / "compose.yaml").write_text(json.dumps({"services": {"llm": service}}))
        assert up() == first
        site.start(runtime={"kind": "docker", "container": "engine", "host": dockerd.host})
        latest = {"name": "nightly", "image": images.tag, "model": "simulated/new"}

        good = images.push(nightly("--max-num-seqs", "8"))
        assert ending(site.promote(latest)) == ("passed", "promoted")
        bad = images.push(nightly("--sim-fault", "wrong_text"))
        dockerd.cli("pull", images.tag)  # as a habit or Watchtower would
        rejected = site.canary(latest)

    assert ending(rejected) == ("rejected", "restored")
    assert rejected["candidate"]["recipe"]["pinned"]["id"] == bad
    assert dockerd.client.images.get(images.tag).id == good
    dockerd.cli("tag", bad, images.tag)
    assert up(site.lane()["warnings"][0].partition("use: ")[2]) == good


@pytest.mark.parametrize("origin", ["pulled", "built", "built and rejected"])
def test_with_the_containerd_store_an_image_that_was_built_here_is_not_lost(dockerd, origin):
    class ContainerdStore:
        """Docker 20.10 has none, so this adds the digest that it gives every tagged image."""

        def __getattr__(self, name):
            return getattr(dockerd.client.api, name)

        def inspect_image(self, name):
            image = dockerd.client.api.inspect_image(name)
            return image | {"RepoDigests": [f"{repository}@{image['Id']}"]}

    def recipe(image_id):
        return Recipe(image=images.tag, pinned=Image(id=image_id))

    with registry() as images:
        repository = images.tag.rpartition(":")[0]
        dockerd.client.api.import_image_from_data(bare_files(), repository, "nightly", ["ENV A=1"])
        new, serving = (dockerd.client.images.get(name).id for name in (images.tag, IMAGE))
        if origin == "pulled":
            images.push(["true"], digest=new)
        loser = recipe(new if origin == "built and rejected" else "sha256:0")

        Images(ContainerdStore()).point_tag(recipe(serving), loser)

    assert dockerd.client.images.get(images.tag).id == (new if origin == "built" else serving)
    assert bool(dockerd.client.images.get(new).tags) == (origin != "pulled")
    dockerd.client.images.remove(images.tag)
