"""`submit --vary`: a candidate for each combination of values."""

from gatekeeper.cli.candidates import CandidateOptions, understood
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.variations import combinations, variables_among, with_flags
from gates.common.errors import InputError


def varied(
    options: CandidateOptions, sources: list[str] | None, vary: list[str]
) -> list[Candidate]:
    found = combinations(vary, "--vary")
    if "-" in (sources or []):
        raise InputError("--vary reads a candidate once for each value. Save it in a file first.")
    return [candidate for values in found for candidate in _with_values(options, sources, values)]


def _with_values(
    options: CandidateOptions, sources: list[str] | None, values: dict[str, str]
) -> list[Candidate]:
    candidates = options.candidates(sources, variables_among(values))
    for each in filter(lambda each: each.recipe and not each.name, candidates):
        each.name = understood(each).args.model or ""
    return [with_flags(each, values, "--vary") for each in candidates]
