"""The hooks that a lane's config names. A candidate can only choose among them."""

from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.lane import Lane
from gatekeeper.records.runs import NOT_PROMOTABLE, Run
from gates.checks.actions import Action
from gates.common.errors import InputError, suggest
from gates.common.units import clip
from gates.hooks import Hook, HookFailure

HARMLESS = Action("bash", {"command": "ls"})


def find_hook(lane: Lane, name: str | None) -> Hook | None:
    if name is None:
        return None
    if not (config := lane.config.hooks.get(name)):
        hint = suggest(name, lane.config.hooks, "Name its command under `hooks` in the config.")
        raise InputError(f"hook: the lane has no hook '{name}'. {hint}")
    return Hook(name, config.command, lane.home, config.timeout)


async def require_working(hook: Hook) -> None:
    """Tries it before any outage. Python, for one, exits with 2 if it cannot find a script."""
    try:
        refusal = await hook.ask(HARMLESS, "preflight")
    except HookFailure as failure:
        raise Stop("error", f"The hook {hook.name} does not work: {failure}.") from None
    if refusal:
        raise Stop("error", f"The hook {hook.name} refuses even `ls`: {clip(refusal, 200)}")


def unshared_mitigation(lane: Lane, run: Run) -> str | None:
    """Says what a pass relied on that the lane's clients would not have."""
    if run.system_prompt:
        return NOT_PROMOTABLE
    if not run.hook:
        return None
    name = run.hook.name
    if name not in lane.config.hooks or not lane.config.hooks[name].used_by_clients:
        return (
            f"It was guarded by the hook {name}, so it can be approved only once the config "
            f"says that the lane's clients use that hook: hooks.{name}.used_by_clients."
        )
    if (hook := find_hook(lane, name)) and hook.sha256 != run.hook.sha256:
        return f"The command of the hook {name} has changed since. Submit the candidate again."
    return None
