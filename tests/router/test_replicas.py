"""A lane that stays open on the replicas that a job names."""

import asyncio

import pytest

from tests.support.ports import spare_port

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"


class Replica:
    """Answers the router's own question, and keeps each client's request waiting."""

    def __init__(self):
        self.port, self.waiting = spare_port(), asyncio.Queue()
        self.url = f"http://127.0.0.1:{self.port}"

    async def start(self):
        self.server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)
        return self

    async def _serve(self, reader, writer):
        if b"/v1/models" in await reader.readuntil(b"\r\n\r\n"):
            writer.write(OK)
            writer.close()
        else:
            self.waiting.put_nowait(writer)


@pytest.fixture
async def replicas(rig):
    await rig.start()
    started = [await Replica().start() for _ in range(2)]
    yield started
    for each in started:
        each.server.close()


async def offer(rig, *replicas):
    await rig.link.command(replicas=(urls := [each.url for each in replicas]))
    await rig.reach(replicas=urls)


async def test_a_replica_drains_while_the_others_take_its_clients(rig, replicas):
    first, second = replicas
    await rig.get()
    *_, through_service = await rig.arrival()
    await offer(rig, first, second)
    await rig.reach(at_other_replicas=1)  # it may be at either
    through_service.write(OK)
    for _ in replicas:
        await rig.get()
    at_first, _ = [await each.waiting.get() for each in replicas]
    await rig.reach(in_flight=2, at_other_replicas=0)

    await offer(rig, second)
    await rig.get()
    await second.waiting.get()

    await rig.reach(in_flight=3, at_other_replicas=1)
    at_first.write(OK)
    await rig.reach(in_flight=2, at_other_replicas=0)
    assert rig.metrics()("holds_total") == [0]


async def test_a_lost_one_is_not_tried_again_since_a_trial_may_take_its_address(rig, replicas):
    first, second = replicas
    await offer(rig, first, second)
    first.server.close()
    await rig.get()
    await second.waiting.get()
    await first.start()
    await rig.link.command()

    await rig.get()
    await second.waiting.get()
    second.server.close()
    await rig.get()

    await rig.arrival()  # at the lane's own address
    await rig.reach(replicas=[])
    assert first.waiting.empty()


async def test_they_outlast_the_router(rig, replicas):
    await offer(rig, replicas[0])
    await rig.link.replace("any")
    assert (await rig.link.state()).replicas == [replicas[0].url]
    await rig.kill()
    await rig.link.ensure()
    await rig.reach(replicas=[replicas[0].url])
