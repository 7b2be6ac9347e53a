"""Ends `pytest -m fault` with the figures that docs/evidence.md sums up."""

from collections import defaultdict

import pytest


@pytest.fixture(autouse=True)
def _name_the_fault(request):
    if marker := request.node.get_closest_marker("fault"):
        request.node.user_properties.append(("fault", marker.args[0]))


def pytest_terminal_summary(terminalreporter, config):
    if config.option.markexpr != "fault":
        return
    rows = defaultdict(list)
    for outcome in ("passed", "failed", "error"):
        for report in terminalreporter.stats.get(outcome, []):
            facts = {"times": 1, "detail": "", **dict(report.user_properties)}
            rows[facts.get("fault")].append(facts | {"failed": outcome != "passed"})
    terminalreporter.write_line("\n| Fault | Times | Failed tests | |\n|---|--:|--:|---|")
    for fault, tests in rows.items():
        times, failed = (sum(test[key] for test in tests) for key in ("times", "failed"))
        terminalreporter.write_line(f"| {fault} | {times} | {failed} | {tests[0]['detail']} |")
