"""Where the router can send a request. Each upstream has a role."""

from collections import Counter
from operator import attrgetter
from typing import Literal

from gatekeeper.router.fallback.upstream import FallbackUpstream
from gatekeeper.router.http.engine import Pool

Role = Literal["lane", "replica", "spare", "successor"]


class Upstream:
    """A server that gets requests as they are."""

    def __init__(self, role: Role, url: str, key: str | None = None) -> None:
        self.role = role
        self.pool = Pool(url, key)  # the key replaces the clients' own
        self.is_offered = role in ("replica", "spare")  # by a job, for a while
        self.answers = not self.is_offered  # one that is offered is asked first
        self.lost_at: float | None = None  # when it first ceased to answer
        self.is_being_checked = False
        self.in_flight = 0  # clients' requests

    def is_same_server(self, other: "Upstream") -> bool:
        ours, theirs = self.pool, other.pool
        return (ours.url, ours.authorization) == (theirs.url, theirs.authorization)


class Upstreams:
    def __init__(self, engine_url: str, fallback: FallbackUpstream) -> None:
        self.lane = Upstream("lane", engine_url)
        # By URL. While a job changes the lane's replicas, only these get its clients' requests.
        self.replicas: dict[str, Upstream] = {}
        self.spare: Upstream | None = None  # a verified engine, for while the lane is closed
        self.fallback = fallback  # another server, for while neither answers
        self.successor: Upstream | None = None  # the router that has replaced this one
        self.in_flight: Counter[Role] = Counter()  # clients' requests

    @property
    def of_open_lane(self) -> Upstream:
        """Returns the least busy replica that answers, or else the lane's own address."""
        if not self.replicas:
            return self.lane
        answering = (each for each in self.replicas.values() if each.answers)
        return min(answering, key=attrgetter("in_flight"), default=self.lane)

    @property
    def offered(self) -> list[Upstream]:
        return [*self.replicas.values(), *filter(None, [self.spare])]

    @property
    def at_lane(self) -> int:
        return self.in_flight["lane"] + self.in_flight["replica"]

    @property
    def at_other_replicas(self) -> int:
        """Counts the requests that may be at a replica that is not offered."""
        return self.at_lane - sum(each.in_flight for each in self.replicas.values())

    @property
    def at_engines(self) -> int:
        """Counts the requests that a drain must wait for. The successor counts its own."""
        return self.at_lane + self.in_flight["spare"]
