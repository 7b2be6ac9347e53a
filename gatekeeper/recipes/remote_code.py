"""Keeps the trust that a baseline has in one repository's code from passing to another."""

from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.engine_args import EngineArgs
from gatekeeper.recipes.flags import setting_of

TRUST = "--trust-remote-code"
HOW_TO_TRUST = f"If you have read that code, add --args={TRUST}."

_REVISIONS = ("--revision", "--code-revision", "--tokenizer-revision")
_REPOSITORIES = ("--tokenizer", "--hf-config-path", "--speculative-config.model")


def settles_trust(candidate: Candidate) -> bool:
    return TRUST in map(setting_of, candidate.args.set)


def untrusted_repository(
    candidate: Candidate, args: EngineArgs, baseline: EngineArgs
) -> str | None:
    """Names a source of code that is new, unless the candidate itself settles whether to run it."""
    if settles_trust(candidate):
        return None
    return min(repositories(args) - repositories(baseline), default=None)


def repositories(args: EngineArgs) -> set[str]:
    named = [name for flag in _REPOSITORIES for name in args.get(flag) or [] if "/" in name]
    # Anyone can add a revision to a repository, by opening a pull request on the hub.
    named += [f"{args.model}@{name}" for flag in _REVISIONS for name in args.get(flag) or []]
    return set(filter(None, [args.model, *named]))
