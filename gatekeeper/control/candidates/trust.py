"""Keeps a submitted policy from gaining the controller's host."""

from gatekeeper.control.lane.lane import Lane
from gates.common.errors import InputError
from gates.policy import Policy, load_policy


def require_trusted(lane: Lane, policy: Policy) -> None:
    """Refuses a gate that acts on the host, unless a file in the config asks for just the same."""
    if not (asked := [gate for gate in policy.gates if gate.host_access]):
        return
    config = lane.config
    names = [config.policy, *config.allow_policies, *(s.policy for s in config.schedules.values())]
    allowed = [
        (gate.gate, gate.host_access)
        for name in filter(None, names)
        for gate in load_policy(name, lane.home).gates
    ]
    for gate in asked:
        if (gate.gate, gate.host_access) not in allowed:
            raise InputError(
                f"policy: {gate.label} acts on the controller's host, so its "
                f"{', '.join(gate.host_access)} must be as in the lane's own policy, or in a file "
                "that `allow_policies` lists in the lane's config."
            )
