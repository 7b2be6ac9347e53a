import pytest

from tests.scripted.lane import ScriptedLane


@pytest.fixture
def scripted(_dockerd, site):
    yield ScriptedLane(_dockerd, site)
    if site.process:
        site.kill()  # or it would restore what is cleared away
    _dockerd.clear()
