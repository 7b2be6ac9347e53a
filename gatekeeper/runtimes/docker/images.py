"""Finds, pulls and pins images."""

from contextlib import suppress

import docker
from docker.errors import NotFound

from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.base import RuntimeFailure
from gatekeeper.runtimes.docker import spec
from gatekeeper.runtimes.docker.client import fetch_image, find_image
from gatekeeper.runtimes.docker.spec import Json


class Images:
    def __init__(self, api: docker.APIClient) -> None:
        self._api = api
        self._by_id: dict[str, Json] = {}

    def describe(self, image_id: str) -> Json:
        """Returns an image's record, or just its id, since a container can outlive the record."""
        if image_id not in self._by_id and (image := find_image(self._api, image_id)):
            self._by_id[image_id] = image
        return self._by_id.get(image_id, {"Id": image_id})

    def own_variables(self, recipe: Recipe) -> list[str]:
        image = self.describe(recipe.pinned.id) if recipe.pinned else {}
        return list((image.get("Config") or {}).get("Env") or [])

    def pin(self, recipe: Recipe, refresh: bool) -> Recipe:
        name = recipe.image or ""
        if refresh and not recipe.pinned and (find_image(self._api, name) or {}).get("RepoDigests"):
            with suppress(NotFound):  # some image stores give a digest to what was built here too
                self._api.pull(name)
        pinned = recipe.pinned or spec.pin(fetch_image(self._api, name))
        if not find_image(self._api, pinned.id) and fetch_image(self._api, name)["Id"] != pinned.id:
            gone = f"The image that {name} meant ({pinned.id[:19]}) is gone"
            raise RuntimeFailure(f"{gone}. Submit the candidate again.")
        recipe = recipe.model_copy(update={"pinned": pinned})
        own = self.own_variables(recipe)
        recipe.env = {
            key: value for key, value in recipe.env.items() if f"{key}={value}" not in own
        }
        return recipe

    def reference(self, recipe: Recipe) -> str:
        """Returns the tag, which `docker ps` shows, or the id once the tag means another image."""
        assert recipe.image and recipe.pinned
        current = (find_image(self._api, recipe.image) or {}).get("Id")
        return recipe.image if current == recipe.pinned.id else recipe.pinned.id
