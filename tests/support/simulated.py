"""The simulated engine on a real socket, inside the test's own event loop."""

import asyncio
import socket
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace

import uvicorn

from gatekeeper.simulator.__main__ import build, parse
from gatekeeper.simulator.server import create_app
from gates.appeal import hear, hear_all
from gates.client.endpoint import Endpoint
from gates.judging import GateRun, final_result
from gates.policy import Policy
from gates.runner import measure_all, run_gates
from gates.target import Target
from gates.verdict import decide


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self):
        yield


@asynccontextmanager
async def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # In a HurriedLoop, uvicorn would close idle connections sooner than clients expect.
        timeouts = {"timeout_keep_alive": 600, "timeout_graceful_shutdown": 0}
        server = _Server(uvicorn.Config(app, log_level="critical", **timeouts))
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


def engine_app(*flags):
    options = parse(
        [
            "serve",
            "--served-model-name",
            "agent",
            "--sim-decode",
            "20000",
            "--sim-prefill",
            "1e7",
            *flags,
        ]
    )
    return create_app(build(options), options.api_key)


@asynccontextmanager
async def simulated(*flags):
    async with serving(engine_app(*flags)) as url, Endpoint(url) as endpoint:
        context = (await endpoint.models())[0].context
        yield Target(endpoint, "agent", context, timeout=30, is_bare=True)


async def judged(gate, candidate=(), baseline=(), gpus=None, baseline_gpus=None, **policy):
    """One gate's result for a candidate and a baseline, each given by its flags."""
    policy = Policy(gates=[gate], **policy)
    runs = [GateRun(each) for each in policy.gates]
    asked = runs[min(1, len(runs) - 1)]  # after `fit`
    for companion in runs[2:]:  # if a busy machine failed it, there would be no appeal
        companion.gate.advisory = True
    async with AsyncExitStack() as stack:
        theirs = None
        if baseline is not None:
            theirs = await stack.enter_async_context(simulated(*baseline))
            theirs = replace(theirs, may_strain=True, gpus=baseline_gpus or theirs.gpus)
            for run in runs:
                run.baseline = await measure_all(run.gate, theirs)
        ours = await stack.enter_async_context(simulated(*candidate))
        await try_out(policy, runs, replace(ours, gpus=gpus or ours.gpus), theirs)
    return asked.result


async def try_out(policy, runs, candidate, baseline):
    """Runs the gates on the candidate, and asks the baseline again where a canary would."""
    await run_gates(policy, runs, replace(candidate, role="trial"), lambda run: None)
    # What was reported along the way must be what the samples alone come to.
    assert decide(policy, runs).results[: len(runs)] == [run.result for run in runs]

    async def ask_again(run):
        run.baseline += await hear(policy, run, replace(baseline, boot_id=1))
        run.result = final_result(policy, run)

    await hear_all(policy, runs, ask_again)
