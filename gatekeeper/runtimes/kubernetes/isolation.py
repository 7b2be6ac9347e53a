"""Keeps a trial from escaping the NetworkPolicies that confine the engine."""

from gatekeeper.recipes.formats.pod import Json
from gatekeeper.runtimes.base import RuntimeFailure
from gatekeeper.runtimes.kubernetes.trial import RUN


def require_isolation(policies: list[Json], engine: dict[str, str], trial: dict[str, str]) -> None:
    """Raises if a direction is open to the trial's labels that is confined for the engine's."""
    for direction in ("Ingress", "Egress"):
        confining = _selecting(policies, direction, engine)
        if confining and not _selecting(policies, direction, trial):
            raise RuntimeFailure(
                f"The NetworkPolicy {confining[0]} confines the engine's {direction.lower()}, and "
                "would not confine a trial's, which lacks the labels that a Service or the "
                f"Deployment selects. Copy it, with a podSelector for the label {RUN} (Exists)."
            )


def _selecting(policies: list[Json], direction: str, labels: dict[str, str]) -> list[str]:
    return [
        each["metadata"]["name"]
        for each in policies
        if direction in each["spec"]["policyTypes"]
        and _matches(each["spec"].get("podSelector", {}), labels)
    ]


def _matches(selector: Json, labels: dict[str, str]) -> bool:
    def holds(term: Json) -> bool:
        key, operator = term["key"], term["operator"]
        is_there = labels.get(key) in term["values"] if operator.endswith("In") else key in labels
        return is_there == (operator in ("In", "Exists"))

    equal: dict[str, str] = selector.get("matchLabels", {})
    return equal.items() <= labels.items() and all(map(holds, selector.get("matchExpressions", [])))
