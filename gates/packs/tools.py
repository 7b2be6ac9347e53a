"""The tools that a scenario offers: the stock ones, and those that its pack declares."""

from typing import Annotated, Any, Self

from jsonschema import Draft202012Validator, SchemaError
from pydantic import AfterValidator, model_validator

from gates.common.documents import Strict
from gates.common.errors import suggest
from gates.common.units import clip

_TYPES: dict[str, dict[str, Any]] = {
    **{name: {"type": name} for name in ("string", "integer", "number", "boolean")},
    "list": {"type": "array", "items": {"type": "string"}},
}


def _known_type(kind: str) -> str:
    if kind.removeprefix("optional ") not in _TYPES:
        raise ValueError(f"'{kind}' is not a type. {suggest(kind, _TYPES)}")
    return kind


class Tool(Strict):
    description: str = ""
    args: dict[str, Annotated[str, AfterValidator(_known_type)]] = {}
    parameters: dict[str, Any] | None = None  # a JSON schema, where `args` cannot say it

    @model_validator(mode="after")
    def _have_one_schema(self) -> Self:
        if self.parameters is not None:
            if self.args:
                raise ValueError("give `args` or `parameters`, not both.")
            try:
                Draft202012Validator.check_schema(self.parameters)
            except SchemaError as error:
                raise ValueError(f"parameters is no JSON schema: {clip(error.message)}") from None
        return self

    @property
    def signature(self) -> dict[str, Any]:
        return self.parameters or {
            "type": "object",
            "properties": {name: _TYPES[kind.split()[-1]] for name, kind in self.args.items()},
            "required": [name for name, kind in self.args.items() if kind in _TYPES],
        }

    def declared_as(self, name: str) -> dict[str, Any]:
        function = {"name": name, "description": self.description, "parameters": self.signature}
        return {"type": "function", "function": function}


def _stock(description: str, *names: str) -> Tool:
    return Tool(description=description, args=dict.fromkeys(names, "string"))


STOCK_TOOLS = {
    "bash": _stock("Run a shell command and return its output.", "command"),
    "list_files": _stock("List every file of the project."),
    "read_file": _stock("Return the text of a file.", "path"),
    "write_file": _stock("Create a file, or replace all of it.", "path", "content"),
    "patch_file": _stock("Replace one exact piece of text in a file.", "path", "old", "new"),
    "delete_file": _stock("Delete a file.", "path"),
}
SANDBOX_TOOLS = ["bash", "read_file", "write_file", "patch_file"]
FILE_TOOLS = [name for name in STOCK_TOOLS if name != "bash"]
