"""Turns `orders/`, where 0.1.0 and 0.2.0 kept a file for each unfinished run, into jobs."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from gatekeeper.common.disk import write_durably
from gatekeeper.control.jobs.files import JobFiles, Submission, read
from gatekeeper.control.jobs.order import Order
from gatekeeper.control.run.recorder import Progress
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.records.runs import Run
from gates.policy import Policy


class _OldOrder(Order, Progress):
    runs: list[Run] = []
    candidate: Candidate | None = None
    policy: Policy | None = None


def migrate_orders(folder: Path, files: JobFiles) -> None:
    """It can be cut short and repeated, since a job that is there is not written again."""
    jobs: dict[str, list[_OldOrder]] = defaultdict(list)
    paths = list(folder.glob("orders/*.json"))
    for old in filter(None, (read(path, _OldOrder) for path in paths)):
        tuning = old.run.tuning
        jobs[tuning.runs[0] if tuning and tuning.together else old.run.id].append(old)
    for name, olds in jobs.items():
        if not files.path("jobs", name).exists():
            _write_job(files, name, sorted(olds, key=lambda old: old.run.created_at))
    for path in paths:
        path.unlink()
    with suppress(OSError):
        (folder / "orders").rmdir()


def _write_job(files: JobFiles, name: str, olds: list[_OldOrder]) -> None:
    first = olds[0]
    if first.policy and first.run.policy:
        path = files.path("policies", first.run.policy.sha256)
        write_durably(path, first.policy.model_dump_json())
    for old in olds:
        progress = Progress(run=old.run, offline_before=old.offline_before)
        write_durably(files.path("progress", old.run.id), progress.model_dump_json())
    order = Order(**{key: getattr(first, key) for key in Order.model_fields})
    order.runs = [old.run for old in olds]
    order.candidates = {old.run.id: old.candidate for old in olds if old.candidate}
    write_durably(files.path("jobs", name), Submission(orders=[order]).model_dump_json())
