"""One router takes over from another, or is stopped, under traffic."""

import asyncio
import os
import signal
import socket
import subprocess
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from gatekeeper.control.errors import RouterFailure
from gatekeeper.control.lane.router_client import router_command
from tests.router.chats import chunk, post
from tests.support import until
from tests.support.ports import spare_port
from tests.support.site import BASELINE, GATEKEEPER
from tests.support.wire import CHUNKED, OK, response

pytestmark = pytest.mark.timeout(120)
fault = pytest.mark.fault


async def gone(process):
    with suppress(psutil.NoSuchProcess):
        while process.status() != "zombie":
            await asyncio.sleep(0.01)


async def open_stream(rig):
    client, sending = await rig.get("/stream")
    _, _, engine = await rig.arrival()
    engine.write(CHUNKED)
    await client.readexactly(len(CHUNKED))

    async def end():
        engine.write(chunk(b""))
        engine.close()
        assert await client.readexactly(5) == chunk(b"")
        return client, sending

    return end


async def test_a_drain_counts_the_old_routers_streams_and_their_connections_live_on(rig):
    await rig.start()
    ends, olds = [], []
    for _ in range(2):
        ends.append(await open_stream(rig))
        olds.append(await rig.process())
        await rig.link.replace("any")

    assert (await rig.link.state()).in_flight == 2
    for left, end, old in zip((1, 0), ends, olds, strict=True):
        client, sending = await end()
        await rig.reach(in_flight=left)
        await gone(old)
    sending.write(post(path="/again"))
    (await rig.arrival())[2].write(OK)
    assert (await response(client))[1] == b"ok"


async def test_held_requests_stay_held_and_uncounted_until_the_new_router_opens(rig):
    await (await rig.start()).link.command(closed=True)
    whole, _ = await rig.send(post(bytes(2**20)))
    halved, sending = await rig.send(post()[:20])
    await rig.reach(held=1)

    await rig.link.replace("any")
    sending.write(post()[20:])

    await rig.reach(held=2, in_flight=0, closed=True)
    assert rig.engine.connections.empty()
    await rig.link.command(closed=False)
    for _ in range(2):
        head, body, engine = await rig.arrival()
        await body.readexactly(int(head.split()[-1]))
        engine.write(OK)
    assert [(await response(each))[1] for each in (whole, halved)] == [b"ok", b"ok"]


async def test_an_old_router_that_is_killed_is_no_longer_counted(rig):
    await open_stream(await rig.start())
    old = await rig.process()
    await rig.link.replace("any")
    old.kill()
    await rig.reach(in_flight=0)


@fault("A new router cannot start")
async def test_a_new_router_that_cannot_listen_leaves_the_old_one_serving(rig):
    old = await (await rig.start()).process()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        rig.config.router.listen = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(RouterFailure, match="Address already in use"):
            await rig.link.replace("any")
    await rig.converse(post(), OK)
    assert await rig.process() == old


@pytest.mark.parametrize("same_port", [True, False])
async def test_a_new_address_is_taken_up_and_a_stream_on_the_old_one_goes_on(rig, same_port):
    end = await open_stream(await rig.start())
    rig.port = rig.port if same_port else spare_port()
    rig.config.router.listen = f"127.0.0.2:{rig.port}"
    await rig.link.replace("any")
    rig.config.router.listen = f"127.0.0.1:{rig.port}"
    await rig.link.replace("any")
    await end()
    await rig.converse(post(), OK)


async def test_a_second_router_is_refused_unless_the_first_is_stopping(rig):
    end, old = await open_stream(await rig.start()), await rig.process()
    command = router_command("agents", rig.config, rig.folder)
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 2 and "already running" in refused.stderr

    old.terminate()
    await rig.reach(stopping=True)
    meanwhile, _ = await rig.get("/meanwhile")
    await rig.reach(held=1)
    await rig.link.ensure()

    (await rig.arrival())[2].write(OK)
    assert (await response(meanwhile))[1] == b"ok"
    await end()


async def test_a_router_that_stops_for_good_answers_what_it_holds(rig):
    end, old = await open_stream(await rig.start()), await rig.process()
    await rig.link.command(closed=True)
    held, _ = await rig.get()
    await rig.reach(held=1)

    old.send_signal(signal.SIGINT)
    await end()

    head, body = await response(held)
    assert b"retry-after" in head and b"router_stopping" in body
    await gone(old)


@fault("The router is replaced under load")
async def test_busy_clients_notice_nothing(rig, request):
    async def engine(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n"):
                writer.write(OK)

    async def client(keep_alive):
        while not done.is_set():
            reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
            while not done.is_set():
                writer.write(b"GET / HTTP/1.1\r\n\r\n")
                answers[(await response(reader))[1]] += 1
                await asyncio.sleep(0.002)
                if not keep_alive:
                    break
            writer.close()

    done, answers = asyncio.Event(), Counter()
    server = await asyncio.start_server(engine, "127.0.0.1", rig.engine.port)
    await rig.start(engine=False)
    clients = asyncio.gather(*(client(number < 6) for number in range(8)))
    for _ in range(3):
        old = await rig.process()
        await rig.link.replace("any")
        await gone(old)
    done.set()
    await clients
    server.close()
    request.node.user_properties.append(("times", 3))
    assert answers.keys() == {b"ok"}


def test_a_reload_tells_systemd_of_the_new_main_process_and_nobody_else_takes_over(site):
    site.write()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{site.folder.name}-{os.getpid()}")
        systemd.settimeout(60)
        unit = site.env | {"NOTIFY_SOCKET": f"@{site.folder.name}-{os.getpid()}"}
        command = [*GATEKEEPER, "router", "-c", site.file]
        with subprocess.Popen(command, env=unit) as first:
            try:
                assert systemd.recv(99) == b"MAINPID=%d\nREADY=1" % first.pid
                assert "systemctl reload" in site.cli("router", "--replace").stderr
                subprocess.run([*command, "--replace"], env=unit, check=True)
                assert systemd.recv(99) == b"MAINPID=%d\nREADY=1" % site.router_pid()
                assert first.wait(60) == 0
            finally:
                site.cli("stop")


@fault("The router gets SIGTERM")
def test_serve_replaces_a_router_that_is_told_to_stop_or_has_a_new_address(site):
    first = site.start().router_pid()
    os.kill(first, signal.SIGTERM)
    assert site.serving() == BASELINE
    until(lambda: not psutil.pid_exists(first), "the first router to end")

    done = site.cli("router", "--replace")
    assert done.returncode == 0 and str(site.router_pid()) in done.stdout

    site.kill()
    site.lane_url = f"http://127.0.0.1:{spare_port()}"
    site.start(router={"listen": site.lane_url.removeprefix("http://")})
    assert site.serving() == BASELINE and site.lane()["warnings"] == []
