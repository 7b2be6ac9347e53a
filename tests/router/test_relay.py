import asyncio
from contextlib import suppress

import psutil
import pytest

from gatekeeper.router.http.engine import MAX_IDLE_SECONDS
from tests.router.chats import chunk
from tests.support.wire import CHUNKED, OK, response

pytestmark = pytest.mark.timeout(60)


async def test_any_path_is_forwarded_and_each_chunk_passed_on_at_once(rig):
    client, _ = await (await rig.start()).get("/any/path?x=%20", "authorization: Bearer k\r\n")
    head, _, engine = await rig.arrival()
    assert head == b"GET /any/path?x=%20 HTTP/1.1\r\nhost: a\r\nauthorization: Bearer k\r\n\r\n"
    for piece in (CHUNKED, b"1\r\na\r\n", b"1\r\nb\r\n"):
        engine.write(piece)
        assert await client.readexactly(len(piece)) == piece
    await rig.reach(in_flight=1)
    engine.write(b"0\r\n\r\n")
    await rig.reach(in_flight=0)


async def test_the_engine_learns_that_its_client_has_left(rig):
    _, client = await (await rig.start()).get()
    _, engine, _ = await rig.arrival()
    client.close()
    assert await engine.read() == b""
    await rig.reach(in_flight=0)


async def test_an_engine_that_dies_mid_stream_cuts_the_client_off(rig):
    client, _ = await (await rig.start()).get()
    _, _, engine = await rig.arrival()
    engine.write(CHUNKED + b"1\r\na\r\n")
    engine.close()
    assert await client.read() == CHUNKED + b"1\r\na\r\n"


async def test_pipelined_requests_are_answered_in_order_on_one_connection(rig):
    client, _ = await (await rig.start()).send(b"GET /1 HTTP/1.1\r\n\r\nGET /2 HTTP/1.1\r\n\r\n")
    head, requests, engine = await rig.arrival()
    engine.write(OK)
    assert head.startswith(b"GET /1") and (await requests.readuntil(b"\r\n\r\n")).startswith(
        b"GET /2"
    )
    engine.write(OK.replace(b"ok", b"no"))
    assert [(await response(client))[1] for _ in range(2)] == [b"ok", b"no"]


async def test_a_chunked_upload_that_expects_100_continue(rig):
    head = b"POST / HTTP/1.1\r\nexpect: 100-continue\r\ntransfer-encoding: chunked\r\n\r\n"
    client, upload = await (await rig.start()).send(head)
    assert await client.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    upload.write(b"2\r\nhi\r\n0\r\n\r\n")
    _, body, _ = await rig.arrival()
    assert await body.readuntil(b"0\r\n\r\n") == b"2\r\nhi\r\n0\r\n\r\n"


async def test_a_50_mb_upload_arrives_whole(rig):
    body = bytes(range(250)) * 200_000
    await (await rig.start()).send(b"POST / HTTP/1.1\r\ncontent-length: 50000000\r\n\r\n" + body)
    _, received, _ = await rig.arrival()
    assert await received.readexactly(len(body)) == body


async def pushed_back(writer, most=256 * 2**20):
    """Writes until the other end stops taking it, and says how much that was."""
    sent = 0
    with suppress(TimeoutError):
        while sent < most:
            writer.write(piece := chunk(bytes(2**20)))
            sent += len(piece)
            await asyncio.wait_for(writer.drain(), 0.3)
    assert sent < most
    return sent


@pytest.mark.parametrize("slow", ["client", "engine"])
async def test_a_slow_reader_holds_the_writer_back_and_memory_stays_flat(rig, slow):
    client, upload = await (await rig.start()).send(
        b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"
    )
    _, received, engine = await rig.arrival()
    engine.write(CHUNKED)
    await client.readexactly(len(CHUNKED))
    router = psutil.Process((await rig.link.state()).pid)
    before = router.memory_info().rss
    writer, reader = (engine, client) if slow == "client" else (upload, received)

    sent = await pushed_back(writer)

    assert router.memory_info().rss - before < 8 * 2**20
    writer.write(b"3\r\nend\r\n")
    tail = await reader.readexactly(sent)
    while not tail.endswith(b"end\r\n"):
        tail = tail[-8:] + await reader.read(2**20)


async def test_a_connection_is_not_reused_near_the_engines_keep_alive_limit(rig):
    client, sending = await (await rig.start()).get()
    _, first, engine = await rig.arrival()
    engine.write(OK)
    await response(client)
    await asyncio.sleep(MAX_IDLE_SECONDS + 0.1)
    sending.write(b"GET /later HTTP/1.1\r\n\r\n")
    assert (await rig.arrival())[0].startswith(b"GET /later") and await first.read() == b""
    assert MAX_IDLE_SECONDS < 5


async def test_an_offer_of_http_2_is_declined_and_its_body_kept(rig):
    offer = b"connection: upgrade\r\nupgrade: h2c\r\ncontent-length: 2\r\n\r\nhi"
    await (await rig.start()).send(b"POST / HTTP/1.1\r\n" + offer)
    head, body, _ = await rig.arrival()
    assert b"upgrade" not in head and await body.readexactly(2) == b"hi"


async def test_head_and_http_1_0(rig):
    client, _ = await (await rig.start()).send(b"HEAD / HTTP/1.1\r\n\r\n")
    (await rig.arrival())[2].write(OK[:-2])
    assert await client.readuntil(b"\r\n\r\n") == OK[:-2]
    await rig.reach(in_flight=0)
    client, _ = await rig.send(b"GET / HTTP/1.0\r\n\r\n")
    (await rig.arrival())[2].write(CHUNKED + b"2\r\nhi\r\n0\r\n\r\n")
    assert await client.read() == b"HTTP/1.0 200 \r\n\r\nhi"


async def test_a_websocket_is_tunnelled(rig):
    client, sending = await (await rig.start()).get(
        "/", "connection: upgrade\r\nupgrade: websocket\r\n"
    )
    _, received, engine = await rig.arrival()
    engine.write(b"HTTP/1.1 101 OK\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n\x81\x00")
    assert (await client.readuntil(b"\x81\x00")).startswith(b"HTTP/1.1 101")
    sending.write(b"\x88\x00")
    assert await received.readexactly(2) == b"\x88\x00"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (b"content-length: 3\r\ntransfer-encoding: chunked\r\n", b"400"),
        (b"content-length: 3\r\ncontent-length: 4\r\n", b"400"),
        (b"x: " + b"y" * 70_000 + b"\r\n", b"431"),
        (b"transfer-encoding: chunked, gzip\r\n", b"400"),
        (b"content-length : 3\r\n", b"400"),
        (b"x: y\r\n content-length: 3\r\n", b"400"),
        (b"x: y\ncontent-length: 3\r\n", b"400"),
    ],
    ids=["two framings", "two lengths", "huge", "no framing", "space", "folded", "bare LF"],
)
async def test_a_doubtful_request_never_reaches_the_engine(rig, headers, status):
    client, _ = await (await rig.start()).send(b"POST / HTTP/1.1\r\n" + headers + b"\r\n")
    assert (await response(client))[0].split()[1] == status
    with pytest.raises(asyncio.QueueEmpty):
        rig.engine.connections.get_nowait()
