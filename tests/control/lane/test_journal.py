import pytest

from gatekeeper.control.lane.journal import Journal
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.recipes.recipe import Recipe


def served(name):
    return EngineRecord(id=name, name=name, recipe=Recipe(command=["vllm", "serve", name]))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "lane").mkdir()
    return tmp_path / "lane" / "journal.json"


@pytest.fixture
def armed(path):
    journal = Journal(path)
    journal.adopt(served("old"))
    journal.begin("run")
    journal.arm()
    return journal


def test_a_commit_ends_the_need_to_restore_but_a_crash_brings_it_back(armed, path):
    assert armed.needs_restore
    armed.commit_promotion(served("new"), watch_for=60)
    assert not armed.needs_restore

    restarted = Journal(path)

    assert restarted.needs_restore and restarted.intent.promoted
    assert (restarted.baseline.name, restarted.watched.run) == ("new", "run")


def test_the_next_run_does_not_inherit_the_last_ones_proof(armed):
    armed.commit_promotion(served("new"), watch_for=None)
    armed.end(degraded=None)
    armed.begin("next")
    armed.arm()
    assert armed.needs_restore


def test_a_commit_that_cannot_be_saved_changes_nothing(armed, path):
    before = armed.state.model_copy(deep=True)
    path.parent.rename(path.parent.with_name("gone"))

    with pytest.raises(OSError):
        armed.commit_promotion(served("new"), watch_for=60)

    assert armed.state == before and armed.needs_restore


def test_the_way_back_goes_on_in_memory_and_is_saved_later(armed, path):
    away = path.parent.rename(path.parent.with_name("gone"))
    armed.end(degraded=None)
    assert armed.unsaved and armed.state.intent is None

    away.rename(path.parent)
    armed.save_again()

    assert not armed.unsaved and Journal(path).state.intent is None
