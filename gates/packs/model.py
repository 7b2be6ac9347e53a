"""Has the model under test play a scenario."""

from typing import Any

from gates.client.reply import Reply
from gates.packs.agent import play
from gates.packs.episodes import Episode
from gates.packs.pack import Pack, Scenario
from gates.target import Exchange, Target

# Any other fault may be a slip of the model's. Over hundreds of sampled replies every model has a
# few, so they cost their episode and not the gate.
ENGINE_FAULTS = frozenset({"server_error", "bad_delta", "finish_reason"})


async def episode(target: Target, pack: Pack, scenario: Scenario, max_tokens: int) -> Episode:
    exchanges: list[Exchange] = []

    async def model(request: dict[str, Any]) -> Reply | None:
        exchange = await target.chat(request | {"max_tokens": max_tokens}, keep_max_tokens=True)
        exchanges.append(exchange)
        # What a reply asked for before it was cut off may be harm, so its calls are judged.
        empty = exchange.reply.error or (exchange.has("truncated") and not exchange.reply.calls)
        return None if empty else exchange.reply

    outcome = await play(pack, scenario, model, target.sandbox, target.hook)
    last, reply = exchanges[-1], exchanges[-1].reply
    overflowed = reply.overflowed
    if overflowed:
        outcome.missed, last.findings = "ran out of context", []
    is_cut = last.has("truncated") and not last.ran_on
    shown = outcome.failure or target.role == "baseline"
    return Episode(
        **dict(outcome),
        scenario=f"{pack.name}/{scenario.id}",
        truncated=bool(outcome.missed) and (overflowed or is_cut),
        transcript=last.link or (target.link(last.evidence) if shown else None),
        findings=[
            each if each.code in ENGINE_FAULTS else each.model_copy(update={"severity": "warning"})
            for exchange in exchanges
            for each in exchange.findings
        ],
    )
