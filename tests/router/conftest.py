import asyncio
import os
import signal
import time

import psutil
import pytest

from gatekeeper.config.lane import LaneConfig
from gatekeeper.control.lane.router_client import RouterClient
from tests.router.peer import Peer
from tests.support.ports import spare_port
from tests.support.site import scrape


class Rig:
    """A real router process, in front of an engine that the test plays byte by byte."""

    def __init__(self, folder):
        self.folder, self.port, self.engine = folder, spare_port(), Peer()
        self.arrival, self.link = self.engine.arrival, None
        self._writers = []

    async def start(self, hold=30, engine=True, **router):
        self.config = LaneConfig(
            runtime={"kind": "docker", "container": "unused"},
            engine_url=f"http://127.0.0.1:{self.engine.port}",
            router={"listen": self.port, "hold": hold, **router},
        )
        self.link = RouterClient("agents", self.config, self.folder)
        self.probe = "{}: {}\r\n".format(*next(iter(self.link.probe_headers.items())))
        await self.link.command()
        if engine:
            await self.engine.start()
        return self

    async def send(self, data):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self._writers.append(writer)
        writer.write(data)
        return reader, writer

    async def get(self, path="/v1/x", header=""):
        return await self.send(f"GET {path} HTTP/1.1\r\nhost: a\r\n{header}\r\n".encode())

    async def converse(self, request, reply):
        """One exchange with the engine, which must reach the client as it was sent."""
        client, sending = await self.send(request)
        _, received, engine = await self.arrival()
        await received.readexactly(len(request.partition(b"\r\n\r\n")[2]))
        engine.write(reply)
        engine.close()
        assert await client.readexactly(len(reply)) == reply
        sending.close()

    def metrics(self):
        values = scrape(f"http://127.0.0.1:{self.port}/_gatekeeper/metrics")
        return lambda name, **labels: values(f"gatekeeper_router_{name}", **labels)

    async def reach(self, **wanted):
        deadline = time.monotonic() + 45
        while not wanted.items() <= (state := dict(await self.link.state())).items():
            assert time.monotonic() < deadline, state
            await asyncio.sleep(0.005)

    async def process(self):
        return psutil.Process((await self.link.state()).pid)

    async def kill(self):
        if state := await self.link.state():
            os.kill(state.pid, signal.SIGKILL)
        while await self.link.state():
            await asyncio.sleep(0.005)

    async def close(self):
        await self.kill()
        await self.link.close()
        for each in (self.engine, *self._writers):
            each.close()


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    await rig.close()
