"""What the controller tells the router about a run that has closed the lane."""

import math
import time
from dataclasses import dataclass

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
