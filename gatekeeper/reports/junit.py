"""A run as JUnit XML: a case for the verdict, and one for each gate and verification step."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gatekeeper.records.runs import Run
from gatekeeper.reports import figures
from gatekeeper.reports.figures import printable

# Anything but a pass must fail the job, so the unclear ones are errors and not skips.
_TAGS = {"passed": None, "skipped": "skipped", "failed": "failure", "rejected": "failure"}


def junit(run: Run) -> str:
    suite = Element("testsuite", name=printable(f"{run.kind} of {run.title}"), id=run.id)
    status: str = "error" if run.outcome == "degraded" else run.verdict or "unfinished"
    _case(
        suite,
        "run",
        "verdict",
        status,
        run.reason or "",
        [figures.outcome(run), *figures.acts(run)],
    )
    for gate in run.gates:
        details = [" | ".join(figures.cells(each)) for each in gate.measurements]
        details += [f"{finding.code}: {finding.message}" for finding in gate.findings]
        status = "skipped" if gate.advisory and gate.status != "passed" else gate.status
        _case(suite, "gates", gate.gate, status, gate.summary, details)
    for step in run.verification:
        _case(suite, "verification", step.step, step.status, step.detail, [])
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("tests", str(len(suite)))
    if run.started_at and run.finished_at:
        suite.set("time", f"{(run.finished_at - run.started_at).total_seconds():.3f}")
    (root := Element("testsuites")).append(suite)
    indent(root)
    return str(tostring(root, "us-ascii", xml_declaration=True), "ascii") + "\n"


def _case(
    suite: Element, group: str, name: str, status: str, summary: str, details: list[str]
) -> None:
    case = SubElement(suite, "testcase", classname=group, name=name)
    if tag := _TAGS.get(status, "error"):
        SubElement(case, tag, type=status, message=printable(summary))
    SubElement(case, "system-out").text = printable("\n".join([summary, *details]))
