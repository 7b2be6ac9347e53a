"""A running server that the user names by its URL."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import httpx

from gatekeeper.cli.options import NO_VERDICT, Failure
from gatekeeper.recipes.redaction import Redactor
from gates.client.endpoint import Endpoint, EndpointError, KeyRefused, NoAnswer, ServedModel
from gates.common.errors import InputError, suggest
from gates.target import Target


@dataclass(frozen=True)
class Server:
    url: str
    model: str | None
    key: str | None
    model_flag: str = "--model"
    key_flag: str = "--api-key"

    def key_for(self, other_url: str) -> str | None:
        """Returns its key for another server on the same host. No other host is given it."""
        ours, theirs = (httpx.URL(_base(url)).host for url in (self.url, other_url))
        return self.key if ours == theirs else None

    @asynccontextmanager
    async def connect(self, redactor: Redactor) -> AsyncIterator[Target]:
        if self.key and not (self.key.isascii() and self.key.isprintable()):
            fix = "Copy it again, as one line of ASCII."
            raise InputError(f"{self.key_flag} holds characters that a key cannot have. {fix}")
        redactor.add(self.key)
        async with Endpoint(_base(self.url), self.key) as endpoint:
            served = await self._choose_model(endpoint, redactor)
            version = await endpoint.version()
            yield Target(endpoint, served.name, served.context, version=version, is_bare=True)

    async def _choose_model(self, endpoint: Endpoint, redactor: Redactor) -> ServedModel:
        wanted = self.model
        try:
            served = {model.name: model for model in await endpoint.models()}
        except KeyRefused as error:
            problem = f"{error}. Give it with {self.key_flag}."
            raise Failure(redactor.text(problem), NO_VERDICT) from None
        except EndpointError as error:
            if not wanted or isinstance(error, NoAnswer):
                raise Failure(redactor.text(f"{error}. Check the URL."), NO_VERDICT) from None
            return ServedModel(wanted, None, None)  # some servers list no models
        if wanted and wanted not in served:
            hint = suggest(wanted, served)
            raise InputError(f"{self.model_flag}: '{wanted}' is not served there. {hint}")
        return served[wanted] if wanted else next(iter(served.values()))


def _base(url: str) -> str:
    """Returns a server's base URL, which people paste with or without a scheme or a path."""
    whole = re.sub(r"/(chat/completions|models)/?$", "", url if "://" in url else f"http://{url}")
    with suppress(httpx.InvalidURL):
        parts = httpx.URL(whole)
        if parts.scheme in ("http", "https") and parts.host and (parts.port or 0) < 65536:
            return whole
    raise InputError(f"'{url}' is not a server's URL. Write it like http://127.0.0.1:8000.")
