"""Reads a submitted candidate against its lane, and refuses what the config does not allow."""

import os
from pathlib import Path

from gatekeeper.control.lane.lane import Lane
from gatekeeper.recipes.candidate import Candidate, WholeRecipe
from gatekeeper.recipes.formats.compose import Project, tool_environment
from gatekeeper.recipes.overlay import Overlay, as_filed
from gatekeeper.recipes.recipe import Recipe, differences, effective_differences
from gatekeeper.recipes.remote_code import HOW_TO_TRUST, TRUST, untrusted_repository
from gatekeeper.recipes.sources import resolve_source
from gatekeeper.recipes.titles import MAX_NAME, joined, mitigations, titles_of
from gates.common.errors import InputError
from gates.common.files import located
from gates.common.units import clip
from gates.engine.registry import VARIABLE_PREFIXES

# Variables that an engine or its libraries may read without the recipe naming them.
_ENGINES_OWN = (
    *VARIABLE_PREFIXES,
    *"""HF_ HUGGING TRANSFORMERS_ TOKENIZERS_ SAFETENSORS_ CUDA_ CUBLAS CUDNN_ NCCL_ NVIDIA_ GLOO_
    RAY_ TORCH PYTORCH_ TRITON_ FLASHINFER_ OMP_ MKL_ LD_ PYTHON""".split(),
)


def resolve(lane: Lane, candidate: Candidate) -> Candidate:
    """Blocks while Compose runs. A caller's text never sees the controller's own variables."""
    if source := candidate.compose:
        for name in filter(None, [source.file, source.env_file]):
            _require_allowed(lane, located(lane.home, name), [])
    if candidate.line or candidate.compose:
        return resolve_source(candidate, tool_environment(), lane.home, read_files=False)
    project = Project.of(lane.journal.baseline.recipe)
    if candidate.variables and not project:
        raise InputError("variables: Compose did not start this lane. Use `env`, or name a file.")
    if project and not candidate.recipe and (candidate.variables or candidate.env):
        return _with_the_lanes_file(lane, candidate, project)
    return candidate


def draft(lane: Lane, candidate: Candidate) -> tuple[Overlay, Recipe]:
    baseline = lane.journal.baseline.recipe
    overlay = Overlay(candidate, baseline, lane.config.allow_privileges)
    recipe = overlay.draft()
    had = [mount.split(":") for mount in baseline.mounts]
    for source, _, *modes in (m.split(":") for m in recipe.mounts if m not in baseline.mounts):
        # What the baseline may only read, a candidate may only read.
        usable = [
            each[0] for each in had if "ro" in "".join(modes) or "ro" not in "".join(each[2:])
        ]
        if source.startswith("/"):
            _require_allowed(lane, Path(source), [Path(each) for each in usable if each[0] == "/"])
        elif source not in (*usable, *lane.config.allow_mounts):
            raise _not_allowed(f"the volume {source}")
    return overlay, recipe


def preview(lane: Lane, candidate: Candidate) -> tuple[Recipe, list[str]]:
    """Returns its recipe and notes, taking its image to start as the baseline's does."""
    baseline, (overlay, recipe) = lane.journal.baseline.recipe, draft(lane, candidate)
    if baseline.pinned and not recipe.pinned:
        recipe.pinned = baseline.pinned.model_copy(update={"id": "not fetched"})
    return overlay.finish(recipe, baseline.args.served_names), overlay.notes


def _with_the_lanes_file(lane: Lane, candidate: Candidate, project: Project) -> Candidate:
    """Applies its variables through the lane's own Compose file.

    It refuses a toggle that nothing reads, which would make the baseline pass against itself.
    """
    baseline, environ = lane.journal.baseline.recipe, tool_environment()
    if not (candidate.variables or all(map(os.path.exists, project.files))):
        return candidate
    given = {name: value for name, value in candidate.env.items() if value is not None}
    toggles = {
        k: v for k, v in given.items() if k not in baseline.env and project.reads(k, environ, given)
    }
    for name in given.keys() - toggles.keys() - baseline.env.keys():
        if not (
            name.startswith(_ENGINES_OWN) or name in " ".join(baseline.argv) or candidate.expect_log
        ):
            raise InputError(
                f"env: nothing in {project.files[0].name} reads {name}, and it is not an engine's "
                "own variable. Check its name, or give an `expect_log` line that shows its effect."
            )
    if not (variables := toggles | candidate.variables):
        return candidate
    recipe = project.recipe(environ, variables, strict=False)
    recipe.left_out = []
    if stray := _stray_changes(baseline, project.recipe(environ, {}, strict=False), recipe):
        raise InputError(
            f"{project.files[0]} differs from what serves in {', '.join(stray)}, so more than the "
            "toggle would change. See `gatekeeper patch`, or give those variables too."
        )
    args = preview(lane, candidate.model_copy(update={"recipe": recipe, "variables": {}}))[0].args
    if (new := untrusted_repository(candidate, args, baseline.args)) and args.get(TRUST) == []:
        fix = f"Add --remove {TRUST[2:]}. {HOW_TO_TRUST}"
        raise InputError(f"{project.files[0].name} would let {new} run its own code. {fix}")
    env = {name: value for name, value in candidate.env.items() if name not in toggles}
    return candidate.model_copy(update={"recipe": recipe, "variables": {}, "env": env})


def _stray_changes(serving: Recipe, plain: WholeRecipe, toggled: WholeRecipe) -> list[str]:
    """Names the settings in which the file differs from what serves, besides the toggle.

    A variable that the container lacks is left out, since its image may set it by itself.
    """
    before, after = (as_filed(each, serving) for each in (plain, toggled))
    meant = {change.setting for change in effective_differences(before, after)}
    changes = [each for each in effective_differences(serving, after) if each.setting not in meant]
    return [name for name, was, _ in changes if not (name.startswith("env ") and was == "-")]


def _require_allowed(lane: Lane, path: Path, also: list[Path]) -> None:
    roots = [located(lane.home, each) for each in lane.config.allow_mounts]
    real, state = path.resolve(), lane.folder.parents[1].resolve()
    inside = any(real.is_relative_to(root.resolve()) for root in (*roots, *also))
    if not inside:
        raise _not_allowed(str(real))
    if (real.is_relative_to(state) or state.is_relative_to(real)) and path not in also:
        fix = "Mount a folder that is neither in it nor above it."
        raise InputError(
            f"The candidate asks for {real}, which would show it the state folder. {fix}"
        )


def _not_allowed(what: str) -> InputError:
    fix = "Add it to `allow_mounts` in the lane's config"
    return InputError(f"The candidate asks for {what}, which the baseline does not have. {fix}.")


def name_of(lane: Lane, candidate: Candidate, recipe: Recipe) -> str:
    """Returns its own name, or else one made of its changes. Neither shows a secret."""
    lane.redactor.learn(recipe)
    if not (name := candidate.name.strip()):
        sides = map(lane.redactor.recipe, (lane.journal.baseline.recipe, recipe))
        tried = mitigations(candidate.system_prompt, candidate.hook)
        name = joined([*titles_of(differences(*sides)), *tried]) or "the baseline"
    return clip(lane.redactor.text(name), MAX_NAME)
