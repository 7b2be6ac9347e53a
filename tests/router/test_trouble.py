"""Clients that stall, leave or crowd in, and an engine that drops requests."""

import resource
import socket
import subprocess

import pytest

from gatekeeper.control.lane.router_client import router_command
from gatekeeper.router.http.exchange import MAX_KEPT_BYTES
from tests.router.chats import chunk, post
from tests.support import until
from tests.support.wire import CHUNKED, OK, response

pytestmark = pytest.mark.timeout(90)
fault = pytest.mark.fault


async def status_of(client):
    return int((await response(client))[0].split()[1])


async def next_post(rig):
    """The next request that is not the router's own look at the engine, which is answered."""
    while (arrival := await rig.arrival())[0].startswith(b"GET /v1/models"):
        arrival[2].write(OK)
    return arrival


@fault("The engine drops a request unanswered")
async def test_a_dropped_request_gets_a_502_and_disturbs_nobody_else(rig):
    client, _ = await (await rig.start()).send(post(path="/poison"))
    (await rig.arrival())[2].close()

    assert await status_of(client) == 502
    other, _ = await rig.send(post(path="/other"))
    head, _, engine = await next_post(rig)
    engine.write(OK)
    assert head.startswith(b"POST /other") and await status_of(other) == 200
    assert rig.metrics()("holds_total") == [0]


@pytest.mark.parametrize(("second_time", "status"), [(OK, 200), (b"", 502)], ids=["works", "drops"])
async def test_a_request_that_meets_a_stale_connection_is_sent_once_more(rig, second_time, status):
    client, sending = await (await rig.start()).get()
    _, kept_alive, engine = await rig.arrival()
    engine.write(OK)
    await response(client)
    sending.write(post(path="/mine"))
    await kept_alive.readuntil(b"/mine")
    engine.close()

    head, _, engine = await rig.arrival()
    engine.write(second_time)
    engine.close()

    assert head.startswith(b"POST /mine") and await status_of(client) == status
    await rig.reach(in_flight=0, held=0)


async def test_behind_a_proxy_that_accepts_for_a_dead_engine_later_requests_wait(rig):
    client, _ = await (await rig.start()).send(post())
    for _ in range(2):  # the request, and then the router's look at the engine
        (await rig.arrival())[2].close()
    assert await status_of(client) == 502
    await rig.arrival()  # it looks again, so it has taken the engine for gone

    await rig.send(post())

    await rig.reach(held=1, in_flight=0)


@fault("A client stalls in its request")
@pytest.mark.parametrize(
    "sent",
    [
        post()[:-10],
        b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n",
        b"POST / HT",
    ],
    ids=["body", "chunks", "head"],
)
async def test_a_stalled_upload_is_ended(rig, sent):
    client, _ = await (await rig.start(idle_timeout=0.3)).send(sent)
    assert await status_of(client) == 408 and await client.read() == b""
    await rig.reach(in_flight=0)


@fault("A client stops reading its reply")
async def test_an_unread_reply_is_ended(rig):
    await (await rig.start(idle_timeout=0.3)).get()
    _, from_router, engine = await rig.arrival()
    engine.write(CHUNKED + chunk(bytes(64 * 2**20)))
    await rig.reach(in_flight=0)
    with pytest.raises(ConnectionError):
        await from_router.read()


async def test_waiting_for_the_engine_or_the_lane_is_no_stall(rig):
    await rig.start(idle_timeout=0.2)
    served, _ = await rig.send(post())
    _, _, engine = await rig.arrival()
    await rig.link.command(closed=True)
    await rig.send(post(bytes(2**20)))
    stalled, _ = await rig.send(post()[:-10])

    assert await status_of(stalled) == 408  # so the limit has passed for the other two

    await rig.reach(held=1, in_flight=1)
    engine.write(OK)
    assert await status_of(served) == 200


async def test_both_sides_have_tcp_keepalive(rig):
    await (await rig.start()).get()
    await rig.arrival()
    ports = {f"{port:04X}" for port in (rig.port, rig.engine.port)}

    def timed():  # 02 is the keepalive's timer
        with open("/proc/net/tcp") as table:  # noqa: PTH123
            rows = [line.split() for line in table]
        return {end[-4:] for row in rows if row[5][:2] == "02" for end in row[1:3]} >= ports

    until(timed, timeout=10)


@fault("A client leaves while its large request is held")
async def test_a_client_that_leaves_with_a_large_body_is_not_held(rig):
    await (await rig.start()).link.command(closed=True)
    _, sending = await rig.send(post(bytes(12 * 2**20)))
    await rig.reach(held=1)
    sending.close()
    await rig.reach(held=0)


@fault("More is sent to a closed lane than the router can hold")
async def test_held_requests_stay_within_the_budget_and_the_rest_are_told_to_retry(rig):
    await (await rig.start()).link.command(closed=True)
    router, request, fit = await rig.process(), post(bytes(2**22)), MAX_KEPT_BYTES // 2**22 - 1
    before = router.memory_info().rss
    for _ in range(fit):
        await (await rig.send(request))[1].drain()
    await rig.reach(held=fit)

    for header in ("", "connection: close\r\n") * 10:
        client, sending = await rig.send(post(bytes(2**23), header))
        await sending.drain()
        assert b"retry-after" in (await response(client))[0]

    assert router.memory_info().rss - before < 1.2 * MAX_KEPT_BYTES
    await rig.link.command(closed=False)
    await rig.reach(held=0, in_flight=fit)


@fault("Idle connections use up the router's open files")
async def test_idle_connections_make_way_for_requests(rig):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    await (await rig.start()).kill()
    command = router_command("agents", rig.config, rig.folder)
    with subprocess.Popen(command, preexec_fn=few_files):
        rig.config.router.autostart = False
        await rig.link.ensure()
        served, _ = await rig.get("/first")
        _, _, first = await rig.arrival()
        idle = [socket.create_connection(("127.0.0.1", rig.port)) for _ in range(400)]
        try:
            late, _ = await rig.get("/late")
            (await rig.arrival())[2].write(OK)
            first.write(OK)
            assert [await status_of(each) for each in (served, late)] == [200, 200]
        finally:
            for each in idle:
                each.close()
            await rig.kill()
