"""Reads the engine's container in a Kubernetes manifest as a recipe."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from gatekeeper.recipes.candidate import WholeRecipe
from gatekeeper.recipes.formats.compose import ENGINE
from gatekeeper.recipes.values import Text
from gates.common.documents import validate
from gates.common.errors import InputError

_REFERENCE = re.compile(r"\$\$|\$\(([\w.-]+)\)")
_LANES_OWN = ("resources", "volumeMounts", "envFrom", "securityContext", "workingDir", "ports")


class _Variable(BaseModel):
    name: str
    value: Text = ""
    source: Any = Field(None, alias="valueFrom")


class _Container(BaseModel):
    image: str
    command: list[Text] | None = None
    args: list[Text] | None = None
    env: list[_Variable] | None = None


def is_manifest(document: Any) -> bool:
    return isinstance(document, dict) and {"apiVersion", "kind"} <= document.keys()


def read_manifest(documents: list[Any], path: Path) -> WholeRecipe:
    found = _engine_among(list(_containers(documents)), path)
    container = validate(found, _Container, f"{path}: the engine's container")
    references = [each.name for each in container.env or [] if each.source]
    env: dict[str, str] = {}

    def expand(text: str) -> str:
        for name in filter(None, _REFERENCE.findall(text)):
            is_imported = found.get("envFrom") and name.isupper() and name not in env
            if name in references or is_imported:
                cause = f"uses $({name}), whose value only the cluster has"
                raise InputError(f"{path}: {cause}. Write its value, or leave it out.")
        return _REFERENCE.sub(lambda at: env.get(at[1], at[0]) if at[1] else "$", text)

    def expanded(words: list[str]) -> list[str]:
        """Leaves the API key as it is, since the lane puts its own there."""
        pairs = zip(["", *words], words, strict=False)
        return [w if "--api-key" in (flag, w.partition("=")[0]) else expand(w) for flag, w in pairs]

    for variable in container.env or []:
        if not variable.source:
            env[variable.name] = expand(variable.value)
    document = {
        "image": container.image,
        "entrypoint": expanded(container.command) if container.command else None,
        "command": expanded(container.args or []),
        "env": env,
        "left_out": [*filter(found.get, _LANES_OWN), *references],
    }
    return validate(document, WholeRecipe, str(path))


def _containers(node: Any) -> Iterator[dict[str, Any]]:
    """Yields the containers of every pod, wherever its kind of workload keeps the template."""
    if isinstance(node, list):
        for each in node:
            yield from _containers(each)
    elif isinstance(node, dict) and isinstance(node.get("containers"), list):
        yield from (each for each in node["containers"] if isinstance(each, dict))
    elif isinstance(node, dict):
        yield from _containers(list(node.values()))


def _engine_among(containers: list[dict[str, Any]], path: Path) -> dict[str, Any]:
    keys = ("image", "command", "args")
    engines = [each for each in containers if ENGINE.search(str([*map(each.get, keys)]))]
    if len(found := engines or containers) == 1:
        return found[0]
    if not found:
        raise InputError(f"{path}: has no container. Submit the engine's Deployment.")
    names = ", ".join(str(each.get("name")) for each in found[:5])
    raise InputError(
        f"{path}: several containers could be the engine ({names}). Keep only that one."
    )
