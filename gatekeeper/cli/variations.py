"""`submit --vary`: a candidate for each combination of values."""

from dataclasses import replace

from gatekeeper.cli.candidates import CandidateOptions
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
    is_named = bool(sources or options.name)
    options = options if is_named else replace(options, name="varied")
    candidates = options.candidates(sources, variables_among(values))
    return [with_flags(each, values, is_named, "--vary") for each in candidates]
