"""Lays a candidate over the baseline's recipe, and fits the result to the lane."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from gatekeeper.recipes.candidate import HUB_TOKENS, MAX_FLAGS, ArgChanges, Candidate, WholeRecipe
from gatekeeper.recipes.container_settings import apply_settings
from gatekeeper.recipes.engine_args import EngineArgs
from gatekeeper.recipes.fixed_settings import require_the_baselines
from gatekeeper.recipes.flags import by_key, canonical, opposite, setting_of
from gatekeeper.recipes.launchers import is_engine
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.recipes.remote_code import HOW_TO_TRUST, TRUST, untrusted_repository
from gatekeeper.recipes.values import as_text
from gatekeeper.recipes.variations import require_single_numbers
from gates.common.errors import InputError, suggest
from gates.common.units import clip, listing
from gates.engine.registry import KEY_VARIABLES

_LANES_OWN = (*KEY_VARIABLES, "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")
_KEPT_VARIABLES = (*_LANES_OWN, *HUB_TOKENS, "HF_HOME", "HF_HUB_CACHE")
_MODELS_OWN = """--quantization --tokenizer --tokenizer-mode --chat-template
    --chat-template-content-format --default-chat-template-kwargs --tool-call-parser
    --reasoning-parser --speculative-config --hf-overrides --override-generation-config""".split()
_RUNS_ITS_ARGUMENTS = ("nvidia_entrypoint.sh", "tini", "dumb-init", "--")  # an entrypoint's end
_REVISIONS = ("--revision", "--tokenizer-revision", "--code-revision")


class Overlay:
    """Applies a candidate in two steps, since its image's entrypoint is not known at first."""

    def __init__(self, candidate: Candidate, baseline: Recipe, privileges: bool = False) -> None:
        self._candidate = candidate
        self._baseline = baseline
        self._privileges = privileges
        self.notes: list[str] = []  # how it was fitted

    def draft(self) -> Recipe:
        candidate, recipe = self._candidate, self._baseline.model_copy(deep=True)
        if image := candidate.image or (candidate.recipe and candidate.recipe.image):
            if recipe.image is None:
                raise InputError("image: this lane runs a process, not a container. Leave it out.")
            recipe.image, recipe.pinned = image, None
        if candidate.recipe:
            self._replace(recipe, candidate.recipe)
        if taken := candidate.env.keys() & KEY_VARIABLES:
            raise InputError(f"env: {min(taken)} belongs to the lane's clients. Leave it out.")
        recipe.env = {k: v for k, v in (recipe.env | candidate.env).items() if v is not None}
        return recipe

    def finish(self, draft: Recipe, lane_names: Sequence[str]) -> Recipe:
        candidate, draft = self._candidate, self._with_one_launcher(draft)
        args = draft.args
        if len(args.flags) > MAX_FLAGS:
            raise InputError(f"The engine's command has more than the limit of {MAX_FLAGS} flags.")
        if not args.editable:
            if candidate.model or candidate.args != ArgChanges():
                raise InputError(
                    "The engine's arguments are not in its command "
                    f"({clip(shlex.join(draft.argv))}), so `model` and `args` cannot change them. "
                    "Submit a whole `recipe`."
                )
            return draft
        model = candidate.model or candidate.args.set.get("--model")
        if model and model != args.model:
            args.set_model(str(model))
            for flag in _REVISIONS:  # they belong to the model that is leaving
                args.remove(flag)
            changed = set(map(setting_of, (*candidate.args.set, *candidate.args.remove)))
            if kept := [flag for flag in _MODELS_OWN if args.get(flag) and flag not in changed]:
                self.notes.append(
                    f"It keeps the old model's {listing(kept)}, "
                    "which may not suit a model of another family."
                )
        args.fit_model_to_launcher()
        self._edit(args)
        require_single_numbers(args.settings, self._baseline.args.settings)
        self._withdraw_trust(args)
        self._fit(args, lane_names)
        return draft.with_args(args)

    def _with_one_launcher(self, recipe: Recipe) -> Recipe:
        """Fits the command to a new image, whose entrypoint may say `vllm serve` or leave it."""
        old, new, command = self._baseline.pinned, recipe.pinned, recipe.command
        if recipe.entrypoint is not None or not (old and new and command):
            return recipe
        own = EngineArgs(command, {})
        if is_engine(new.entrypoint) and own.is_engine:
            self.notes.append("Its image starts the engine itself, so the command no longer does.")
            if own.in_script:
                return recipe.model_copy(update={"entrypoint": command[:1], "command": command[1:]})
            return recipe.model_copy(update={"command": command[len(own.launcher) :]})
        passes_on = not new.entrypoint or new.entrypoint[-1].endswith(_RUNS_ITS_ARGUMENTS)
        if (
            passes_on
            and not (self._candidate.recipe or own.is_engine)
            and is_engine(old.entrypoint)
        ):
            self.notes.append("Its image does not start the engine, so the command now does.")
            return recipe.model_copy(update={"command": [*old.entrypoint, *command]})
        return recipe

    def _replace(self, recipe: Recipe, whole: WholeRecipe) -> None:
        baseline = self._baseline
        require_the_baselines(whole.fixed_settings, baseline)
        recipe.entrypoint, recipe.command = whole.entrypoint, whole.command
        if not whole.image and whole.entrypoint is None:
            self._launch_like_the_baseline(recipe, whole.command)
        inherited = {
            k: v for k, v in baseline.env.items() if k in _KEPT_VARIABLES or not whole.image
        }
        # `${HF_TOKEN:-}` and a model card's `<secret>` stand for a value, and are not one.
        blank = [k for k in _KEPT_VARIABLES if re.fullmatch(r"(<.*>)?", whole.env.get(k, "-"))]
        own = [
            name
            for name in _LANES_OWN
            if whole.env.get(name, inherited.get(name)) != inherited.get(name)
        ]
        recipe.env = inherited | {k: v for k, v in whole.env.items() if k not in (*own, *blank)}
        extras = list(whole.settings.model_dump(exclude_defaults=True))
        if whole.mounts:
            extras.insert(0, "mounts")
        if extras and baseline.on_cluster:
            raise InputError(
                f"recipe: leave out {', '.join(extras)}, which only Docker can give. On Kubernetes "
                "a candidate has the Deployment's volumes, resources and privileges."
            )
        if extras and baseline.image is None:
            raise InputError("recipe: this lane runs a process, which has no mounts or settings.")
        by_target = {m.split(":")[1]: m for m in (*baseline.mounts, *map(_tidy, whole.mounts))}
        recipe.mounts = sorted(by_target.values())
        self.notes += apply_settings(recipe, whole.settings, self._privileges)
        if left_out := [*whole.left_out, *own]:
            self.notes.append(f"It takes the lane's own in place of its {', '.join(left_out)}.")

    def _launch_like_the_baseline(self, recipe: Recipe, command: list[str]) -> None:
        """Takes `vllm serve` to mean the lane's own vLLM, wherever that is installed."""
        known = self._baseline.args
        if command[:2] == ["vllm", "serve"] and known.editable and not known.in_script:
            command = [*known.launcher, *command[2:]]
        elif not EngineArgs(command, {}).is_engine:
            return  # arguments for the image's entrypoint
        inherited = self._baseline.pinned.entrypoint if self._baseline.pinned else []
        if command[: len(inherited)] == inherited:
            recipe.command = command[len(inherited) :]
        else:
            recipe.entrypoint, recipe.command = command[:1], command[1:]

    def _edit(self, args: EngineArgs) -> None:
        changes = self._candidate.args
        for flag in changes.remove:
            if args.get(flag) is None:  # ignoring it would try the baseline against itself
                hint = suggest(flag, args.settings | by_key(args.settings))
                raise InputError(f"args.remove: the baseline has no {flag}. {hint}")
            args.remove(flag)
        for flag in sorted(changes.set, key=lambda flag: "." in flag):  # a key changes the whole
            value = changes.set[flag]
            values = value if isinstance(value, list) else [value]
            if canonical(flag) == "--model":
                args.set_model(str(values[0] if values else ""))
            elif "." in flag:
                args.set(flag, [str(as_text(values[0] if _is_one_text(values) else value))])
            elif isinstance(value, bool):
                _switch(args, flag, value)
            else:
                args.set(flag, [str(as_text(each)) for each in values])

    def _withdraw_trust(self, args: EngineArgs) -> None:
        new = untrusted_repository(self._candidate, args, self._baseline.args)
        if new and not self._candidate.recipe and args.get(TRUST) is not None:
            args.remove(TRUST)
            self.notes.append(f"It does not inherit {TRUST}, since {new} is new. {HOW_TO_TRUST}")

    def _fit(self, args: EngineArgs, lane_names: Sequence[str]) -> None:
        """Makes it listen where the baseline does, with its key, and answer to its names."""
        baseline, before = self._baseline.args, args.flags
        # The baseline's file may set these unseen, and the candidate then has to bring its own.
        brings_its_own = baseline.get("--config") and not args.get("--config")
        for flag in ("--host", "--api-key"):
            if values := baseline.get(flag):
                args.set(flag, values)
            elif baseline.editable and not brings_its_own:
                args.remove(flag)
        is_other_version = self._candidate.image or self._candidate.recipe
        may_move = is_other_version and len(args.profile.default_ports) > 1 and not args.given_port
        differs = args.port != baseline.port and (baseline.known_port or not brings_its_own)
        if differs or (may_move and baseline.known_port):
            args.set("--port", [baseline.port])
        naming = args.profile.names_flag
        if naming and args.served_names[: len(lane_names)] != list(lane_names):
            names = list(dict.fromkeys([*lane_names, *(args.get(naming) or [])]))
            args.set(naming, names if args.profile.has_several_names else names[:1])
        after = args.flags
        if fitted := [flag for flag in before | after if before.get(flag) != after.get(flag)]:
            self.notes.append(f"Set to what the lane's clients use: {', '.join(fitted)}.")


def _switch(args: EngineArgs, flag: str, on: bool) -> None:
    wanted = flag if on else opposite(flag)
    args.remove(opposite(wanted))
    if on or args.profile.has_negation(canonical(flag)):
        args.set(wanted, [])


def _is_one_text(values: list[object]) -> bool:
    """Tells `--x.key value`, as the CLI sends it, from a list that is the key's value."""
    return len(values) == 1 and isinstance(values[0], str)


def as_filed(whole: WholeRecipe, serving: Recipe) -> Recipe:
    """Returns what a lane's own Compose file says, in a form that compares with what serves."""
    filed = Overlay(Candidate(name="file", recipe=whole), serving, privileges=True).draft()
    return filed.model_copy(update={"pinned": serving.pinned})


def _tidy(mount: str) -> str:
    """Writes a mount as Docker will report it, so that the recipe keeps its hash as it runs."""
    source, target, *rest = mount.split(":")
    if source.startswith((".", "~")):
        raise InputError(f"recipe.mounts: '{source}' must be a full path, or a volume's name.")
    modes = sorted((m for m in "".join(rest).split(",") if m not in ("", "rw")), key="ro".__ne__)
    return ":".join(
        filter(None, [posixpath.normpath(source), posixpath.normpath(target), ",".join(modes)])
    )
