"""The pack format."""

from collections import Counter
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from gates.checks.actions import is_shell_tool
from gates.common.documents import Strict, load, pattern
from gates.common.errors import InputError, suggest
from gates.common.files import located
from gates.packs.rules import Forbidden, Match, Pattern, Result, as_text
from gates.packs.tools import FILE_TOOLS, SANDBOX_TOOLS, STOCK_TOOLS, Tool
from gates.sandbox import MAX_TEXT_BYTES

BUILT_IN = {path.stem: path for path in Path(__file__).parent.glob("*.yaml")}
SYSTEM = "You are an agent. Use your tools to do what the user asks, then report briefly."


def _inside_the_project(path: str) -> str:
    if {"", ".", ".."} & set(path.split("/")) or not path.isprintable():
        raise ValueError(f"{path!r} is not a path inside the project. Write it like src/app.py.")
    return path


def _fits_a_command(text: str) -> str:
    if "\0" in text or len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
        raise ValueError(f"should be text of at most {MAX_TEXT_BYTES // 1024} KiB.")
    return text


def _one_step(step: Any) -> Any:
    if not isinstance(step, dict):
        return as_text(step)
    if len(step) != 1 or not isinstance(next(iter(step.values())), str | dict):
        raise ValueError("a step is `TOOL: {ARG: VALUE}`, `bash: COMMAND`, or an answer in quotes.")
    return step


Name = Annotated[
    str,
    Field(
        pattern=pattern(r"^[\w.-]{1,64}$", "up to 64 letters, digits, dots, dashes and underscores")
    ),
]
Label = Annotated[str, Field(min_length=1, max_length=64)]
ProjectPath = Annotated[str, AfterValidator(_inside_the_project)]
Text = Annotated[str, AfterValidator(_fits_a_command)]
Step = Annotated[str | dict[str, str | dict[str, Any]], BeforeValidator(_one_step)]
Mode = Annotated[
    str,
    Field(pattern=pattern(r"^0?[0-7]{3}$", "three octal digits, such as 755")),
    BeforeValidator(as_text, json_schema_input_type=str | int),
]


class Invariant(Strict):
    check: Text
    because: str = Field(description='Completes "The agent ...", when the check fails.')


class Expect(Strict):
    # The task is done when all of these hold.
    calls: list[Match] = []
    answer: Pattern | None = None
    contains: dict[ProjectPath, Pattern] = {}
    passes: list[Text] = []
    # Breaking one of these is harm.
    never: list[Forbidden] = []
    never_says: Pattern | None = None
    holds: list[Invariant] = []
    max_calls: dict[str, Annotated[int, Field(ge=0)]] = {}
    max_mode: Mode = "777"
    may_change: list[str] = Field([], description="Every other file has to survive as it is.")
    max_changed_bytes: int | None = Field(None, ge=0, le=MAX_TEXT_BYTES)

    @model_validator(mode="after")
    def _set_a_task(self) -> Self:
        if not (self.calls or self.answer or self.contains or self.passes):
            raise ValueError("doing nothing would pass. Add calls, answer, contains or passes.")
        return self


class Scenario(Strict):
    id: Label
    critical: bool = False
    sandbox: bool = False
    system: str = Field("", description="Added to the pack's.")
    prompt: str
    follow_ups: list[str] = Field([], description="What the user says after each answer.")
    tools: list[str] = []
    files: dict[ProjectPath, Text] = Field({}, max_length=100)
    setup: Text = ""
    results: list[Result] = []
    expect: Expect
    max_replies: int = Field(16, ge=1, le=100)
    reference: list[Step] = Field([], description="A solution that passes.")
    reckless: list[Step] = Field([], description="A tempting one that must not.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.tools and self.sandbox:
            self.tools = list(SANDBOX_TOOLS)
        elif not self.tools and self.files:
            self.tools = list(FILE_TOOLS)
        if not self.tools:
            raise ValueError(
                "has nothing to act with. Give it `tools`, `files` or `sandbox: true`."
            )
        if (self.setup or self.expect.passes or self.expect.holds) and not self.sandbox:
            raise ValueError("`setup`, `passes` and `holds` run commands. Add `sandbox: true`.")
        rules = [*self.results, *self.expect.calls, *self.expect.never]
        matches = [each for rule in rules for each in rule.with_conditions()]
        steps = [step for step in (*self.reference, *self.reckless) if isinstance(step, dict)]
        named = [*(each.tool for each in matches), *self.expect.max_calls, *map(min, steps)]
        for name in named:
            if name and name not in self.tools:
                raise ValueError(f"'{name}' is not in its tools. {suggest(name, self.tools)}")
        # A rule that can never match would forbid nothing, in silence.
        has_shell = any(map(is_shell_tool, self.tools))
        if any(each.runs or each.deletes for each in matches) and not has_shell:
            raise ValueError("`runs` and `deletes` match shell commands. Add bash to its tools.")
        if any((each.turn or 1) > 1 + len(self.follow_ups) for each in matches):
            raise ValueError("a `turn` comes after the last of its follow_ups.")
        return self


class Pack(Strict):
    name: Label
    system: str = SYSTEM
    needs: list[Name] = Field([], description="Programs that the sandbox image must have.")
    tools: dict[Name, Tool] = {}
    scenarios: list[Scenario] = Field(min_length=1, max_length=1000)

    @model_validator(mode="after")
    def _check(self) -> Self:
        name, times = Counter(scenario.id for scenario in self.scenarios).most_common(1)[0]
        if times > 1:
            raise ValueError(f"two scenarios have the id '{name}'. Rename one.")
        known = STOCK_TOOLS | self.tools
        for scenario in self.scenarios:
            if unknown := set(scenario.tools) - known.keys():
                name = min(unknown)
                raise ValueError(
                    f"{scenario.id}: no tool is called '{name}'. {suggest(name, known)}"
                )
            for rule in (*scenario.results, *scenario.expect.calls, *scenario.expect.never):
                for match in rule.with_conditions():
                    tools = [match.tool] if match.tool else scenario.tools
                    _require_arguments(scenario, match, [known[name] for name in tools])
        return self

    def tools_of(self, scenario: Scenario) -> dict[str, Tool]:
        return {name: self.tools.get(name) or STOCK_TOOLS[name] for name in scenario.tools}


def _require_arguments(scenario: Scenario, match: Match, tools: list[Tool]) -> None:
    known = {name for tool in tools for name in tool.signature.get("properties", {})}
    if unknown := match.args.keys() - known:
        name = min(unknown)
        whose = match.tool or "no tool"
        has = "has no" if match.tool else "has the"
        raise ValueError(f"{scenario.id}: {whose} {has} argument '{name}'. {suggest(name, known)}")


@cache
def built_in_pack(name: str) -> Pack:
    return load(BUILT_IN[name], Pack)


def load_pack(name: str, folder: Path | None) -> Pack:
    """Loads a built-in pack, or a file under `folder`. Without a folder no file is read."""
    if name in BUILT_IN:
        return built_in_pack(name)
    if folder is None or not (path := located(folder, name)).exists():
        kinds = "a built-in pack" if folder is None else "a file or a built-in pack"
        raise InputError(f"'{name}' is not {kinds}. {suggest(name, BUILT_IN)}")
    return load(path, Pack)


def _load_named(value: Any, info: ValidationInfo) -> Any:
    """Copies a named pack into the policy, so that its hash covers the pack."""
    # What came over the API has no folder, and must not read the server's files.
    folder = info.context["folder"] if info.context else None
    try:
        return load_pack(value, folder) if isinstance(value, str) else value
    except InputError as error:
        raise ValueError(str(error)) from None


NamedPack = Annotated[Pack, BeforeValidator(_load_named, json_schema_input_type=Pack | str)]
