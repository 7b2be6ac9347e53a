from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from gatekeeper.checker.judge import FAULTS as LIVE_FAULTS
from gatekeeper.records.health import Flagged
from gatekeeper.records.runs import EngineSummary, Run
from gatekeeper.reports.comparison import compare
from gatekeeper.reports.health import findings
from gatekeeper.reports.junit import junit
from gatekeeper.reports.markdown import markdown
from gatekeeper.reports.terminal import run_report, runs_table
from gates.results import Finding, GateResult

HOSTILE = "\x1b[2J[red]<script>a|b\n# c ![x](y) `d` ]]>"


def run(verdict="rejected", outcome="restored", status="failed"):
    finding = Finding(code="wrong_text", message=HOSTILE)
    gate = GateResult(gate="exact_text", status=status, summary=HOSTILE, findings=[finding])
    said = {"candidate": EngineSummary(name="<b>*x*"), "reason": HOSTILE, "gates": [gate]}
    return Run(lane="a", kind="canary", actor="x", verdict=verdict, outcome=outcome, **said)


def test_model_text_stays_text_in_markdown():
    html = MarkdownIt().enable("table").render(markdown(one := run(), compare([one], {}, "")))
    assert html.count("&lt;script&gt;a|b # c ![x](y) `d`") == 3 and html.count("<h1>") == 1
    assert not [tag for tag in ("<script", "<img", "<b>", "<em>", "\x1b") if tag in html]


def test_a_phase_is_not_listed_as_a_verdict():
    with (console := Console(width=200)).capture() as shown:
        console.print(runs_table([Run(lane="a", kind="check", actor="x", phase="baseline")]))
    assert "check   running" in shown.get()


def test_model_text_cannot_move_a_terminals_cursor():
    with (console := Console(width=200, color_system=None)).capture() as shown:
        console.print(run_report(run()))
    assert "\x1b" not in shown.get() and r"\x1b[2J[red]" in shown.get()


@pytest.mark.parametrize(
    ("ending", "failures", "errors"),
    [
        (("passed", "restored", "passed"), "0", "0"),
        (("rejected", "restored", "failed"), "2", "0"),
        (("aborted", "restored", "skipped"), "0", "1"),
        (("passed", "degraded", "passed"), "0", "1"),
    ],
)
def test_junit_is_green_only_for_a_pass_on_a_sound_lane(ending, failures, errors):
    suite = ElementTree.fromstring(junit(run(*ending))).find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == (
        "2",
        failures,
        errors,
    )


def test_a_terminal_gets_the_failed_gates_findings_first_and_a_command_in_one_piece():
    shown = run()
    doubt = Finding(code="wrong_value", message="perhaps")
    shown.gates.insert(0, GateResult(gate="a", status="inconclusive", summary="", findings=[doubt]))
    shown.reason = f"{'word ' * 12}gatekeeper retry 0123456789ab"
    with (console := Console(width=80, color_system=None)).capture() as printed:
        console.print(run_report(shown), crop=False)
    assert printed.get().index("wrong_text") < printed.get().index("wrong_value")
    assert shown.reason in printed.get()


def test_a_live_fault_that_was_not_captured_is_explained():
    place = {"id": "1", "at": 0, "client": "pi", "path": "/v1/messages", "turn": 1}
    reply = Flagged(**place, findings=[{"code": "degenerate", "message": ""}])
    assert findings(reply) == "degenerate: it looped, or had broken characters"
    for code in LIVE_FAULTS - {"hazard"}:  # a hazard always has a message of its own
        assert findings(Flagged(**place, findings=[{"code": code, "message": ""}])) != code
