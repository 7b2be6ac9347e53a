"""Looks at the processes in an engine's container."""

from contextlib import suppress

import docker
from docker.errors import APIError

from gatekeeper.recipes.launchers import is_engine
from gatekeeper.runtimes.base import Instance


def started_by_exec(api: docker.APIClient, engine: Instance) -> bool:
    """Tells whether it has engines, and none descends from its first process."""
    with suppress(APIError):  # it has stopped, or the host has no `ps`
        rows = api.top(engine.id, ps_args="-e -o pid,ppid,args")["Processes"] or []
        engines = {pid for pid, _, command in rows if is_engine(command.split())}
        own = {str(engine.pid)}
        while children := {pid for pid, parent, _ in rows if parent in own} - own:
            own |= children
        return bool(engine.pid and engines) and not engines & own
    return False
