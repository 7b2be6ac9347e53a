import asyncio
import json
import resource
import time

import httpx
import pytest

from gatekeeper.router.admission import FIRST_RELEASE
from tests.router.chats import whole
from tests.support.wire import OK, response

pytestmark = pytest.mark.timeout(60)


async def test_held_requests_are_released_in_order_without_those_who_left(rig):
    await (await rig.start()).link.command(closed=True)
    clients = []
    for number in range(5):
        clients.append(await rig.get(f"/{number}"))
        await rig.reach(held=number + 1)
    clients[2][1].close()
    await rig.reach(held=4, in_flight=0)

    await rig.link.command(closed=False)

    assert [(await rig.arrival())[0].split()[1] for _ in range(4)] == [b"/0", b"/1", b"/3", b"/4"]


async def test_release_is_paced_and_refuses_nobody_whose_hold_ends_meanwhile(rig):
    await (await rig.start()).link.command(closed=True)
    for _ in range(FIRST_RELEASE + 1):
        await rig.get()
    await rig.reach(held=FIRST_RELEASE + 1)
    opened = time.monotonic()
    rig.config.router.hold = 0

    await rig.link.command(closed=False)
    await rig.get()

    await rig.reach(in_flight=FIRST_RELEASE + 2, refused=0)
    assert time.monotonic() - opened > 0.9


async def test_2000_are_held_while_clients_come_and_go(rig):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    await (await rig.start(hold=600)).link.command(closed=True)
    clients = {number: await rig.get(f"/{number}") for number in range(2000)}
    await rig.reach(held=2000)
    for number in range(0, 2000, 2):
        clients.pop(number)[1].close()
        clients[2000 + number] = await rig.get(f"/{2000 + number}")
    await rig.reach(held=2000)

    await rig.link.command(closed=False)

    for _ in clients:
        head, _, engine = await rig.arrival()
        engine.write(whole(head.split()[1]))
        engine.close()
    answers = await asyncio.gather(*(response(reader) for reader, _ in clients.values()))
    assert [body for _, body in answers] == [b"/%d" % number for number in clients]
    await rig.reach(held=0, in_flight=0, refused=0, answered=2000)


async def test_after_the_hold_comes_a_503_in_openais_shape(rig):
    await (await rig.start(hold=0.05)).link.command(closed=True)
    head, body = await response((await rig.get())[0])
    assert head.startswith(b"HTTP/1.1 503") and b"retry-after: 10" in head
    assert json.loads(body)["error"].keys() == {"message", "type", "param", "code"}


async def test_requests_wait_for_an_unreachable_engine(rig):
    client, _ = await (await rig.start(engine=False)).get("/mine")
    await rig.reach(held=1, in_flight=0)
    await rig.engine.start()
    while not (arrival := await rig.arrival())[0].startswith(b"GET /mine"):
        arrival[2].write(OK)
    arrival[2].write(OK)
    assert (await response(client))[1] == b"ok"


async def test_only_the_controllers_probes_pass_a_closed_router(rig):
    await (await rig.start()).link.command(closed=True)
    ((name, token),) = rig.link.probe_headers.items()
    await rig.get("/guess", f"{name}: guess\r\n")
    await rig.reach(held=1)
    await rig.get("/probe", f"{name}: {token}\r\n")
    head, _, _ = await rig.arrival()
    assert head.startswith(b"GET /probe") and token.encode() not in head
    assert (await response((await rig.get("/_gatekeeper/health"))[0]))[1] == b'{"open": false}'


async def test_a_restarted_router_stays_closed_and_a_pause_outlasts_a_run(rig):
    await (await rig.start()).link.command(closed=True, paused=True)
    await rig.kill()
    assert (await rig.link.ensure()).closed
    await rig.link.command(closed=False)
    await rig.get()
    await rig.reach(held=1, paused=True, closed=False)


async def test_stale_and_unsigned_commands_are_refused(rig):
    await (await rig.start()).link.command(closed=True)
    url = f"http://{(rig.folder / 'control-address').read_text()}/"
    signed = {"Authorization": f"Bearer {(rig.folder / 'token').read_text().strip()}"}
    async with httpx.AsyncClient(trust_env=False) as http:
        stale = await http.put(url, json={"number": 1, "closed": False}, headers=signed)
        unsigned = await http.put(url, json={"number": 9, "closed": False})
    assert (stale.status_code, unsigned.status_code) == (409, 401)
    assert stale.headers["connection"] == unsigned.headers["connection"] == "close"
    assert (await rig.link.state()).closed
