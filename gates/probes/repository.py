"""A made-up repository of any size, and the prompt and tools of a coding agent that works on it."""

import random
from dataclasses import dataclass
from itertools import cycle, islice

from gates.probes.probe import STRING, Json, tool

_AREAS = "billing search storage mailer gateway reports catalog metrics".split()
_NOUNS = "order parcel ledger quota route batch token lease shard cursor digest policy".split()
_VERBS = "load merge check render expire split rank queue settle index".split()
_FIELDS = "owner weight status region created limit label version source offset".split()
_FUNCTIONS = (
    """def {verb}_{noun}s(rows, limit={number}):
    kept = [row for row in rows if row["{field}"] < limit]
    kept.sort(key=lambda row: (row["{other}"], -row["{field}"]))
    return kept[:{small}]
""",
    """def {verb}_{noun}_text({noun}):
    if not {noun}.{field}:
        raise ValueError("the {noun} has no '{field}'")
    return f"<{noun} {other}=\\"{{{noun}.{other}}}\\">\\n"
""",
    """async def {verb}_{noun}(store, key, retries={small}):
    for attempt in range(retries):
        found = await store.get("{noun}/%s" % key, timeout={number})
        if found and found.get("{field}") != "{other}":
            return found
    return None
""",
    """class {title}Index:
    PATTERN = re.compile(r"^{field}-(\\d{{1,{small}}})$")

    def {verb}(self, text):
        match = self.PATTERN.match(text.strip())
        return {{"{other}": int(match[1]) + {number}}} if match else {{}}
""",
)
_RULES = (
    "In {area}, read a {noun}'s {field} before you change it, and keep its {other} as it is.",
    "Tests that {verb} a {noun} belong beside the {area} code, and take under {number} ms.",
    "Never {verb} more than {small} {noun}s in one commit without checking each {field}.",
    "If the {area} service logs a {noun} with no {field}, report it and do not guess its {other}.",
)


def _described(about: str) -> Json:
    return STRING | {"description": about}


_PATH = _described("A path from the root of the repository.")
_LINES = {"type": "integer", "minimum": 1, "description": "A number of lines."}

# The session asks for the first three.
TOOLS = (
    tool("read_file", "Read a file of the repository.", path=_PATH),
    tool("write_file", "Write a whole file.", path=_PATH, content=_described("All of its text.")),
    tool("open_ticket", "Open a ticket in the tracker.", id=_described("Such as LANE-10000.")),
    tool("edit_file", "Replace one text in a file.", path=_PATH, old=STRING, new=STRING),
    tool("list_folder", "List what a folder holds.", path=_PATH),
    tool("find_files", "Find files by a glob.", pattern=_described("Such as src/**/*.py.")),
    tool("search", "Search files by a regular expression.", "path", pattern=STRING, path=_PATH),
    tool("run_command", "Run a shell command.", "folder", command=STRING, folder=_PATH),
    tool("run_tests", "Run the tests in one file or folder.", path=_PATH),
    tool("show_history", "Show a file's latest commits.", "limit", path=_PATH, limit=_LINES),
    tool("commit", "Commit all changes.", message=_described("A short imperative subject.")),
    tool("plan", "Replace the list of steps.", steps={"type": "array", "items": STRING}),
)


@dataclass(frozen=True)
class SourceFile:
    path: str
    ticket: str  # which only its first line names
    text: str


def source_file(number: int, characters: int) -> SourceFile:
    """Returns the same file for the same number, to the nearest whole function."""
    dice = random.Random(f"file {number}")
    area, noun = dice.choice(_AREAS), dice.choice(_NOUNS)
    ticket = f"LANE-{dice.randrange(10_001, 100_000)}"
    header = f'"""Handles {noun}s for {area}. Its ticket is {ticket}."""\n\nimport re\n'
    parts = [header, *_filled(_FUNCTIONS, dice, characters - len(header))]
    return SourceFile(f"src/{area}/{noun}_{number}.py", ticket, "\n\n".join(parts))


def system_prompt(characters: int) -> str:
    role = (
        "You are a coding agent in a Python repository. Do what the user asks with your tools, "
        "in as few calls as you can. The project has these conventions:"
    )
    return "\n- ".join([role, *_filled(_RULES, random.Random("rules"), characters - len(role))])


def _filled(templates: tuple[str, ...], dice: random.Random, characters: int) -> list[str]:
    made, size = [], 0
    for template in islice(cycle(templates), dice.randrange(len(templates)), None):
        if size + len(template) / 2 > characters:
            break
        noun, (field, other) = dice.choice(_NOUNS), dice.sample(_FIELDS, 2)
        words = {"area": dice.choice(_AREAS), "verb": dice.choice(_VERBS), "title": noun.title()}
        numbers = {"number": dice.randrange(20, 900), "small": dice.randrange(2, 9)}
        made.append(template.format(noun=noun, field=field, other=other, **words, **numbers))
        size += len(made[-1]) + 2
    return made
