"""An engine's cache of hub models, reached from this machine or from a container like its own."""

import asyncio
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from gatekeeper.control.lane.lane import Lane
from gatekeeper.host import hub_in_container, weights
from gatekeeper.host.hub import Listing, Request
from gatekeeper.host.weights import Progress
from gatekeeper.recipes.candidate import HUB_TOKENS
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.aside import SideTask
from gatekeeper.runtimes.base import Runtime, RuntimeFailure
from gates.common.errors import InputError

_HELD = re.compile(rf"{hub_in_container.PROGRESS} (\d+)\n")
_ONLINE = {"HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}


class Contents(BaseModel):
    """What a cache has of one repository."""

    mounted: bool = True  # it outlasts the engine's container
    is_folder: bool = False  # the name is a folder in the image, and no repository
    cached: Listing | None = None
    failure: str | None = None


@dataclass(frozen=True)
class ModelCache:
    lane: Lane
    recipe: Recipe
    remote: Runtime | None = None  # another machine's, whose cache is meant

    def request(self, repository: str, revision: str | None) -> Request:
        args, env = self.recipe.args, self.recipe.env
        files = None if self.remote else self.lane.files_of(self.recipe)
        cache = files.hub_cache() if files else None
        tokens = [*map(env.get, HUB_TOKENS), *(args.get("--hf-token") or [])]
        return Request(
            repository=repository,
            revision=revision,
            cache=str(cache) if cache else None,
            token=next(filter(None, tokens), None),
            consolidated=(args.get("--load-format") or ["auto"])[0] in ("auto", "mistral"),
            endpoint=env.get("HF_ENDPOINT"),
        )

    async def look(self, request: Request) -> Contents:
        if found := await self._ask_container(request, 0, lambda _: False):
            return found
        cached = await asyncio.to_thread(weights.cached_listing, request)
        return Contents(mounted=bool(request.cache), cached=cached)

    async def download(self, request: Request, size: int, tell: Callable[[str], None]) -> None:
        progress: Progress | None = None

        def note_progress(log: str) -> bool:
            nonlocal progress
            for held in _HELD.findall(log)[-1:]:
                progress = progress or Progress(request.repository, size, tell)
                progress.note(int(held))
            return False

        found = await self._ask_container(request, size, note_progress)
        if cause := found.failure if found else await weights.download(request, size, tell):
            fix = "To leave weights to the engine, set `fetch_weights: false`"
            raise InputError(f"{request.repository} could not be downloaded ({cause}). {fix}.")

    async def _ask_container(
        self, request: Request, size: int, watch: Callable[[str], bool]
    ) -> Contents | None:
        """Returns None where this machine can do as well, or the image has no huggingface_hub."""
        has_own_user = self.recipe.options.get("config", {}).get("User")
        if not self.recipe.mounts or (
            request.cache and weights.is_writable(request) and not has_own_user
        ):
            return None
        inside = "".join(self.recipe.args.get("--download-dir") or [])
        document = request.model_dump() | {"cache": inside, "bytes": size}
        task = SideTask(
            files={
                "fetch.py": Path(hub_in_container.__file__).read_bytes(),
                "request.json": json.dumps(document).encode(),
            },
            is_over=watch,
            command=["python3", "{folder}/fetch.py", "{folder}"],
            env=_ONLINE,
            confined=False,
        )
        try:
            report = (await (self.remote or self.lane.runtime).run_aside(self.recipe, task)).report
        except RuntimeFailure:
            return None
        return Contents.model_validate_json(report) if report else None
