"""Which port a trial gets, and when its failure is the port's."""

import socket

import pytest

from gatekeeper.runtimes.base import RuntimeFailure
from gatekeeper.runtimes.docker.ports import trial_port
from gates.engine.vllm.profile import Vllm
from tests.support.ports import spare_port

TAKEN = "OSError: [Errno 98] Address already in use"


def test_a_trial_gets_neither_a_busy_port_nor_the_stopped_baselines():
    busy, baselines, free = (spare_port() for _ in range(3))
    with socket.create_server(("127.0.0.1", busy)):
        assert trial_port(baselines, [busy, baselines, free]) == free
        with pytest.raises(RuntimeFailure, match="No port"):
            trial_port(baselines, [busy, baselines])


@pytest.mark.parametrize(
    ("log", "is_excused"),
    [
        (f"(APIServer pid=12345) {TAKEN}", True),
        (f"{TAKEN} (while attempting to bind on address ('', 8000))", True),
        (f"{TAKEN} (while attempting to bind on address ('', 5600))", False),
        ("zmq.error.ZMQError: Address already in use (addr='ipc:///tmp/kv')", False),
        (f"{TAKEN}\nValueError: no such architecture", False),
        (f"WARNING 12-29 10:00:00 {TAKEN}", False),
    ],
)
def test_only_a_death_on_the_engines_own_port_is_excused(log, is_excused):
    assert Vllm().found_port_taken(log, "8000") == is_excused
