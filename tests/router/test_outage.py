"""The router while a run has closed the lane: with a spare, and holding without one."""

import asyncio
import re
import time

import pytest

from tests.router.peer import Peer
from tests.support.wire import OK, response

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
async def spare(rig):
    await (await rig.start()).link.command()
    await (peer := Peer()).start()
    url = f"http://127.0.0.1:{peer.port}"
    await rig.link.command(spare={"url": url, "key": "the-spares-key"})
    *_, health = await peer.arrival()
    health.write(OK)
    await rig.reach(spare_answers=True)
    yield peer
    peer.close()


async def test_the_spare_answers_only_while_the_lane_is_closed(rig, spare):
    await rig.get("/before", "authorization: Bearer mine\r\n")
    assert b"Bearer mine" in (await rig.arrival())[0]

    await rig.link.command(closed=True)
    client, _ = await rig.get("/during", "authorization: Bearer mine\r\n")
    head, _, engine = await spare.arrival()
    assert b"Bearer the-spares-key" in head and b"mine" not in head
    await rig.reach(in_flight=1, at_spare=1, on_spare=True)

    await rig.link.command(closed=False, spare={})
    engine.write(OK)
    assert (await response(client))[1] == b"ok"
    await rig.reach(at_spare=0, on_spare=False)
    assert rig.metrics()("holds_total") == [0]


async def test_our_own_probes_still_reach_the_lanes_engine(rig, spare):
    await rig.link.command(closed=True)
    await rig.get("/probe", rig.probe)
    assert b"/probe" in (await rig.arrival())[0]


@pytest.mark.fault("The spare goes away while it answers for the lane")
async def test_requests_wait_for_the_lane_once_the_spare_has_gone(rig, spare):
    await rig.link.command(closed=True)
    spare.close()

    await rig.get("/late")
    await rig.reach(held=1, on_spare=False, refused=0)
    await spare.start()  # something else takes its port
    await rig.link.command(closed=False)

    assert b"/late" in (await rig.arrival())[0]


async def test_a_run_holds_requests_past_the_hold_and_a_degraded_lane_does_not(rig):
    await (await rig.start(hold=0.01)).link.command(closed=True, outage={"holds": True})
    client, _ = await rig.get()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.read(1), 0.3)

    await rig.link.command(outage={})

    assert b" 503 " in (await response(client))[0]


@pytest.mark.parametrize(("left", "least", "most"), [(900, 60, 60), (40, 11, 40), (-5, 1, 30)])
async def test_retry_after_is_the_time_left_up_to_a_minute(rig, left, least, most):
    await (await rig.start(hold=0)).link.command(closed=True, outage={"ends": time.time() + left})
    head, _ = await response((await rig.get())[0])
    assert least <= int(re.search(rb"retry-after: (\d+)", head)[1]) <= most
