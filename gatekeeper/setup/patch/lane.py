"""The patch for one lane's files."""

from functools import partial

from gatekeeper.config.file import Config
from gatekeeper.control.lane.journal import JOURNAL_FILE, Journal
from gatekeeper.recipes.formats.compose import Project, tool_environment
from gatekeeper.runtimes.base import RuntimeFailure
from gatekeeper.runtimes.docker.client import connect, explained
from gatekeeper.runtimes.docker.compose import gaps
from gatekeeper.runtimes.docker.images import Images
from gatekeeper.setup.patch.search import Patch, find_patch
from gates.common.errors import InputError


def patch_for_lane(config: Config, name: str) -> Patch | None:
    """Returns None unless Compose started the lane. It goes by the journal, which has no masks."""
    runtime, journal = config.lanes[name].runtime, Journal(config.lane_folder(name) / JOURNAL_FILE)
    if not (baseline := journal.state.baseline):
        raise InputError(f"The lane {name} has not been served yet. Run `gatekeeper serve`.")
    if runtime.kind != "docker" or not (project := Project.of(baseline.recipe)):
        return None
    try:
        with explained(runtime.host):
            compare = partial(gaps, serving=baseline.recipe, images=Images(connect(runtime.host)))
            return find_patch(project, baseline.recipe, tool_environment(), compare)
    except RuntimeFailure as failure:
        raise InputError(str(failure)) from None
