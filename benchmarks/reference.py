"""The minutes that a canary takes the reference lane offline, and where they go.

The lane is the simulated engine, played 25 times faster than a 27B model on two RTX 3090s. Times
are multiplied by 25 again, and the controller's own overhead with them. That engine never varies,
so the extra tries and rounds of an unsteady one come from the dice of `benchmarks.verdicts`.

python -m benchmarks.reference [screen|init]
"""

import asyncio
import sys
import tempfile
from contextlib import redirect_stdout
from datetime import datetime
from io import StringIO
from itertools import pairwise
from pathlib import Path

import httpx

from benchmarks.verdicts import World, canary, policy_named, simulate, work_in
from gatekeeper.records.runs import Event
from gatekeeper.setup.init import policy_text
from gates.common.prose import prose
from gates.gate import ItemGate
from tests.support.site import GOOD, Site, faulty

SPEED_UP = 25
CONTEXT = 262_144
DICE_RUNS = 200
UNSTEADY = "Equal, 95% and 85% right"
SAME_AND_UNSTEADY = "The same model: equal, 95% and 85% right"
ENGINE = {
    "--sim-decode": 72 * SPEED_UP,
    "--sim-prefill": 1000 * SPEED_UP,
    "--sim-boot-seconds": 170 / SPEED_UP,
    "--sim-reasoning-tokens": 200,
    "--max-num-seqs": 2,
    "--max-model-len": CONTEXT,
}


def minutes(seconds: float) -> str:
    return f"{seconds * SPEED_UP / 60:.1f}"


def split(site: Site, run: dict) -> dict[str, float]:
    """Returns the seconds from each phase or gate to the next, while the lane was closed."""
    lines = site.http.get(f"/runs/{run['id']}/events").text.splitlines()
    events = [Event.model_validate_json(line[6:]) for line in lines if line.startswith("data: ")]
    marks: list[tuple[str, datetime]] = []
    for event in events:
        name = event.data.get("phase") or event.data.get("gate")
        if event.type in ("phase", "gate_started") and (marks or name == "draining"):
            marks.append((name, event.at))
    parts: dict[str, float] = {}
    for (name, start), (_, end) in pairwise(marks):
        parts[name] = parts.get(name, 0) + (end - start).total_seconds()
    # The long prompt of `fit` comes after the last gate, with no event of its own.
    samples = site.get(f"/runs/{run['id']}/samples/fit")["candidate"]
    parts["fit"] += (long_prompt := samples[-1]["usage"]["seconds"])
    parts[marks[[name for name, _ in marks].index("restoring") - 1][0]] -= long_prompt
    return parts


def if_unsteady(site: Site, run: dict, policy: str, world: str) -> None:
    """Prices the mean work of that world's canaries at what each gate's work took in this run."""
    counts, parts = simulate(policy, world, range(DICE_RUNS)), split(site, run)
    steady, extra = asyncio.run(canary(policy_named(policy), World({}), seed=0)), {}
    for gate in policy_named(policy).gates:
        if gate.timed:  # even a model that never errs has timing noise on dice
            rounds = site.get(f"/runs/{run['id']}/samples/{gate.label}")["candidate"]
            steady[gate.label] = work_in(gate, rounds)
        if counts[gate.label] and (gate.timed or isinstance(gate, ItemGate)):
            growth = counts[gate.label] / DICE_RUNS / steady[gate.label] - 1
            extra[gate.label] = parts[gate.label] * growth
    print(f"  {world}: about {minutes(run['offline_seconds'] + sum(extra.values()))} min")
    print("  of which extra", {name: minutes(each) for name, each in extra.items()}, flush=True)


def report(site: Site, title: str, candidate: dict, verdict: str = "passed") -> dict:
    (plan,) = site.post("/lanes/agents/plans", {"candidates": [candidate]})["items"]
    started = site.submit(candidate)
    site.http.get(f"/runs/{started['id']}/events", timeout=None)  # ends with the run
    run, outage = site.finish(started), plan["outage"]
    planned = {name: minutes(part[1]) for name, part in outage["parts"].items() if part}
    print(f"{title}: {run['verdict']}, {minutes(run['offline_seconds'])} min offline")
    print(f"  planned {minutes(outage['least'])} to {minutes(outage['most'])}: {planned}")
    print("  took", {name: minutes(seconds) for name, seconds in split(site, run).items()})
    print(f"  {run['reason']}", flush=True)
    if run["verdict"] != verdict:
        gates = [gate for gate in run["gates"] if gate["status"] != "passed"]
        sys.exit(f"These minutes hold only for a run that is {verdict}. Its other gates: {gates}")
    return run


def fill_the_context(site: Site) -> None:
    text = prose(int(CONTEXT * 4 * 0.95), "a long session")
    body = {"model": "agent", "messages": [{"role": "user", "content": text}], "max_tokens": 1}
    url = f"{site.lane_url}/v1/chat/completions"
    httpx.post(url, json=body, timeout=60, trust_env=False).raise_for_status()


def main(site: Site, policy: str) -> None:
    faster = f"import gates.timing.gate as gate; gate.SAMPLE_SECONDS /= {SPEED_UP}"
    site.program = [sys.executable, "-c", f"{faster}; import gatekeeper.__main__"]
    site.settings["runtime"]["command"] += [str(word) for pair in ENGINE.items() for word in pair]
    (site.folder / "init").write_text(policy_text(CONTEXT, speculates=True))
    site.start(policy=policy, drain={"poll": 1 / SPEED_UP})
    report(site, "the lane's first canary", GOOD)
    later = report(site, "a later one", GOOD | {"model": "simulated/later"})
    if_unsteady(site, later, policy, UNSTEADY)
    same = report(site, "the same model", {"name": "a flag", "args": {"set": {"seed": 1}}})
    if_unsteady(site, same, policy, SAME_AND_UNSTEADY)
    report(site, "a plain fault", faulty("duplicate_call"), "rejected")
    fill_the_context(site)
    report(site, "once clients have filled the context", GOOD | {"model": "simulated/last"})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        try:
            main(site, sys.argv[1] if sys.argv[1:] else "screen")
        finally:
            with redirect_stdout(StringIO()):  # the controller's log
                site.close()
