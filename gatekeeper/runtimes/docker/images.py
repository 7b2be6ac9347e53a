"""Finds, pulls and pins images."""

import logging

import docker
from docker.errors import APIError
from docker.utils import parse_repository_tag

from gatekeeper.recipes.recipe import Image, Recipe
from gatekeeper.runtimes.base import RuntimeFailure
from gatekeeper.runtimes.docker import spec
from gatekeeper.runtimes.docker.client import fetch_image, find_image
from gatekeeper.runtimes.docker.spec import Json

log = logging.getLogger(__name__)

BASE = f"{spec.LABEL}.base"


class Images:
    def __init__(self, api: docker.APIClient) -> None:
        self._api = api
        self._by_id: dict[str, Json] = {}

    def describe(self, image_id: str) -> Json:
        """Returns an image's record, or just its id, since a container can outlive the record."""
        if image_id not in self._by_id and (image := find_image(self._api, image_id)):
            self._by_id[image_id] = image
        return self._by_id.get(image_id, {"Id": image_id})

    def recipe_of(self, container: Json) -> Recipe:
        """Reads one that runs from a saved layer as if it ran from the image under that."""
        labels = container["Config"].get("Labels") or {}
        return spec.recipe_of(container, self.describe(labels.get(BASE) or container["Image"]))

    def own_variables(self, recipe: Recipe) -> list[str]:
        image = self.describe(recipe.pinned.id) if recipe.pinned else {}
        return list((image.get("Config") or {}).get("Env") or [])

    def find(self, name: str) -> Image | None:
        image = find_image(self._api, name)
        return spec.pin(image) if image else None

    def pin(self, recipe: Recipe, refresh: bool) -> Recipe:
        name = recipe.image or ""
        pinned = recipe.pinned or spec.pin(self._fetch(name, refresh))
        if not find_image(self._api, pinned.id) and fetch_image(self._api, name)["Id"] != pinned.id:
            gone = f"The image that {name} meant ({pinned.id[:19]}) is gone"
            raise RuntimeFailure(f"{gone}. Submit the candidate again.")
        recipe = recipe.model_copy(update={"pinned": pinned})
        own = self.own_variables(recipe)
        recipe.env = {
            key: value for key, value in recipe.env.items() if f"{key}={value}" not in own
        }
        return recipe

    def _fetch(self, name: str, refresh: bool) -> Json:
        """Fetches what a tag means in its registry now, by digest, so that the local tag stays."""
        here = find_image(self._api, name)
        if not (refresh and here) or _is_fixed(name, here) or not self._was_pulled(name, here):
            return here or fetch_image(self._api, name)
        try:
            digest = self._api.inspect_distribution(name)["Descriptor"]["digest"]
        except APIError as error:
            log.warning("%s is used as it is here: %s", name, error.explanation)
            return here
        return fetch_image(self._api, f"{parse_repository_tag(name)[0]}@{digest}")

    def _was_pulled(self, name: str, image: Json) -> bool:
        """Tells an image that a registry has from one that was built here."""
        digests = {each.partition("@")[2] for each in image.get("RepoDigests") or []}
        if image["Id"] not in digests:
            return bool(digests)
        try:  # the containerd store gives every tagged image its id as a digest
            self._api.inspect_distribution(f"{parse_repository_tag(name)[0]}@{image['Id']}")
        except APIError as error:
            log.warning("%s is taken as built here: %s", name, error.explanation)
            return False
        return True

    def point_tag(self, serving: Recipe, loser: Recipe) -> bool:
        """Moves the tag to what serves, unless it means an image that was built here since."""
        assert serving.image and serving.pinned
        now, (repository, tag) = (
            find_image(self._api, serving.image),
            parse_repository_tag(serving.image),
        )
        if not now or now["Id"] == serving.pinned.id:
            return False
        if not self._was_pulled(serving.image, now):
            if not (loser.pinned and now["Id"] == loser.pinned.id):
                return False
            short_id = now["Id"].removeprefix("sha256:")[:12]
            self._api.tag(now["Id"], repository, f"gatekeeper-{short_id}")  # or a prune deletes it
        return bool(self._api.tag(serving.pinned.id, repository, tag))

    def reference(self, recipe: Recipe) -> str:
        """Returns the tag, which `docker ps` shows, or the id once the tag means another image."""
        assert recipe.image and recipe.pinned
        current = (find_image(self._api, recipe.image) or {}).get("Id")
        return recipe.image if current == recipe.pinned.id else recipe.pinned.id


def _is_fixed(name: str, image: Json) -> bool:
    """Tells whether a name is a digest or an id, which cannot move."""
    return "@" in name or image["Id"].removeprefix("sha256:").startswith(
        name.removeprefix("sha256:")
    )
