"""What is checked of every request, and added to every response."""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from fastapi import HTTPException
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gatekeeper.web.errors import refusal

MAX_BODY_BYTES = 2 * 2**20
VENDOR = "/vendor"  # where the charting library is served

CONTENT_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
_HEADERS = {
    "Content-Security-Policy": CONTENT_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guards:
    def __init__(self, app: ASGIApp, hosts: Collection[str]) -> None:
        self._app = app
        self._hosts = {"localhost", *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MAX_BODY_BYTES:
                raise HTTPException(
                    413, f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB."
                )
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if scope["path"].startswith(f"{VENDOR}/"):
                    headers["Cache-Control"] = (
                        "no-cache"  # it is large, so it is only checked again
                    )
            await send(message)

        app = self._app
        if scope["type"] == "http" and not self._is_ours(Headers(scope=scope).get("host", "")):
            app = refusal(421, "unknown_host", "This host name is not in `public_url` or `hosts`.")
        elif b"%00" in scope.get("raw_path", b"") + scope.get("query_string", b""):
            app = refusal(400, "bad_input", "The URL holds a NUL character.")  # as no name can
        await app(scope, counted, with_headers)

    def _is_ours(self, authority: str) -> bool:
        """Tells whether a host is ours. A hostile page can point a name at us, but no address."""
        try:
            host = urlsplit(f"//{authority}").hostname or ""
            return host in self._hosts or bool(ipaddress.ip_address(host))
        except ValueError:
            return False


def with_charts(page: Response) -> Response:
    """Lets Plotly write its own style sheet."""
    with_styles = CONTENT_POLICY.replace("style-src 'self'", "style-src 'self' 'unsafe-inline'")
    page.headers["Content-Security-Policy"] = with_styles
    return page
