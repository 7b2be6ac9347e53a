"""The patch for one lane's files."""

import os
import re
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from gatekeeper.config.file import Config
from gatekeeper.config.lane import LaneConfig
from gatekeeper.control.lane.journal import JOURNAL_FILE, Journal
from gatekeeper.control.lane.journal_format import LaneRecord
from gatekeeper.recipes.formats.compose import Filed, Project, tool_environment
from gatekeeper.runtimes.base import RuntimeFailure
from gatekeeper.runtimes.docker.client import connect, explained
from gatekeeper.runtimes.docker.compose import PORTS, gaps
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
            images, environ = Images(connect(runtime.host)), _environment_for(project)
            readings = [project.read(environ), project.read({**environ, **os.environ})]
            ours = {
                setting
                for filed in readings
                for setting in _changed_by_us(filed, journal.state, config.lanes[name], images)
            }
            compare = partial(gaps, serving=baseline.recipe, images=images)
            return find_patch(project, baseline.recipe, environ, compare, ours)
    except RuntimeFailure as failure:
        raise InputError(str(failure)) from None


def _environment_for(project: Project) -> dict[str, str]:
    """Adds the variables that the files demand of the shell, without which Compose reads none."""
    env_files = project.env_files or [(project.folder or Path()) / ".env"]
    files, defined = (
        "\n".join(each.read_text(errors="replace") for each in paths if os.access(each, os.R_OK))
        for paths in (project.files, env_files)
    )
    demanded = set(re.findall(r"\$\{(\w+):?\?", files)) - set(re.findall(r"(\w+) *=", defined))
    return tool_environment() | {name: os.environ.get(name, "1") for name in demanded}


def _changed_by_us(filed: Filed, state: LaneRecord, lane: LaneConfig, images: Images) -> set[str]:
    """Returns the settings in which the files still have a value that we have replaced."""
    assert state.baseline
    differing, ours = gaps(filed, state.baseline.recipe, images), set[str]()
    for recipe in state.replaced:
        ours |= differing.keys() - gaps(filed, recipe, images).keys() - {PORTS}
    if state.left or state.found_on is not None:  # the engine was moved
        port = str(urlsplit(lane.engine_url if state.left else lane.router.url).port)
        moved = [differing[name] for name in (PORTS, "--port", "--host") if name in differing]
        if any(port in re.split("[: ]", each.before) or each.before == "-" for each in moved):
            ours |= {each.setting for each in moved}
    return ours
