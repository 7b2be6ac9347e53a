"""Which common clients would give up on a closed lane, as benchmarks/patience.py measured it."""

from typing import NamedTuple

from gatekeeper.config.lane import RouterConfig
from gatekeeper.records.runs import Outage
from gatekeeper.router.outage import MAX_RETRY_AFTER
from gates.common.units import duration


class Client(NamedTuple):
    name: str
    tries: int
    timeout: float  # of one try, in seconds


CLIENTS = [
    Client("Qwen Code", 4, 120),
    Client("the openai and anthropic libraries for Node", 3, 300),
    Client("the openai and anthropic libraries for Python", 3, 600),
    Client("opencode", 6, 300),
]


def impatient_clients(router: RouterConfig, outage: Outage) -> str | None:
    """Warns of the clients that would not outlast an outage so long, at their defaults."""
    if router.fallback:
        return None
    is_known = None not in outage.parts.values()
    seconds = outage.most if is_known else outage.allowed
    leaving = sorted((_patience(each, router), each.name) for each in CLIENTS)
    named = [f"{name} after {duration(wait)}" for wait, name in leaving if wait < seconds]
    if not named:
        return None
    fix = "Raise their timeouts, or give the lane a spare or a fallback"
    if router.hold != "run":
        fix = "Set `hold: run` for the router"
    length = f"{'about' if is_known else 'up to'} {duration(round(seconds))}"
    return f"An outage of {length} would outlast some clients: {'; '.join(named)}. {fix}."


def _patience(client: Client, router: RouterConfig) -> float:
    if router.hold == "run" or router.hold >= client.timeout:
        return client.tries * client.timeout
    return client.tries * router.hold + (client.tries - 1) * MAX_RETRY_AFTER
