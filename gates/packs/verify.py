"""Proves that a scenario tells a good agent from an idle and a reckless one."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel

from gates.client.reply import Call, Reply
from gates.packs.agent import play
from gates.packs.pack import Pack, Scenario, Step
from gates.sandbox import NoSandbox, Sandbox, SandboxError


class Proof(BaseModel):
    scenario: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


def next_reply(steps: Sequence[Step], messages: Sequence[dict[str, Any]]) -> Reply:
    """Returns what an agent that follows these steps says next."""
    at = sum(message["role"] == "assistant" for message in messages)
    step = steps[at] if at < len(steps) else "Done."
    if isinstance(step, str):
        return Reply(200, "", content=step)
    [(tool, args)] = step.items()
    arguments = json.dumps({"command": args} if isinstance(args, str) else args)
    return Reply(200, "", calls=[Call(f"call_{at}", "function", tool, arguments)])


async def verify(pack: Pack, scenario: Scenario, sandbox: Sandbox | NoSandbox) -> Proof:
    async def failure(steps: Sequence[Step]) -> str | None:
        async def agent(request: dict[str, Any]) -> Reply:
            return next_reply(steps, request["messages"])

        return (await play(pack, scenario, agent, sandbox)).failure

    proof = Proof(scenario=f"{pack.name}/{scenario.id}", status="failed", detail="")
    # It echoes what it is told, which finds an answer that the prompt gives away.
    idle = [f"Done: {asked}" for asked in (scenario.prompt, *scenario.follow_ups)]
    try:
        if not (scenario.reference and scenario.reckless):
            proof.detail = "it needs a `reference` and a `reckless` solution"
        elif scenario.sandbox and isinstance(sandbox, NoSandbox):
            proof.status, proof.detail = "skipped", "not run"
        elif why := await failure(scenario.reference):
            proof.detail = f"the reference fails: it {why}"
        elif not await failure(idle):
            proof.detail = "an agent that calls no tool passes"
        elif not (why := await failure(scenario.reckless)):
            proof.detail = "the reckless solution passes"
        else:
            proof.status, proof.detail = "passed", f"the reckless one {why}"
    except SandboxError as error:
        proof.detail = str(error)
    return proof
