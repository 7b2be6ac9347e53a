"""What a Docker lane needs beyond the rest when Compose started it."""

import os
import shlex
from pathlib import Path

from gatekeeper.disk import write_durably
from gatekeeper.recipes.formats.compose import OVERRIDE_FILE, Project, tool_environment
from gatekeeper.recipes.formats.export import as_override
from gatekeeper.recipes.overlay import as_filed
from gatekeeper.recipes.recipe import Recipe, differences
from gatekeeper.runtimes.docker.images import Images
from gates.common.errors import InputError


class ComposeLane:
    def __init__(self, folder: Path, docker_host: str | None) -> None:
        self._override = folder / OVERRIDE_FILE
        self._environ = tool_environment() | ({"DOCKER_HOST": docker_host} if docker_host else {})
        self._known: tuple[object, str | None] = (None, None)

    def write_override(self, project: Project, recipe: Recipe, labels: dict[str, str]) -> None:
        write_durably(self._override, as_override(recipe, project.service or "", labels))

    def create(self, project: Project) -> None:
        """Creates the container from the user's files and the override, and does not start it."""
        arguments = ["up", "--no-start", "--no-deps", "--no-build", "--pull", "never"]
        project.run([*arguments, project.service or ""], self._environ, self._override)

    def drift(self, project: Project, serving: Recipe, images: Images) -> str | None:
        """Says so while a plain `compose up` would replace what serves."""
        watched = [*project.files, *project.env_files, (project.folder or Path()) / ".env"]
        state = (
            serving.sha256,
            images.reference(serving),
            [os.path.exists(file) and file.stat().st_mtime_ns for file in watched],
        )
        if state != self._known[0]:
            self._known = state, self._compare(project, serving, images)
        return self._known[1]

    def _compare(self, project: Project, serving: Recipe, images: Images) -> str | None:
        try:
            filed = as_filed(project.recipe(self._environ, {}, strict=False), serving)
        except InputError as error:
            return (
                f"The lane's Compose files cannot be read, so a promotion cannot use them. {error}"
            )
        defaults = images.own_variables(serving)
        if image := images.find(filed.image or ""):  # what its tag means now
            filed.pinned = image
        filed.env = {k: v for k, v in filed.env.items() if f"{k}={v}" not in defaults}
        if not (changed := [change.setting for change in differences(filed, serving)]):
            return None
        warning = (
            f"{project.files[0]} differs from what serves ({', '.join(changed)}), so `compose up` "
            "would undo that. `gatekeeper recipe` prints what to copy into it."
        )
        if self._override.exists():
            warning += f" Until then, use: {shlex.join(project.command(self._override))} up -d"
        return warning
