"""The simulated engine on a real socket, inside the test's own event loop."""

import asyncio
import socket
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace

import uvicorn

from gatekeeper.simulator.__main__ import build, parse
from gatekeeper.simulator.server import create_app
from gates.client.endpoint import Endpoint
from gates.judging import GateRun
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
        server = _Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=0))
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
        yield Target(endpoint, "agent", (await endpoint.models())[0].context, timeout=30)


async def judged(gate, candidate=(), baseline=(), gpus=None, baseline_gpus=None, **policy):
    """One gate's result for a candidate and a baseline, each given by its flags."""
    policy = Policy(gates=[gate], **policy)
    runs = [GateRun(each) for each in policy.gates]
    if baseline is not None:
        async with simulated(*baseline) as target:
            target = replace(target, may_strain=True, gpus=baseline_gpus or target.gpus)
            for run in runs:
                run.baseline = await measure_all(run.gate, target)
    async with simulated(*candidate) as target:
        target = replace(target, role="trial", gpus=gpus or target.gpus)
        await run_gates(policy, runs, target, lambda run: None)
    # What was reported along the way must be what the samples alone come to.
    assert decide(policy, runs).results[: len(runs)] == [run.result for run in runs]
    return runs[-1].result
