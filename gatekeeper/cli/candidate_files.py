"""Tells what kind of file a candidate comes in, and hands it to the reader for that kind."""

import re
from pathlib import Path
from typing import Any

from pydantic import RootModel

from gatekeeper.recipes.candidate import Candidate, ComposeSource
from gatekeeper.recipes.formats.engine_config import is_engine_config, read_engine_config
from gatekeeper.recipes.formats.manifest import is_manifest, read_manifest
from gatekeeper.recipes.titles import MAX_NAME
from gatekeeper.reports.figures import printable
from gates.common.documents import documents_in, load
from gates.common.errors import InputError
from gates.common.files import read_text

_DOCUMENTS = (".yaml", ".yml", ".json")
_UNITS = (".service", ".container")
_HELM_TEMPLATE = re.compile(r"\{\{[^{}]{0,200}\.(?:Values|Release|Chart)\.")
_HELM_VALUES = {"servingEngineSpec", "modelArtifacts", "replicaCount", "fullnameOverride"}
_RENDER = "Render the chart with `helm template`, and submit that"


def candidates_in(path: Path, service: str | None, env_file: str | None) -> list[Candidate]:
    documents = [] if path.suffix in _UNITS else _documents(path)
    top = documents[0] if documents else None
    if any(map(is_manifest, documents)):
        return [Candidate.model_construct(name="", recipe=read_manifest(documents, path))]
    if isinstance(top, dict) and {"services", "include"} & top.keys():
        return [_from_compose(path, service, env_file)]
    if isinstance(top, dict):
        _refuse_other_formats(top, path)
        if is_engine_config(top):
            return [Candidate.model_construct(name="", recipe=read_engine_config(path))]
    named = isinstance(top, dict) and top.keys() & Candidate.model_fields
    if not (named or isinstance(top, list) or path.suffix.lower() in _DOCUMENTS):
        return [Candidate.model_construct(name="", line=read_text(path))]
    if not documents:
        raise InputError(f"{path}: is empty. Write a candidate in it.")
    if len(documents) > 1:
        raise InputError(f"{path}: has {len(documents)} documents. Write them as one list.")
    if isinstance(top, list):
        return load(path, RootModel[list[Candidate]]).root
    return [load(path, Candidate)]


def _documents(path: Path) -> list[Any]:
    """Returns none for a file that is not YAML and does not claim to be, such as a script."""
    claims_to_be = path.suffix.lower() in _DOCUMENTS
    text = read_text(path)
    if "apiVersion:" in text and _HELM_TEMPLATE.search(text):
        raise InputError(f"{path}: is a Helm template. {_RENDER}.")
    try:
        return documents_in(path)
    except InputError:
        if claims_to_be:
            raise
        return []


def _refuse_other_formats(document: dict[str, Any], path: Path) -> None:
    image, models = document.get("image"), document.get("models")
    if document.keys() & _HELM_VALUES or (isinstance(image, dict) and "name" not in document):
        raise InputError(
            f"{path}: is a Helm values file, which only its chart can read. {_RENDER}."
        )
    entries = models.values() if isinstance(models, dict) else []
    if any(isinstance(each, dict) and "cmd" in each for each in entries):
        fix = "A lane serves one model, so submit that model's `cmd`"
        raise InputError(f"{path}: is a llama-swap config. {fix}.")


def _from_compose(path: Path, service: str | None, env_file: str | None) -> Candidate:
    variables = env_file and str(Path(env_file).absolute())
    source = ComposeSource(file=path.name, service=service, env_file=variables)
    name = path.name
    if re.fullmatch(r"(docker-)?compose\.ya?ml", name):  # then its folder tells it apart
        name = f"{path.absolute().parent.name}/{name}"
    name = f"{name}: {service}" if service else name
    return Candidate.model_construct(name=printable(name)[-MAX_NAME:], compose=source)
