"""Any evaluation harness, as a command or a container, judged on the scores in its JSON."""

import asyncio
import os
import re
import shutil
import time
from collections.abc import AsyncGenerator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from gates.builtin.external.reported import Reported
from gates.common.documents import pattern
from gates.common.errors import InputError
from gates.common.files import located
from gates.common.masking import mask
from gates.common.shell import split_words
from gates.common.units import Timeout, duration
from gates.evaluations.gate import MIN_COVERAGE, ScoredEvaluation, by_case, combined
from gates.evaluations.secrets import Variable, from_environment
from gates.gate import CannotMeasure
from gates.harness import CONTAINER_OUT, ContainerJob, Containers, Ended, run_command
from gates.results import Judgement, Sample
from gates.settings import Operational
from gates.target import Target

INHERITED = ("PATH", "HOME", "LANG", "TMPDIR")
_PLACEHOLDER = re.compile(r"\{(url|model|out|system_prompt)\}")

Word = Annotated[str, Field(pattern=pattern(r"^[^\x00]*$", "text without a NUL character"))]


class Report(Sample):
    scores: dict[str, dict[str, float]]  # by name, and then by case


class External(ScoredEvaluation[Report]):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    sample = Report

    gate: Literal["external"] = "external"
    command: list[Word] = Field(
        [], description="{url}, {model}, {out} and {system_prompt} are filled in."
    )
    image: str | None = Field(None, description="Run it in a container on the model's network.")
    mounts: list[
        Annotated[
            str,
            Field(
                pattern=pattern(r"^[^:]+:/[^:]*(:r[ow])?$", "SOURCE:/TARGET, with or without :ro")
            ),
        ]
    ] = []
    memory: int = Field(4096, ge=16, description="MiB, for a container.")
    env: dict[Variable, Word] = {}
    pass_env: list[Variable] = Field([], description="Variables of the controller's to hand on.")
    folder: Path = Field(Path(), description="Where paths start; the policy's folder by default.")
    timeout: Operational[Timeout] = 1800.0
    scores: dict[str, Reported] = Field(min_length=1, max_length=50)

    @field_validator("command", mode="before", json_schema_input_type=list[str | float] | str)
    @classmethod
    def _split(cls, command: Any) -> Any:
        return split_words(command) if isinstance(command, str) else command

    @model_validator(mode="after")
    def _settle(self, info: ValidationInfo) -> Self:
        if not (self.command or self.image):
            raise ValueError("external needs a `command`, an `image` or both.")
        if self.mounts and not self.image:
            raise ValueError("mounts are for a container. Name an `image`, or leave them out.")
        if info.context:
            self.folder = located(info.context["folder"], self.folder).resolve()
        return self

    @property
    def host_access(self) -> dict[str, Any]:
        names = ("command", "image", "mounts", "memory", "env", "pass_env", "folder")
        return {name: getattr(self, name) for name in names}

    async def prepare(self, target: Target) -> Self:
        passed = self._passed_on()
        if target.system_prompt and not any("{system_prompt}" in word for word in self.command):
            raise CannotMeasure(
                "the harness makes its own requests, which would lack the candidate's system "
                "prompt; hand it over with {system_prompt} in `command`, or leave the gate out"
            )
        if self.image:
            await _containers(target).model_url()
            return self.model_copy(update={"image": await _containers(target).pin(self.image)})
        program = self.command[0]
        name = str(self.folder / program) if "/" in program else program
        if not shutil.which(name, path=(passed | self.env).get("PATH")):
            raise CannotMeasure(f"the harness {name} is not a program here; give its whole path")
        if not self.folder.is_dir():
            raise CannotMeasure(f"the harness has no folder {self.folder} to run in")
        return self

    async def measure(self, target: Target) -> AsyncGenerator[Report, None]:
        gate, started = await self.prepare(target), time.monotonic()
        secrets = [target.endpoint.api_key, *self._passed_on().values()]
        with TemporaryDirectory(prefix="gatekeeper-harness-", ignore_cleanup_errors=True) as out:
            try:
                async with asyncio.timeout(self.timeout):
                    ended = await gate._run(target, Path(out))
            except TimeoutError:
                late = f"the harness was killed after {duration(self.timeout)}; raise `timeout`"
                raise CannotMeasure(late) from None
            if ended.code:
                log = mask(ended.log, *secrets)
                last = " ".join(" | ".join(log.strip().splitlines()[-3:]).split())[-500:]
                raise CannotMeasure(f"the harness exited with code {ended.code}: {last}")
            report = await asyncio.to_thread(self._read, Path(out))
        target.usage.seconds += time.monotonic() - started  # for the estimate of the outage
        for name, cases in report.scores.items():
            report.scores[name] = {mask(case, *secrets): each for case, each in cases.items()}
        yield report

    def _passed_on(self) -> dict[str, str]:
        return {name: from_environment(name) for name in self.pass_env}

    async def _run(self, target: Target, out: Path) -> Ended:
        url = await _containers(target).model_url() if self.image else target.endpoint.url
        facts = {
            "url": f"{url}/v1",
            "model": target.model,
            "out": CONTAINER_OUT if self.image else str(out),
            "system_prompt": target.system_prompt or "",
        }
        command = [_PLACEHOLDER.sub(lambda found: facts[found[1]], word) for word in self.command]
        env = self._passed_on() | self.env
        env |= {
            "OPENAI_BASE_URL": facts["url"],
            "OPENAI_API_KEY": target.endpoint.api_key or "none",  # clients insist on one
            "GATEKEEPER_MODEL": facts["model"],
            "GATEKEEPER_OUT": facts["out"],
        }
        if not self.image:
            inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
            return await run_command(command, inherited | env, self.folder)
        parts = (mount.partition(":") for mount in self.mounts)
        mounts = [f"{located(self.folder, source)}:{rest}" for source, _, rest in parts]
        job = ContainerJob(self.image, command, env, mounts, self.memory)
        return await _containers(target).run(job, out)

    def _read(self, out: Path) -> Report:
        try:
            return Report(scores={name: where.read(out) for name, where in self.scores.items()})
        except InputError as error:
            cause = str(error).replace(f"{out}/", "")
            raise CannotMeasure(f"the harness left no usable score: {cause}") from None

    def unusable(self, baseline: list[Report]) -> str | None:
        zeros = [name for name in self.scores if not any(_scores(baseline, name).values())]
        if zeros and not self.min_score:
            return f"it scores 0 on {zeros[0]}, which nothing can fall short of"
        return None

    def judge(
        self, candidate: list[Report], baseline: list[Report] | None, final: bool
    ) -> Judgement | None:
        if not final:
            return None
        parts = []
        for name, where in self.scores.items():
            ours, theirs = _scores(candidate, name), _scores(baseline or [], name)
            parts.append(self.weigh(name, ours, theirs, total=not where.case))
            if (shared := len(ours.keys() & theirs.keys())) < MIN_COVERAGE * len(theirs):
                gap = f"{name} has only {shared} of the baseline's {len(theirs)} cases"
                parts.append(Judgement(status="inconclusive", summary=gap))
        return combined(parts)


def _scores(reports: list[Report], name: str) -> dict[str, float]:
    return by_case(pair for report in reports for pair in report.scores[name].items())


def _containers(target: Target) -> Containers:
    if not target.containers:
        raise CannotMeasure(
            "a harness container needs a Docker lane with a network other than the host's; "
            "run the harness as a `command` with no `image`"
        )
    return target.containers
