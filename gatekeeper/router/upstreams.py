"""Where the router can send a request. Each upstream has a role."""

from collections import Counter
from typing import Literal

from gatekeeper.router.fallback.upstream import FallbackUpstream
from gatekeeper.router.http.engine import Pool

Role = Literal["lane", "spare", "successor"]


class Upstream:
    """A server that gets requests as they are."""

    def __init__(self, role: Role, url: str, key: str | None = None) -> None:
        self.role = role
        self.pool = Pool(url, key)  # the key replaces the clients' own
        self.answers = role != "spare"  # a spare is asked first
        self.lost_at: float | None = None  # when it first ceased to answer
        self.is_being_checked = False

    def is_same_server(self, other: "Upstream") -> bool:
        ours, theirs = self.pool, other.pool
        return (ours.url, ours.authorization) == (theirs.url, theirs.authorization)


class Upstreams:
    def __init__(self, engine_url: str, fallback: FallbackUpstream) -> None:
        self.lane = Upstream("lane", engine_url)
        self.spare: Upstream | None = None  # a verified engine, for while the lane is closed
        self.fallback = fallback  # another server, for while neither answers
        self.successor: Upstream | None = None  # the router that has replaced this one
        self.in_flight: Counter[Role] = Counter()  # clients' requests

    @property
    def at_engines(self) -> int:
        """Counts the requests that a drain must wait for. The successor counts its own."""
        return self.in_flight["lane"] + self.in_flight["spare"]
