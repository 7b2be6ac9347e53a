import asyncio

import httpx

from gatekeeper import app
from gatekeeper.config.file import load_config
from tests.support.site import GOOD, ONLY_FIT


def test_a_process_lanes_engine_takes_the_routers_port(site):
    site.start().promote(GOOD | {"policy": ONLY_FIT})
    site.kill()

    done = site.cli("leave")

    assert done.returncode == 0 and f"--port {site.router_port}" in done.stdout, done.stderr
    assert site.serving() == "simulated/new"
    assert httpx.get(f"{site.lane_url}/_gatekeeper/health", trust_env=False).status_code == 404
    assert asyncio.run(app.shut_down(load_config(site.file))) == {"agents": ["engine"]}
