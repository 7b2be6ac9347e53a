import pytest

from gatekeeper.cli.servers import Server


@pytest.mark.parametrize(("other", "key"), [("box:8001/v1", "secret"), ("http://far:8000", None)])
def test_a_key_is_shared_only_on_its_own_host(other, key):
    assert Server("http://box:8000", None, "secret").key_for(other) == key
