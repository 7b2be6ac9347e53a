"""Kinds of value in the config: addresses, URLs, names and secrets."""

import os
import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
)

from gates.common.documents import pattern

NAME = pattern(
    r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$", "up to 63 letters, digits, dots, dashes and underscores"
)
_PROBE_FIELDS = {"model", "messages", "tools", "tool_choice", "stream", "max_tokens", "n"}


def _address(value: Any) -> str:
    text = f"127.0.0.1:{value}" if str(value).isdigit() else str(value)
    match = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", text)
    if not match or not 0 < int(match[2]) < 65536:
        raise ValueError(f"'{value}' is not an address. Write it like 127.0.0.1:8000.")
    return text


def server_url(value: str) -> str:
    url = value.rstrip("/").removesuffix("/v1")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path or parts.port == 0:
        raise ValueError(f"'{value}' is not a server's URL. Write it like http://127.0.0.1:8010.")
    return url


def web_url(value: str) -> str:
    parts = urlsplit(value)
    usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    if not (usable or value.startswith("${")):
        raise ValueError("this is not a URL. It starts with https:// or http://.")
    return value


def fallback_url(value: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%/@:+-]*)?", value, re.ASCII):
        raise ValueError(
            "this is not a base URL. Write it like https://api.example/v1, with the key in `key`."
        )
    return web_url(value).rstrip("/").removesuffix("/chat/completions")


def header_value(value: str) -> str:
    if not re.fullmatch(r"[ -~]{1,4096}", value := value.strip()):
        raise ValueError("a key is one line of up to 4,096 ASCII characters.")
    return value


def _from_environment(value: str, info: ValidationInfo) -> str:
    """Fills in `${NAME}`, which keeps a secret out of the file. Only the controller needs it."""
    if not (info.context or {}).get("secrets"):
        return value
    try:
        return re.sub(r"\$\{(\w+)\}", lambda match: os.environ[match[1]], value)
    except KeyError as error:
        raise ValueError(f"the variable {error.args[0]} is not set. Export it.") from None


def check_client_settings(settings: dict[str, Any]) -> dict[str, Any]:
    if taken := settings.keys() & {*_PROBE_FIELDS, "parallel_tool_calls"}:
        raise ValueError(f"each probe decides '{min(taken)}' for itself. Leave it out.")
    return settings


Address = Annotated[str, BeforeValidator(_address, json_schema_input_type=str | int)]
Name = Annotated[str, Field(pattern=NAME)]
Secret = Annotated[str, AfterValidator(_from_environment)]


def one_spelling(url: str) -> str:
    """Normalizes a URL, to tell whether two mean the same server."""
    return url.replace("localhost", "127.0.0.1").removesuffix("/v1")


def local_url(address: str) -> str:
    """Returns where this machine reaches something that listens on `address`."""
    return "http://" + address.replace("0.0.0.0:", "127.0.0.1:").replace("[::]:", "[::1]:")
