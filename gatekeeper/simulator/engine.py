"""The simulated engine's clock, cache and counters."""

import asyncio
import math
import os
import random
import time
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gatekeeper.simulator import faults
from gatekeeper.simulator.answer import Answer
from gatekeeper.simulator.completion import Completion, Token
from gatekeeper.simulator.logprobs import Weights, with_logprobs
from gatekeeper.simulator.model import answer, filler, sampled_words
from gatekeeper.simulator.profiles import Profile
from gatekeeper.simulator.template import prompt_text, seen_by_model, thinks
from gates.client.wire import Json

CHARACTERS_PER_TOKEN = 4
BLOCK_TOKENS = 64
DRAFT_TOKENS = 3
# Where faults begin that need a long prompt, many requests at once, or much work done.
DEEP, CROWD, WORN_TOKENS = 8192, 16, 14_000
PROMPT_SIZES = (10_000, 20_000, 50_000, 100_000, 200_000)


@dataclass
class Engine:
    checkpoint: str
    names: list[str]
    profile: Profile
    prefix_caching: bool = True
    fault_file: Path | None = None  # read at every request, so that an engine can turn bad
    kv_cache_dtype: str = "auto"  # which changes only the logprobs
    # Their paths, by their names. The words of such a file are that adapter's faults.
    adapters: dict[str, str] = field(default_factory=dict)
    counters: Counter[str] = field(default_factory=Counter)
    running: int = 0
    waiting: int = 0
    longest_prompt: int = 0
    _last_asked: str = ""
    _requests: int = 0
    _decode_seconds: float = 0
    _unheard: set[asyncio.Task[None]] = field(default_factory=set)
    _blocks: set[int] = field(default_factory=set)
    _prefills: dict[Completion, tuple[float, float]] = field(default_factory=dict)  # from, until

    def __post_init__(self) -> None:
        files = {name: Path(path) for name, path in self.adapters.items() if Path(path).is_file()}
        self._adapter_words = {name: file.read_text().split() for name, file in files.items()}
        self._sequences = asyncio.Semaphore(self.profile.max_num_seqs)

    @property
    def fault_names(self) -> list[str]:
        added = self.fault_file.read_text().split() if self.fault_file else []
        return [*self.profile.faults, *added]

    def faults(self, request: Json) -> set[str]:
        self._requests += 1
        names = [*self.fault_names, *self._adapter_words.get(request.get("model", ""), [])]
        return faults.active(names, bool(request.get("stream")), self._requests)

    def complete(self, request: Json, active: set[str]) -> Completion:
        if request.get("tools"):  # so that it boots well, and dies under the gates
            _die_if_asked(active)
        request = seen_by_model(request, active)
        prompt = prompt_text(request)
        depth = len(prompt) // CHARACTERS_PER_TOKEN
        cached = self._look_up(prompt, request.get("cache_salt"), "no_cache_hits" in active)
        if request.get("logprobs") and "no_logprobs" not in active:
            return self._complete_with_logprobs(request, active, prompt, cached)
        said = self._say(request, active)
        is_worn = self.counters["generation_tokens_total"] > WORN_TOKENS
        if ("salad" in active and depth > DEEP) or ("poisoned" in active and is_worn and cached):
            said = Answer(sampled_words({}, (), request.get("max_tokens") or 4096), filler(8))
        if "salad_in_reasoning" in active and depth > DEEP:
            said = Answer(reasoning=sampled_words({}, (), 1 + (request.get("max_tokens") or 4096)))
        if "tiring" in active:
            self.profile = replace(self.profile, decode=self.profile.decode * 0.99)
        completion = Completion(request, said, self.checkpoint, active)
        if "hidden_cut" in active and said.calls:
            completion.finish_reason = "tool_calls"
        completion.prompt_tokens, completion.cached_tokens = depth, cached
        if "slow_at_depth" in active:  # 14% faster on short prompts, and 2.3 times slower at 35k
            completion.slowdown = 0.877 + 1.423 * (depth / 35_000) ** 2
        if "slow" in active:
            completion.slowdown = 10
        if "decays" in active and is_worn:
            completion.slowdown = 1 + DRAFT_TOKENS * self.profile.acceptance
        return completion

    def _complete_with_logprobs(
        self, request: Json, active: set[str], prompt: str, cached: int
    ) -> Completion:
        depth = len(prompt) // CHARACTERS_PER_TOKEN
        adapter = (
            None if "ignores_adapters" in active else self.adapters.get(request.get("model", ""))
        )
        name = f"{self.checkpoint} {self.kv_cache_dtype}"
        weights = Weights(name, active, depth, bool(cached), adapter)
        said, choice, ids = with_logprobs(request, prompt, weights)
        completion = Completion(request, said, self.checkpoint, active)
        completion.prompt_tokens, completion.cached_tokens = depth, cached
        completion.logprobs, completion.prompt_ids = choice, ids
        return completion

    def _say(self, request: Json, active: set[str]) -> Answer:
        said, asked = faults.spoil(answer(request, active), active), request["messages"][-1]
        company = 1 if "crosstalk" in active else CROWD - 1 if "swaps" in active else math.inf
        if self.running >= company and said.calls:
            said.content = self._last_asked
        self._last_asked = str(asked["content"])[-150:]
        thinking = random.gauss(self.profile.reasoning_tokens, self.profile.reasoning_spread)
        if "no_thinking" in active or not thinks(request):
            thinking = 0
        thinking = max(round(min(thinking, request.get("thinking_token_budget") or thinking)), 0)
        if str(asked["content"]).startswith("Invent"):
            words = partial(sampled_words, request, active)
            return Answer(words(40), words(self.profile.reasoning_tokens * bool(thinking)))
        said.reasoning = said.reasoning or filler(thinking)
        return said

    async def generate(
        self, completion: Completion, arrived: float, hang: bool
    ) -> AsyncGenerator[Sequence[Token], None]:
        """Yields chunks, each by its own deadline, so that a busy machine slows no rate."""
        profile, size = self.profile, self.profile.tokens_per_chunk
        started = await self._take_turn(arrived)
        first = started + (completion.prompt_tokens - completion.cached_tokens) / profile.prefill
        rate = profile.decode / completion.slowdown
        self.running += 1
        try:
            if hang:
                await asyncio.Event().wait()
            self._prefills[completion] = started, first
            for start in range(0, len(completion.tokens), size):
                chunk = completion.tokens[start : start + size]
                after_first = max(0, start + len(chunk) - size)
                await asyncio.sleep(first + after_first / rate - time.monotonic())
                self.counters["generation_tokens_total"] += len(chunk)
                yield chunk
        finally:
            self.running -= 1
            self._prefills.pop(completion, None)
            self._sequences.release()
        self.counters["prompt_tokens_total"] += completion.prompt_tokens
        self.counters["request_success_total"] += 1
        self.counters["request_generation_tokens_sum"] += len(completion.tokens)
        self._decode_seconds += len(completion.tokens) / rate
        self.longest_prompt = max(self.longest_prompt, completion.prompt_tokens)

    async def regardless(
        self, chunks: AsyncGenerator[Sequence[Token], None]
    ) -> AsyncGenerator[Sequence[Token], None]:
        """Yields the same chunks, and goes on generating them once nobody listens."""
        made: asyncio.Queue[Sequence[Token]] = asyncio.Queue()

        async def work() -> None:
            async for chunk in chunks:
                made.put_nowait(chunk)
            made.put_nowait([])

        self._unheard.add(task := asyncio.create_task(work()))
        task.add_done_callback(self._unheard.discard)
        while chunk := await made.get():
            yield chunk

    async def _take_turn(self, arrived: float) -> float:
        """Waits for one of the engine's sequences, and returns when the work on it began."""
        queued = self._sequences.locked()
        self.waiting += 1
        try:
            await self._sequences.acquire()
        finally:
            self.waiting -= 1
        return time.monotonic() if queued else arrived

    def metrics(self) -> str:
        generated = self.counters["generation_tokens_total"]
        now, prefills = time.monotonic(), self._prefills.values()
        read = sum(min(now, until) - since for since, until in prefills) * self.profile.prefill
        series: dict[str, float] = {
            "num_requests_running": self.running,
            "num_requests_waiting": self.waiting,
            "kv_cache_usage_perc": read / (2 * self.profile.context),
            "generation_tokens_total": 0,
            "prompt_tokens_total": 0,
            "request_success_total": 0,
            "request_decode_time_seconds_sum": self._decode_seconds,
            **self.counters,
        }
        if acceptance := self.profile.acceptance:
            drafts = generated / (1 + DRAFT_TOKENS * acceptance)
            series["spec_decode_num_drafts_total"] = drafts
            series["spec_decode_num_draft_tokens_total"] = drafts * DRAFT_TOKENS
            series["spec_decode_num_accepted_tokens_total"] = drafts * DRAFT_TOKENS * acceptance
        lines = [f'vllm:{name}{{engine="0"}} {value}\n' for name, value in series.items()]
        for size in (*PROMPT_SIZES, math.inf):  # of the histogram, only its longest prompt
            within = int(0 < self.longest_prompt <= size)
            lines.append(f'vllm:request_prompt_tokens_bucket{{le="{size}"}} {within}\n')
        return "".join(lines)

    def _look_up(self, prompt: str, salt: str | None, misses: bool) -> int:
        if misses or not self.prefix_caching:
            return 0
        size, key, cached = BLOCK_TOKENS * CHARACTERS_PER_TOKEN, hash(salt), 0
        for end in range(size, len(prompt), size):
            key = hash((key, prompt[end - size : end]))
            cached += BLOCK_TOKENS * (key in self._blocks)
            self._blocks.add(key)
        self.counters["prefix_cache_queries_total"] += len(prompt) // CHARACTERS_PER_TOKEN
        self.counters["prefix_cache_hits_total"] += cached
        return cached


def die() -> None:
    print("ERROR EngineCore encountered a fatal error. (simulated)", flush=True)
    os._exit(0)  # as vLLM does


def _die_if_asked(active: set[str]) -> None:
    if "exit" in active:
        die()
    if "oom" in active:  # bounded, so that only a container's limit can be hit
        ballast = [b"x" * 2**24 for _ in range(32)]
        del ballast
