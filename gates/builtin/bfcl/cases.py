"""Reads the single-turn files of the Berkeley Function Calling Leaderboard, as published."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from gates.common.documents import Strict, validate
from gates.common.errors import InputError
from gates.common.files import read_records
from gates.evaluations.asking import chosen

MAX_FILE_BYTES = 16 * 2**20

Options = dict[str, list[Any]]  # each argument's right values; "" if it may be left out
RightCall = Annotated[dict[str, Options], Field(min_length=1, max_length=1)]

_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_OUT_OF_SCOPE = {
    "java": "its answers are Java or JavaScript source",
    "sql": "its answers are SQL",
    "multi_turn|memory|web_search|exec|rest": "it needs BFCL's own tools to be run",
    "format_sensitivity|chatable": "it does not test native tool calls",
}


class Parameters(BaseModel, extra="allow"):
    properties: dict[str, dict[str, Any]] = {}
    required: list[str] = []


class Function(BaseModel):
    name: str
    description: str = ""
    parameters: Parameters = Parameters()

    @property
    def api_name(self) -> str:
        return self.name.replace(".", "_")  # the OpenAI API forbids dots

    @property
    def tool(self) -> dict[str, Any]:
        schema = _json_schema(self.parameters.model_dump()) | {"type": "object"}
        facts = {"name": self.api_name, "description": self.description, "parameters": schema}
        return {"type": "function", "function": facts}


class Case(BaseModel):
    id: str
    question: list[Annotated[list[dict[str, Any]], Field(min_length=1)]] = Field(min_length=1)
    function: list[Function]
    ground_truth: list[RightCall] = []

    @property
    def wants(self) -> Literal["no call", "any call", "right calls"]:
        if "relevance" not in self.id:
            return "right calls"
        return "no call" if "irrelevance" in self.id else "any call"

    @property
    def flaw(self) -> str | None:
        names = {function.name for function in self.function}
        answers = [pair for call in self.ground_truth for pair in call.items()]
        if len(self.question) > 1:
            return "it has several turns"
        if len({function.api_name for function in self.function}) < len(self.function):
            return "two of its functions have the same name once dots are replaced"
        if self.wants == "right calls" and not answers:
            return "possible_answer/ has no answer to it"
        for name, options in answers:
            if name not in names:
                return f"its answer calls {name}, which it does not declare"
            if not all(options.values()):
                return "its answer allows no value at all for an argument"
        return None


class Answer(BaseModel):
    id: str
    ground_truth: list[RightCall]


class Category(Strict):
    """The cases taken from one file. They are copied into the policy, so its hash covers them."""

    name: str
    cases: list[Case] = Field(min_length=1)

    @model_validator(mode="after")
    def _refuse_flawed_cases(self) -> Self:
        if flawed := next((case for case in self.cases if case.flaw), None):
            raise ValueError(f"{flawed.id} cannot be scored: {flawed.flaw}.")
        return self


def read_category(path: Path, limit: int, skip: Collection[str]) -> Category:
    name = re.sub(r"^BFCL_v\d+_", "", path.stem)
    if path.stem != name:  # a file of the user's own may be called anything
        _require_in_scope(name, str(path))
    cases: dict[str, Case] = {}
    places = {}
    for line, row in read_records(path, MAX_FILE_BYTES):
        place = f"{path}, line {line}"
        _require_in_scope(str(row.get("id")).removeprefix("simple_"), place)
        if "ground_truth" in row and "question" not in row:
            raise InputError(f"{place}: this is an answer. Name the file of questions instead.")
        if (case := validate(row, Case, place)).id in cases:
            raise InputError(f"{place}: two cases have the id '{case.id}'. Rename one.")
        if case.id not in skip:
            cases[case.id], places[case.id] = case, place
    if not cases:
        raise InputError(f"{path}: it has no case to ask.")
    if any(case.wants == "right calls" and not case.ground_truth for case in cases.values()):
        _add_answers(path.parent / "possible_answer" / path.name, cases)
    if flawed := [case for case in cases.values() if case.flaw]:
        ids = ", ".join(case.id for case in flawed[:20])
        if len(flawed) > 20:
            ids += ", ..."
        raise InputError(
            f"{places[flawed[0].id]}: {flawed[0].id} cannot be scored: {flawed[0].flaw}. "
            f"To go on without such cases, add them to `skip`: [{ids}]."
        )
    return Category(name=name, cases=chosen(cases, limit))


def _require_in_scope(name: str, place: str) -> None:
    for kinds, reason in _OUT_OF_SCOPE.items():
        if re.match(rf"(simple_)?({kinds})(script)?(_|$)", name):
            raise InputError(f"{place}: {name} cannot be scored here: {reason}. Leave it out.")


def _add_answers(path: Path, cases: dict[str, Case]) -> None:
    for line, row in read_records(path, MAX_FILE_BYTES):
        if (answer := validate(row, Answer, f"{path}, line {line}")).id in cases:
            cases[answer.id].ground_truth = answer.ground_truth


def _json_schema(schema: Any) -> Any:
    """Turns BFCL's types, which have Python's names, into JSON Schema's."""
    if not isinstance(schema, dict):
        return schema
    changed = dict(schema)
    if isinstance(kind := schema.get("type"), str):
        changed["type"] = _JSON_TYPES.get(kind, kind)
    if isinstance(properties := schema.get("properties"), dict):
        changed["properties"] = {name: _json_schema(each) for name, each in properties.items()}
    if "items" in schema:
        changed["items"] = _json_schema(schema["items"])
    return changed
