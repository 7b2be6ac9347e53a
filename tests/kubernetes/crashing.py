"""A controller that kills itself after its Nth write to the cluster; N is in the file `fuse`."""

import asyncio
import sys
from dataclasses import replace
from pathlib import Path

from gatekeeper import app
from gatekeeper.config.file import load_config
from gatekeeper.runtimes.kubernetes.api import MANAGER, Api
from gatekeeper.runtimes.kubernetes.runtime import KubernetesRuntime
from tests.support.crashing import Fuse


class FusedApi(Api):
    async def send(self, method, kind, *arguments, **query):
        reply = await super().send(method, kind, *arguments, **query)
        # A write that only gives fields back to their managers changes no pod.
        is_handed_back = method == "PUT" and MANAGER.encode() + b'","operation' not in reply
        is_a_fingerprint = "vllm-job-" in str([arguments, query])
        if method != "GET" and "dryRun" not in query and not (is_handed_back or is_a_fingerprint):
            self.fuse.point(f"{method} {kind}")
        return reply


def fused_lane(config, name, *parts):
    lane = app.build_lane(config, name, *parts)
    settings = lane.config
    api = FusedApi(settings.runtime, config.folder)
    api.fuse = Fuse(config.folder)
    runtime = KubernetesRuntime(
        api, settings.runtime, settings.engine_url, settings.startup_timeout, lane.folder
    )
    return replace(lane, runtime=runtime)


if __name__ == "__main__":
    asyncio.run(app.serve(load_config(Path(sys.argv[-1])), fused_lane))
