"""Saves the writable layer of a container that cannot be kept, as an image to rebuild it from."""

import logging
from collections.abc import Iterable
from contextlib import suppress

import docker
from docker.errors import APIError, DockerException
from requests import RequestException

from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import Instance, RuntimeFailure, TooLargeToCopy, listening_on
from gatekeeper.runtimes.docker.client import find_image
from gates.common.digests import digest

log = logging.getLogger(__name__)

REPOSITORY = "lane-gatekeeper-retired"
MAX_BYTES = 4 * 2**30  # a rollback may have to wait for the copy
COMMIT_SECONDS = 300


class Layers:
    def __init__(self, api: docker.APIClient, container: str) -> None:
        self._api = api
        self._prefix = f"{REPOSITORY}:{digest(container)[:8]}-"

    def name(self, recipe: Recipe) -> str:
        """Returns the name of its image, which is the same on any port."""
        anywhere = listening_on(recipe, "", 0) if recipe.args.editable else recipe
        return self._prefix + anywhere.sha256[:12]

    def require_small(self, container_id: str) -> None:
        listed = self._api.containers(all=True, size=True, filters={"id": container_id})
        if (size := sum(each.get("SizeRw", 0) for each in listed)) > MAX_BYTES:
            raise TooLargeToCopy(
                f"The engine's container holds {size / 2**30:.1f} GiB outside its mounts, and at "
                f"most {MAX_BYTES // 2**30} are copied when it is replaced. Mount the folders that "
                "it fills, which `docker diff` lists."
            )

    def for_rebuild(self, recipe: Recipe, engines: Iterable[Instance]) -> str | None:
        """Names the image of what its last container wrote. A move has only just retired that."""
        retired = [each for each in engines if each.role == "retired"]
        try:
            if same := [each for each in retired if self.name(each.recipe) == self.name(recipe)]:
                self.save(max(same, key=lambda each: each.boot))
        except (RuntimeFailure, DockerException, RequestException) as error:
            log.warning("The engine is rebuilt without its writable layer. %s", error)
        return self.name(recipe) if find_image(self._api, self.name(recipe)) else None

    def save(self, stopped: Instance) -> None:
        self.require_small(stopped.id)
        earlier = find_image(self._api, name := self.name(stopped.recipe))
        saved = self._api.commit(stopped.id, REPOSITORY, name.partition(":")[2])
        with suppress(APIError):  # the new one may be built on it
            if earlier and earlier["Id"] != saved["Id"]:
                self._api.remove_image(earlier["Id"])

    def remove_all_but(self, kept: Iterable[Recipe]) -> None:
        images = self._api.images(REPOSITORY)
        names = {name for image in images for name in image["RepoTags"] or []}
        for name in names - set(map(self.name, kept)):
            with suppress(APIError):  # the engine that serves may run from it
                if name.startswith(self._prefix):
                    self._api.remove_image(name)
