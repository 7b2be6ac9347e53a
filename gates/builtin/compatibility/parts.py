"""The questions and schemas that the shapes of all three APIs are made of."""

from gates.builtin.compatibility.shape import MARKED
from gates.client.wire import Json
from gates.probes.probe import STRING
from gates.probes.single import DUPLICATE_PROBES, TEXT_PROBES

ONE, TWO, NONE = DUPLICATE_PROBES[:3]  # calls; the last takes no argument
ECHO = TEXT_PROBES[0]
RIDDLE = "A train leaves at 9:47 and takes 155 minutes. When does it arrive?"
LARGE_BUDGET = 32_000
ANY_WORD = [" ", "e", "."]  # ends a reply at once
CALL_IDS = ("call00001", "call00002")  # Mistral's templates want nine letters and digits

CITY: Json = {"type": "object", "properties": {"city": STRING}, "required": ["city"]}
BARE: Json = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
# As zod writes them.
BOUNDED: Json = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "offset": {"type": "integer", "minimum": 1 - 2**53, "maximum": 2**53 - 1},
        "timeout": {"type": "number", "exclusiveMinimum": 0, "default": 30},
        "text": {"type": "string", "minLength": 1, "maxLength": 2**19, "pattern": "^[^/]+$"},
        "steps": {
            "type": "array",
            "maxItems": 32,
            "items": {
                "type": "object",
                "properties": {
                    "state": {"type": "string", "enum": ["open"], "description": MARKED}
                },
            },
        },
    },
    "required": ["steps"],
    "additionalProperties": False,
}
# As pydantic writes them.
REFERRING: Json = {
    "$defs": {"Place": {"title": "Place", "type": "string", "description": MARKED}},
    "type": "object",
    "properties": {
        "place": {"$ref": "#/$defs/Place"},
        "days": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "unit": {"type": ["string", "null"]},
    },
    "required": ["place", "days", "unit"],
    "additionalProperties": False,
}
