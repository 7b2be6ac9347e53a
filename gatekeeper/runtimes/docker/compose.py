"""What a Docker lane needs beyond the rest when Compose started it."""

import os
import posixpath
import re
import shlex
from contextlib import suppress
from pathlib import Path

from gatekeeper.common.disk import write_durably
from gatekeeper.recipes.container_settings import SETTINGS, settings_of
from gatekeeper.recipes.formats.compose import (
    LABEL,
    OVERRIDE_FILE,
    Filed,
    Project,
    tool_environment,
)
from gatekeeper.recipes.formats.export import as_override
from gatekeeper.recipes.overlay import as_filed
from gatekeeper.recipes.ports import fixed
from gatekeeper.recipes.recipe import Change, Recipe, effective_differences
from gatekeeper.runtimes.docker import spec
from gatekeeper.runtimes.docker.images import Images
from gates.common.errors import InputError

PORTS, OTHER_PORTS = "ports", "other ports"  # the engine's own, and the rest

_ANONYMOUS_VOLUME = re.compile(r"[0-9a-f]{64}:")
# Docker may fill these in by itself.
_DOCKERS_OWN = ("security_opt", "ulimits", "memswap_limit", "devices")


class ComposeLane:
    def __init__(self, folder: Path, docker_host: str | None) -> None:
        self._override = folder / OVERRIDE_FILE
        self._environ = tool_environment() | ({"DOCKER_HOST": docker_host} if docker_host else {})
        self._known: tuple[object, str | None] = (None, None)

    def write_override(
        self, project: Project, recipe: Recipe, labels: dict[str, str]
    ) -> dict[str, str]:
        """Returns the labels that Compose would give a container that it made with that file."""
        assert recipe.pinned
        service, by_id = project.service or "", {"image": recipe.pinned.id}  # a tag may move
        write_durably(self._override, as_override(recipe.model_copy(update=by_id), service, labels))
        hashed = project.run(["config", "--hash", service], self._environ, self._override)
        return {
            f"{LABEL}.config-hash": hashed.strip().rpartition(" ")[2],
            f"{LABEL}.project.config_files": ",".join(map(str, [*project.files, self._override])),
            f"{LABEL}.image": recipe.pinned.id,
        }

    def forget_override(self) -> None:
        with suppress(OSError):
            self._override.unlink()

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
            filed = project.read(self._environ)
        except InputError as error:
            return (
                f"The lane's Compose files cannot be read, so a promotion cannot use them. {error}"
            )
        if not (changed := gaps(filed, serving, images)):
            return None
        harm = "stop the engine, and find its port taken" if PORTS in changed else "undo that"
        warning = (
            f"{project.files[0]} differs from what serves ({', '.join(changed)}), so `compose up` "
            f"would {harm}. `gatekeeper patch` shows what to change in it."
        )
        if self._override.exists():
            warning += f" Until then, use: {shlex.join(project.command(self._override))} up -d"
        return warning


def gaps(filed: Filed, serving: Recipe, images: Images) -> dict[str, Change]:
    """Returns each setting that the files (`before`) have otherwise than what serves (`after`)."""
    recipe, defaults = as_filed(filed.recipe, serving), images.own_variables(serving)
    if image := images.find(recipe.image or ""):  # what its tag means now
        recipe.pinned = image
    recipe.env = {k: v for k, v in recipe.env.items() if f"{k}={v}" not in defaults}
    # So far it has inherited whatever the files do not mention.
    if not filed.has_other_mounts:
        targets = {mount.split(":")[1] for mount in filed.recipe.mounts}
        recipe.mounts = [
            mount
            for mount in recipe.mounts
            if posixpath.normpath(mount.split(":")[1]) in map(posixpath.normpath, targets)
            or _ANONYMOUS_VOLUME.match(mount)
        ]
    changes = effective_differences(recipe, serving)
    given = filed.recipe.settings.model_dump(exclude_defaults=True)
    for name, value in settings_of(serving).items():
        if name not in (*given, *_DOCKERS_OWN):
            changes.append(Change(SETTINGS[name].key, "-", str(value)))
    inside = f"{serving.args.port}/tcp"
    inside = (
        inside if inside in serving.placement.ports else min(serving.placement.ports, default="")
    )
    for name in (PORTS, OTHER_PORTS) if spec.network_mode(serving) != "host" else ():
        theirs, ours = (
            " ".join(fixed({k: v for k, v in ports.items() if (k == inside) == (name == PORTS)}))
            for ports in (filed.ports, serving.placement.ports)
        )
        if theirs != ours:
            changes.append(Change(name, theirs, ours))
    return {change.setting: change for change in changes}
