"""Takes the place of vLLM's engine core, and plays given tokens as the model's reply."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Any, ClassVar

TURNS_OF_THE_LOOP = 30  # for the reader to take one step, or vLLM would merge it with the next


def install(core_client: Any) -> None:
    core_client.EngineCoreClient.make_async_mp_client = staticmethod(Player)


class Player:
    current: ClassVar[Player | None] = None
    engine_ranks_managed = [0]
    resources = SimpleNamespace(engine_dead=False)

    def __init__(self, vllm_config: Any, *_: object, **__: object) -> None:
        Player.current = self
        self.config = vllm_config
        self.tokens: list[int] = []  # what the next request gets, up to the first that stops it
        self.chunk = 1
        self.played: list[int] = []  # what the last request got, without its stop token
        self._engine = import_module("vllm.v1.engine")
        self._steps: asyncio.Queue[Any] = asyncio.Queue()

    @property
    def largest_chunk(self) -> int:
        """Returns the most tokens that one step can make."""
        speculation = self.config.speculative_config
        return 1 + int(speculation.num_speculative_tokens or 0) if speculation else 1

    async def get_supported_tasks_async(self) -> tuple[str]:
        return ("generate",)

    async def add_request_async(self, request: Any) -> None:
        settings, reasons = request.sampling_params, self._engine.FinishReason
        end = getattr(request, "eos_token_id", None)
        end = settings.eos_token_id if end is None else end
        stops = {end, *(settings.stop_token_ids or [])}
        tokens = [*self.tokens, end]
        tokens = tokens[: 1 + next(at for at, token in enumerate(tokens) if token in stops)]
        self.played, finish = tokens[:-1], reasons.STOP
        if len(tokens) > settings.max_tokens:
            tokens, finish = tokens[: settings.max_tokens], reasons.LENGTH
        for start in range(0, len(tokens), self.chunk):
            step = self._engine.EngineCoreOutput(
                request_id=request.request_id,
                new_token_ids=tokens[start : start + self.chunk],
                finish_reason=finish if start + self.chunk >= len(tokens) else None,
            )
            self._steps.put_nowait(step)

    async def get_output_async(self) -> Any:
        step = await self._steps.get()
        for _ in range(TURNS_OF_THE_LOOP):
            await asyncio.sleep(0)
        return self._engine.EngineCoreOutputs(outputs=[step])

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Does nothing for the rest: aborts, resets and the shutdown."""

        async def nothing(*_: object, **__: object) -> None:
            return None

        return nothing if name.endswith("_async") else lambda *_, **__: None
