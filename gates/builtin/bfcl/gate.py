"""Cases of the Berkeley Function Calling Leaderboard, through the lane's own tool parser."""

from collections.abc import AsyncGenerator
from functools import partial
from statistics import fmean
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from gates.builtin.bfcl.cases import Case, Category, read_category
from gates.builtin.bfcl.scoring import mistake
from gates.common.documents import named_file
from gates.common.units import Tokens
from gates.evaluations.asking import THINKING_ROOM, AtOnce, Limit, ask, in_turn
from gates.evaluations.gate import (
    CaseSample,
    ScoredEvaluation,
    by_case,
    combined,
    coverage,
    left_out,
    percent,
    too_few_answers,
)
from gates.results import Finding, Judgement
from gates.target import Target

MAX_FROZEN_BYTES = 2**20  # the policy that holds them is sent, stored and rewritten whole


class Answered(CaseSample):
    right: bool = False


class Bfcl(ScoredEvaluation[Answered]):
    sample = Answered
    tests_only_the_model = True

    gate: Literal["bfcl"] = "bfcl"
    limit: Limit = Field(50, description="Cases from each file.")
    skip: list[str] = Field([], description="Cases to leave out, by id.")
    files: list[Category] = Field(min_length=1)  # after the two that its validator needs
    stream: bool = False
    max_tokens: Tokens = THINKING_ROOM
    concurrency: AtOnce = 4

    @field_validator("files", mode="before", json_schema_input_type=list[Category | str] | str)
    @classmethod
    def _read(cls, files: Any, info: ValidationInfo) -> Any:
        def read(name: str) -> Category:
            with named_file(name, info) as path:
                return read_category(path, info.data.get("limit", 1), info.data.get("skip", ()))

        listed = files if isinstance(files, list) else [files]
        return [read(each) if isinstance(each, str) else each for each in listed]

    @field_validator("files")
    @classmethod
    def _fit_in_a_policy(cls, files: list[Category]) -> list[Category]:
        ids: set[str] = set()
        for case in (case for file in files for case in file.cases):
            if case.id in ids:
                raise ValueError(f"the case {case.id} is there twice. List each file once.")
            ids.add(case.id)
        if (size := sum(len(file.model_dump_json()) for file in files)) > MAX_FROZEN_BYTES:
            raise ValueError(
                f"{len(ids):,} cases take {size / 2**20:.1f} MiB, and a policy holds "
                f"{MAX_FROZEN_BYTES // 2**20} MiB of them. Lower `limit`."
            )
        return files

    def measure(self, target: Target) -> AsyncGenerator[Answered, None]:
        cases = (case for file in self.files for case in file.cases)
        return in_turn(cases, partial(self._answer, target), target, self.concurrency)

    async def _answer(self, target: Target, case: Case) -> Answered:
        body = {"messages": case.question[0], "max_tokens": self.max_tokens, "stream": self.stream}
        if case.function:  # vLLM refuses an empty list
            body["tools"] = [function.tool for function in case.function]
        exchange = await ask(target, body, sample := Answered(case=case.id))
        if exchange.reply.error or sample.unscored:
            return sample
        if message := mistake(case, exchange.reply.calls):
            wrong = Finding(code="wrong_answer", severity="warning", message=message, probe=case.id)
            target.flag(exchange, wrong)
            sample.findings.append(exchange.findings[-1])
        sample.right = not message
        return sample

    def unusable(self, baseline: list[Answered]) -> str | None:
        # An engine whose parser never yields a call gets every irrelevance case right.
        calling = {c.id for file in self.files for c in file.cases if c.wants != "no call"}
        able = not calling or any(each.right and each.case in calling for each in baseline)
        return too_few_answers(baseline) or (None if able else "it gets no call right")

    def judge(
        self, candidate: list[Answered], baseline: list[Answered] | None, final: bool
    ) -> Judgement | None:
        if not final:
            return None
        excused = left_out(baseline)
        ours, theirs = (
            by_case((a.case, a.right) for a in side if not (a.unscored or a.case in excused))
            for side in (candidate, baseline or [])
        )
        if not ours:
            return coverage(candidate, baseline).model_copy(update={"status": "inconclusive"})
        judgement = combined([self.weigh("accuracy", ours, theirs), coverage(candidate, baseline)])
        if len(self.files) == 1:
            return judgement
        for file in self.files:
            if ids := [case.id for case in file.cases if case.id in ours]:
                before = fmean(theirs[each] for each in ids) if theirs else None
                judgement.measurements.append(
                    percent(file.name, fmean(map(ours.__getitem__, ids)), before)
                )
        return judgement
