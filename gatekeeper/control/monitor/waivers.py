"""The faults that a lane is known to live with."""

from contextlib import suppress

from gatekeeper.control.lane.lane import Lane
from gates.common.errors import InputError
from gates.policy import load_policy


def waived_faults(lane: Lane) -> set[str]:
    """Reads the lane's policy, which may be large."""
    waived = {
        *lane.journal.baseline.inherited,
        *(lane.config.watch.waive if lane.config.watch else ()),
    }
    if any(hook.used_by_clients for hook in lane.config.hooks.values()):
        waived.add("hazard")  # the router sees a call before the clients' guard does
    with suppress(InputError):
        policy = load_policy(lane.config.policy, lane.home)
        waived |= {*policy.waive, *(code for gate in policy.gates for code in gate.waive)}
    return waived
