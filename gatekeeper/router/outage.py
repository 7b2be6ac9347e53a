"""What the controller tells the router about a run that has closed the lane."""

import math
import time
from dataclasses import dataclass, field

from gatekeeper.router.http.engine import Pool
from gatekeeper.router.http.responses import RETRY_AFTER_SECONDS

MAX_RETRY_AFTER = 60  # the official SDKs ignore a longer one, or give up on it


@dataclass(frozen=True)
class Outage:
    holds: bool = False  # requests wait to its end, whatever `hold` is
    ends: float = 0  # when that is expected, as a Unix time

    @property
    def retry_after(self) -> int:
        left = self.ends - time.time()
        return min(math.ceil(left), MAX_RETRY_AFTER) if left > 0 else RETRY_AFTER_SECONDS


@dataclass
class Spare:
    """A verified engine that answers in the lane's stead."""

    url: str
    key: str | None = None  # sent in place of the clients' own, where the lane has none
    answers: bool = field(default=False, compare=False)
    lost_at: float | None = field(default=None, compare=False)  # when it first ceased to

    def __post_init__(self) -> None:
        self.pool = Pool(self.url, self.key)
