"""Reads from a pod's status what became of its engine, and whether the cluster is to blame."""

from datetime import datetime

from gatekeeper.recipes.formats.pod import Json
from gatekeeper.runtimes.base import OOM_KILL, Obstacle
from gates.common.units import clip

_ON_ITS_WAY = (None, "ContainerCreating", "PodInitializing")


class Pod:
    def __init__(self, document: Json, container: str) -> None:
        self.document = document
        self.container = container
        self.name: str = document["metadata"]["name"]
        self.node: str | None = document["spec"].get("nodeName")
        self.created = datetime.fromisoformat(document["metadata"]["creationTimestamp"]).timestamp()
        self.leaving = "deletionTimestamp" in document["metadata"]
        self._status: Json = document.get("status", {})
        statuses = self._status.get("containerStatuses", [])
        self._engine: Json = next((each for each in statuses if each["name"] == container), {})
        self._state: Json = self._engine.get("state", {})

    @property
    def finished(self) -> bool:
        return self._status.get("phase") in ("Succeeded", "Failed")

    @property
    def running(self) -> bool:
        return "running" in self._state and not (self.leaving or self.obstacle)

    @property
    def ready(self) -> bool:
        return bool(self._engine.get("ready"))

    @property
    def image_id(self) -> str:
        return str(self._engine.get("imageID", ""))

    @property
    def previous_end(self) -> Json:
        return dict(self._engine.get("lastState", {}).get("terminated", {}))

    @property
    def end(self) -> Json:
        """Returns how the engine ended by itself, unless it runs again."""
        if self._taken_away or "running" in self._state:
            return {}
        return self._state.get("terminated") or self.previous_end

    @property
    def boot(self) -> float:
        """Returns a time that stays the same from the pod's creation until its engine restarts."""
        moment = self.previous_end.get("finishedAt")
        return datetime.fromisoformat(moment).timestamp() if moment else self.created

    def url(self, port: int) -> str:
        address = self._status.get("podIP", "")
        return address and (
            f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        )

    @property
    def obstacle(self) -> Obstacle | None:
        if self._taken_away:
            return self._fault("was stopped by the cluster", self._taken_away)
        if self._unheard_of:
            return Obstacle(f"the node of the pod {self.name} has stopped reporting", fault=True)
        if self.end or ("running" in self._state and "podIP" in self._status):
            return None
        if unplaced := self._condition("PodScheduled", "False"):
            return self._fault("cannot be scheduled", unplaced)
        for each in (*self._status.get("initContainerStatuses", []), self._engine):
            waiting, ended = (
                each.get("state", {}).get(key, {}) for key in ("waiting", "terminated")
            )
            if waiting.get("reason") not in _ON_ITS_WAY:
                pulling = "Image" in waiting["reason"]
                return self._fault("cannot pull its image" if pulling else "cannot start", waiting)
            if ended.get("exitCode"):
                return self._fault(f"failed in its init container {each['name']}", ended)
        return Obstacle(f"the pod {self.name} has not started yet", fault=False)

    @property
    def _taken_away(self) -> Json | None:
        """Returns why its node turned it down or threw it out, if it did."""
        notice = self._condition("DisruptionTarget", "True") or {}
        if notice.get("reason") == "TerminationByKubelet":
            return notice
        return self._status if "reason" in self._status else None

    @property
    def _unheard_of(self) -> bool:
        """Tells whether its node is lost, which takes Ready from a pod and changes nothing else."""
        unready = self._condition("Ready", "False")
        gated = unready and unready.get("reason") == "ReadinessGatesNotReady"
        return bool(unready and not gated and self._condition("ContainersReady", "True"))

    def _condition(self, kind: str, status: str) -> Json | None:
        conditions: list[Json] = self._status.get("conditions", [])
        return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), None)

    def _fault(self, what: str, source: Json) -> Obstacle:
        said = ": ".join(filter(None, [source.get("reason"), source.get("message")]))
        return Obstacle(f"the pod {self.name} {what} ({clip(said, 400).rstrip('. ')})", fault=True)


def engine_state(pods: list[Pod]) -> Json:
    """Returns the fields of an Instance that tell how these pods' engines are doing."""
    end = next((pod.end for pod in pods if pod.end), {})
    before = max(pods, key=lambda pod: pod.boot).previous_end if pods else {}
    obstacles = sorted(filter(None, (pod.obstacle for pod in pods)), key=lambda it: not it.fault)
    cause = OOM_KILL if _is_oom(before) else f"exit code {before.get('exitCode')}"
    return {
        "running": bool(pods) and all(pod.running for pod in pods),
        "boot": max((pod.boot for pod in pods), default=0),
        "exit_code": end.get("exitCode"),
        "oom": _is_oom(end),
        # A node that reboots leaves the reason "Unknown".
        "restarts": sum(pod.previous_end.get("reason", "Unknown") != "Unknown" for pod in pods),
        "restarted_after": cause if before else None,
        "obstacle": None if end else next(iter(obstacles), None),
    }


def _is_oom(end: Json) -> bool:
    return end.get("reason") == "OOMKilled"
