"""A candidate as it is submitted."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from gatekeeper.recipes.container_settings import ContainerSettings
from gatekeeper.recipes.engine_args import EngineArgs
from gatekeeper.recipes.flags import canonical
from gatekeeper.recipes.launchers import FLAG
from gatekeeper.recipes.titles import MAX_NAME
from gatekeeper.recipes.values import Mount, Reference, Text, Variable, Words, as_written
from gates.common.documents import Strict, pattern
from gates.common.errors import InputError
from gates.common.shell import split_words

LANE_FLAGS = ("--host", "--port", "--api-key")
HUB_TOKENS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
MAX_BYTES = 256 * 1024
MAX_FLAGS = 200
MAX_BATCH = 100  # candidates that are submitted at once
# Characters that move a cursor, end a line, turn the text around, or cannot be saved.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def split_arguments(line: str) -> list[str]:
    try:
        return split_words(line)
    except ValueError as error:
        raise InputError(f"arguments: {str(error).lower()}. Check the quotes.") from None


def flag_changes(words: Sequence[str]) -> dict[str, Any]:
    """Turns `--flag value ...` into what `args.set` takes."""
    flags = EngineArgs(["vllm", "serve", "model", *words], {}).flags
    if words and not FLAG.match(words[0]):
        raise InputError(f"arguments: '{words[0]}' belongs to no flag. Write `--flag value`.")
    return {flag: values or True for flag, values in flags.items()}


def _flag(name: str) -> str:
    flag = name if name.startswith("-") else f"--{name}"
    if not flag.lstrip("-")[:1].isalpha() or "=" in flag or len(flag.split()) > 1:
        raise ValueError(f"'{name}' is not a flag. Give its name alone, like --max-model-len.")
    if canonical(flag) in LANE_FLAGS:
        raise ValueError(f"{flag} belongs to the lane, and its clients rely on it. Leave it out.")
    return flag


Flag = Annotated[str, AfterValidator(_flag)]


class ArgChanges(Strict):
    set: dict[Flag, Annotated[Any, AfterValidator(as_written)]] = {}
    remove: list[Flag] = []


class WholeRecipe(Strict):
    """Replaces the baseline's command, and with an `image` its environment too."""

    command: Words = []
    image: Reference | None = None
    entrypoint: Words | None = None
    env: dict[Variable, Text] = {}
    mounts: list[Mount] = []
    settings: ContainerSettings = ContainerSettings()
    fixed_settings: dict[str, Any] = Field(
        {},
        description="What its source had that a candidate cannot change. Each must be as it is.",
        exclude_if=lambda settings: not settings,
    )
    left_out: list[Text] = Field([], description="What its source had that belongs to the lane.")

    @model_validator(mode="after")
    def _need_something_to_run(self) -> Self:
        if not (self.command or self.image or self.entrypoint):
            raise ValueError("needs a `command`, or an `image` that has one.")
        return self


class ComposeSource(Strict):
    file: Reference
    service: Reference | None = None
    env_file: Reference | None = None


class Candidate(Strict):
    """One of `recipe`, `line` and `compose` may stand in for the baseline. The rest are changes."""

    name: str = Field(max_length=MAX_NAME, description="If empty, it is named after its changes.")
    recipe: WholeRecipe | None = None
    line: Text | None = Field(None, description="A `docker run` or `vllm serve` line.")
    compose: ComposeSource | None = None
    variables: dict[Variable, Text] = Field({}, description="For `compose`, or the lane's file.")
    model: Reference | None = None
    image: Reference | None = None
    env: dict[Variable, Text | None] = Field({}, description="null unsets a variable.")
    args: ArgChanges = ArgChanges()
    expect_log: list[Annotated[Text, Field(min_length=1)]] = []
    system_prompt: (
        Annotated[str, Field(pattern=pattern(r"\S", "more than blanks"), max_length=8000)] | None
    ) = Field(None, description="Added to every probe. Such a candidate cannot be promoted.")

    hook: Reference | None = Field(
        None,
        description="One of the lane's `hooks`, which is asked before each tool call in the packs.",
        exclude_if=lambda name: name is None,
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(json.dumps(self.model_dump(), ensure_ascii=False, default=str)) > MAX_BYTES:
            raise ValueError(f"is larger than the limit of {MAX_BYTES // 1024} KiB.")
        if len(self.args.set) + len(self.args.remove) > MAX_FLAGS:
            raise ValueError(f"args: changes more than the limit of {MAX_FLAGS} flags.")
        if _CONTROL.search(self.name):
            raise ValueError("name has a control character in it. Use plain text on one line.")
        if sum(bool(source) for source in (self.recipe, self.line, self.compose)) > 1:
            raise ValueError("give only one of `recipe`, `line` and `compose`.")
        if self.variables and (self.recipe or self.line):
            raise ValueError("`variables` are for a Compose file. Use `env` here.")
        if empty := [flag for flag, value in self.args.set.items() if value is None]:
            raise ValueError(f"args.set: {empty[0]} has no value. For a bare flag, write true.")
        if re.search(r"\\u0000|[\ud800-\udfff]", json.dumps(self.args.set, ensure_ascii=False)):
            raise ValueError("args.set has a character that no command line can hold.")
        return self

    @property
    def changes_anything(self) -> bool:
        aside = {"name", "expect_log", "system_prompt", "hook"}  # no part of a recipe
        return bool(self.model_dump(exclude=aside, exclude_defaults=True))
