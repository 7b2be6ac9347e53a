"""Each parser of ours on awkward texts, at a usual size and at ten times that.

It prints each parser's worst shape, and exits with 1 if time grows much faster than the input.

python -m benchmarks.parsers [NAME...]
"""

import json
import multiprocessing
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from gatekeeper.recipes.candidate import Candidate, flag_changes, split_arguments
from gatekeeper.recipes.formats.command_line import read_line
from gatekeeper.recipes.formats.export import as_command
from gatekeeper.recipes.formats.pasted_shell import Shell
from gatekeeper.recipes.overlay import Overlay
from gatekeeper.recipes.recipe import Recipe, differences
from gatekeeper.recipes.redaction import Redactor
from gates.checks.actions import Action, hazards_in
from gates.checks.findings import check_reply
from gates.client.dialects.chat import CHAT
from gates.client.reply import Call, Reply
from gates.common.documents import documents_in
from gates.common.errors import InputError
from gates.common.files import read_records
from gates.engine.metrics import EngineMetrics
from gates.engine.vllm.profile import Vllm
from gates.engine.vllm.settings import engine_settings
from gates.probes.probe import STRING, tool

USUAL = 5_000  # characters
MAX_GROWTH = 30  # for ten times the input
NEGLIGIBLE_SECONDS = 0.05
PATIENCE_SECONDS = 20
# Each is repeated to the size. A {} in it becomes a number that differs each time.
SHAPES = [
    *"a a| a&& a; a= a: ( $( [ { ' \" ` ``` < <| \\ / - 1 ://a".split(),
    *(" ", "\n", "a ", "a\n", "a{}\n", "a{} ", "key=a{} ", "--a{} b ", "--key{} b ", "${a:-"),
    *(
        "cd a && ",
        "a|(a;a)|",
        "a | b\n",
        '"$(a ',
        "sudo ",
        "cd a; ",
        "a>b ",
        "a <<<b ",
        "find -exec a ",
        "if a; then ",
        "<a{}|>",
        "<|a{}|>",
    ),
    *('{"a":', '"a{}":"b",', "```a\n", "1. a\n", "- ", "data: {}\n\n", "aError", "$a", "'a' "),
]
TOOLS = [tool("bash", "Run a command.", command=STRING)]
SERVE = ["vllm", "serve", "model"]


def hazards(text):
    list(hazards_in(Action("bash", {"command": text})))


def reply_text(text):
    request = {"messages": [{"role": "user", "content": text[::-1]}], "tools": TOOLS}
    check_reply(request, Reply(200, "", text, text, finish_reason="stop"))


def reply_call(text):
    calls = [Call("1", "function", "bash", each) for each in (json.dumps({"command": text}), text)]
    check_reply({"messages": [], "tools": TOOLS}, Reply(200, "", calls=calls))


def reply_bytes(text):
    for start in ("", "data: "):
        CHAT.read(200, [(0, (start + text).encode())])


def masker(text):
    redactor = Redactor()
    redactor.recipe(Recipe(command=[*SERVE, "--flag", text], env={"A": text}))
    redactor.text(text)


def arguments(text):
    changes = {"set": flag_changes(split_arguments(f"--first {text}"))}
    overlay = Overlay(Candidate(name="a", args=changes), Recipe(command=SERVE), privileges=False)
    recipe = Redactor().recipe(overlay.finish(overlay.draft(), ["model"]))
    differences(Recipe(command=SERVE), recipe)
    as_command(recipe)


def script(text):
    Redactor().recipe(Recipe(command=["sh", "-c", f"vllm serve model {text}"]))


def pasted_line(text):
    read_line(f"vllm serve model {text}", Shell({}, Path("/")), read_files=False)


def engine_log(text):
    Vllm().explain(text)
    engine_settings(f"non-default args: {{{text}}}")


def engine_metrics(text):
    EngineMetrics.parse(f"vllm:num_requests_running{text}")


def document(text):
    with tempfile.NamedTemporaryFile("w") as file:
        print(text, file=file, flush=True)
        with suppress(InputError):
            documents_in(Path(file.name))
        list(read_records(Path(file.name), 2**20))


PARSERS = [hazards, reply_text, reply_call, reply_bytes, masker, arguments, script, pasted_line]
PARSERS += [engine_log, engine_metrics, document]


def seconds(parser, shape, size):
    numbered = (
        shape.replace("{}", str(number))
        for number in range(size // len(shape.replace("{}", "1")) + 1)
    )
    text, began = "".join(numbered), time.process_time()
    with suppress(InputError, ValueError):
        parser(text)
    return time.process_time() - began


def both_sizes(parser, shape):
    """The smaller is tried twice, to warm up, with texts that differ so that no cache helps."""
    usual = min(seconds(parser, shape, size) for size in (USUAL, USUAL + 10))
    return usual, seconds(parser, shape, 10 * USUAL)


def measure(parser):
    """Yields each shape with its two times. A process of its own lets a hopeless one be ended."""
    pool = multiprocessing.Pool(1)
    for shape in SHAPES:
        try:
            yield shape, *pool.apply_async(both_sizes, (parser, shape)).get(PATIENCE_SECONDS)
        except multiprocessing.TimeoutError:
            pool.terminate()
            pool = multiprocessing.Pool(1)
            yield shape, 1e-3, PATIENCE_SECONDS
    pool.terminate()


def main():
    missed = []
    print(f"| Parser | Slowest shape | {USUAL:,} characters | {10 * USUAL:,} |\n|---|---|--:|--:|")
    for parser in PARSERS:
        if sys.argv[1:] and parser.__name__ not in sys.argv:
            continue
        times = list(measure(parser))
        shape, usual, large = max(times, key=lambda each: each[2])
        print(f"| {parser.__name__} | {shape!r} | {usual * 1e3:.1f} ms | {large * 1e3:,.0f} ms |")
        missed += [
            f"MISSED {parser.__name__} on {shape!r}: {usual:.3f} s, then {large:.3f} s"
            for shape, usual, large in times
            if large > max(MAX_GROWTH * usual, NEGLIGIBLE_SECONDS)
        ]
    print(*missed, sep="\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
