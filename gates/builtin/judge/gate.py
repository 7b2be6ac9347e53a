"""Another model compares the two sides' answers, in both orders."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationInfo, field_validator

from gates.builtin.judge.referee import Choice, Referee
from gates.client.endpoint import Endpoint
from gates.common.documents import named_file, validate
from gates.common.files import read_records
from gates.common.units import Share, Tokens, count
from gates.evaluations.asking import THINKING_ROOM, AtOnce, Limit, ask, chosen, in_turn
from gates.evaluations.gate import (
    CaseSample,
    Evaluation,
    by_case,
    combined,
    coverage,
    left_out,
    percent,
    too_few_answers,
)
from gates.evaluations.secrets import Variable, from_environment
from gates.gate import CannotMeasure, MustNotRun
from gates.results import Judgement
from gates.settings import Ceiling
from gates.stats.scores import Scores
from gates.target import Target, user

MAX_FILE_BYTES = 16 * 2**20
MAX_FROZEN_BYTES = 256 * 1024
MAX_BY_POSITION = 0.8  # a judge that mostly picks a place would call any two models equal

Prompt = Annotated[str, Field(min_length=1)]


class _Line(BaseModel):
    prompt: Prompt


class Compared(CaseSample):
    identifiers = CaseSample.identifiers | {"answer", "choices"}

    answer: str = ""
    choices: tuple[Choice, Choice] | None = None  # with this answer as A, and then as B

    @property
    def points(self) -> float:
        """Returns this answer's share of the two comparisons, from 0 to 1."""
        first, second = self.choices or ("TIE", "TIE")
        worth = {"A": 1, "TIE": 0.5, "B": 0}
        return (worth[first] + 1 - worth[second]) / 2


class Judge(Evaluation[Compared]):
    sample = Compared

    gate: Literal["judge"] = "judge"
    advisory: bool = True
    url: str
    model: str
    key_env: Variable | None = Field(None, description="The variable that holds the judge's key.")
    settings: dict[str, Any] = Field({"temperature": 0}, description="For the judge's requests.")
    criteria: str = "Prefer the answer that is more correct, and then the one that is more useful."
    limit: Limit = 50
    prompts: list[Prompt] = Field(min_length=1)  # after `limit`, which its validator needs
    max_tokens: Tokens = THINKING_ROOM
    concurrency: AtOnce = 4
    max_drop: Ceiling[Share] = Field(
        0.1, description="Losses less wins, as a share of the prompts."
    )

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.username or parts.password or parts.query:
            raise ValueError("a policy is stored and shown, so it holds no key. Use `key_env`.")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError(f"'{url}' is not a server's URL. Write it like http://judge:8000/v1.")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("prompts", mode="before", json_schema_input_type=list[str] | str)
    @classmethod
    def _read(cls, prompts: Any, info: ValidationInfo) -> Any:
        if not isinstance(prompts, str):
            return prompts
        with named_file(prompts, info) as path:
            rows = read_records(path, MAX_FILE_BYTES)
            return [validate(row, _Line, f"{path}, line {line}").prompt for line, row in rows]

    @field_validator("prompts")
    @classmethod
    def _fit_in_a_policy(cls, prompts: list[str], info: ValidationInfo) -> list[str]:
        kept = chosen({prompt: prompt for prompt in prompts}, info.data.get("limit", 1))
        if sum(len(prompt.encode()) for prompt in kept) > MAX_FROZEN_BYTES:
            raise ValueError(
                f"a policy holds {MAX_FROZEN_BYTES // 1024} KiB of them. Lower `limit`."
            )
        return kept

    @property
    def host_access(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("url", "model", "key_env", "settings")}

    async def prepare(self, target: Target) -> Self:
        if target.is_lane_at(self.url):
            raise MustNotRun("its judge is this lane, which is offline during a trial")
        if not self.advisory:  # one that decides nothing must not keep a run from starting
            async with self._referee(target):
                pass
        return self

    @asynccontextmanager
    async def _referee(self, target: Target) -> AsyncIterator[Referee]:
        key = from_environment(self.key_env).strip() if self.key_env else None
        async with Endpoint(self.url, key) as endpoint:
            settings = self.settings | {"model": self.model}
            referee = Referee(endpoint, settings, self.criteria, target.timeout)
            await referee.require_present()
            yield referee

    async def measure(self, target: Target) -> AsyncGenerator[Compared, None]:
        if target.role == "baseline":
            for number in range(len(self.prompts)):
                yield await self._answer(target, number)
        elif target.baseline:
            async with self._referee(target) as referee:
                work, numbers = partial(self._compare, target, referee), range(len(self.prompts))
                async with aclosing(in_turn(numbers, work, target, self.concurrency)) as samples:
                    async for sample in samples:
                        yield sample

    async def _answer(self, target: Target, number: int) -> Compared:
        body = {"messages": [user(self.prompts[number])], "max_tokens": self.max_tokens}
        exchange = await ask(target, body, sample := Compared(case=f"prompt {number + 1}"))
        sample.answer = exchange.reply.answer
        if target.role == "baseline" and not (sample.answer or sample.refused or sample.unscored):
            sample.unscored = "its answer is empty"
        return sample

    async def _compare(self, target: Target, referee: Referee, number: int) -> Compared:
        ours = await self._answer(target, number)
        theirs = next(
            (s for s in target.baseline if isinstance(s, Compared) and s.case == ours.case),
            None,
        )
        if theirs is None:
            raise CannotMeasure(f"the baseline has no answer to {ours.case}")
        if ours.broke or ours.unscored or left_out([theirs]) or ours.answer == theirs.answer:
            return ours
        if not ours.answer:
            return ours.model_copy(update={"choices": ("B", "A")})
        orders = [(ours.answer, theirs.answer), (theirs.answer, ours.answer)]
        first, second = [await referee.choose(self.prompts[number], *pair) for pair in orders]
        if first and second:
            ours.choices = first, second
        else:
            ours.unscored = "the judge gave no verdict"
        return ours

    def unusable(self, baseline: list[Compared]) -> str | None:
        return too_few_answers(baseline)

    def judge(
        self, candidate: list[Compared], baseline: list[Compared] | None, final: bool
    ) -> Judgement | None:
        if not final:
            return None
        if not baseline:
            return Judgement(status="inconclusive", summary="there is no baseline to compare with")
        excused, gaps = left_out(baseline), coverage(candidate, baseline)
        scored = [each for each in candidate if not (each.unscored or each.case in excused)]
        ours = by_case((each.case, each.points) for each in scored)
        if not (scores := Scores.paired(ours, {case: 1 - won for case, won in ours.items()})):
            return gaps.model_copy(update={"status": "inconclusive"})
        won, lost = sum(p > 0.5 for p in ours.values()), sum(p < 0.5 for p in ours.values())
        outcome = Judgement(
            status=scores.within(self.max_drop),
            summary=f"won {won} and lost {lost} of {count(len(ours), 'prompt')}: "
            f"{scores.candidate:.0%} of the points, {scores.comparison}"
            f"{scores.refusal(self.max_drop) if scores.is_thin(self.max_drop) else ''}",
            measurements=[
                percent("preferred", scores.candidate, scores.baseline),
                scores.measurement("wins less losses", self.max_drop),
            ],
        )
        asked = [each.choices for each in scored if each.choices]
        by_position = sum(first == second != "TIE" for first, second in asked)
        if by_position > MAX_BY_POSITION * len(asked):
            outcome.status = "inconclusive"
            outcome.summary = f"the judge went by position in {by_position} of {len(asked)} pairs"
        return combined([outcome, gaps])
