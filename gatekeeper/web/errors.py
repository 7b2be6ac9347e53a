"""Every refusal as one message that names its cause."""

import re
from http import HTTPStatus
from urllib.parse import urlencode

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse, Response
from starlette.exceptions import HTTPException

from gatekeeper.control.errors import Conflict, LaneDegraded, NotFound, RouterFailure
from gatekeeper.store.database import StoreUnavailable
from gatekeeper.web.access import SignInNeeded
from gatekeeper.web.render import render
from gates.common.documents import explain
from gates.common.errors import InputError

_KINDS: list[tuple[type[Exception], int, str]] = [
    (LaneDegraded, 409, "lane_degraded"),
    (Conflict, 409, "conflict"),
    (NotFound, 404, "not_found"),
    (InputError, 422, "bad_input"),
    (RouterFailure, 503, "router_unavailable"),
    (StoreUnavailable, 503, "database_unavailable"),
    (OSError, 507, "not_saved"),
]


def install(app: FastAPI) -> None:
    for kind in (RequestValidationError, HTTPException, SignInNeeded, *(row[0] for row in _KINDS)):
        app.add_exception_handler(kind, _refuse)


def refusal(status: int, code: str, message: str) -> Response:
    text = message.encode(errors="replace").decode()
    return JSONResponse({"error": {"code": code, "message": text}}, status)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, SignInNeeded):
        then = "?".join(filter(None, [request.url.path, request.url.query]))
        then = then if request.method == "GET" else "/"
        return RedirectResponse(f"/sign-in?{urlencode({'then': then})}", 303)
    status, code, message = _describe(error)
    if not request.url.path.startswith("/api/"):
        about = re.match(r"/runs/[0-9a-f]+(?=/)", request.url.path) if status != 404 else None
        return render(request, "refusal", status, message=message, run_page=about and about[0])
    response = refusal(status, code, message)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def _describe(error: Exception) -> tuple[int, str, str]:
    if isinstance(error, RequestValidationError):
        return 422, "bad_input", _explain(error)
    if isinstance(error, HTTPException):
        return error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail
    return next(
        (status, code, str(error)) for kind, status, code in _KINDS if isinstance(error, kind)
    )


def _explain(error: RequestValidationError) -> str:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return f"The body is not JSON: {first['ctx']['error']} at character {first['loc'][-1]}."
    if isinstance(error.body, bytes):
        return "The body must be JSON, sent with `Content-Type: application/json`."
    place, *steps = first["loc"]
    if place != "body":
        return explain([{**first, "loc": []}], f"{place} parameter {steps[0]}", None)
    errors = [{**each, "loc": each["loc"][1:]} for each in error.errors()]
    return explain(errors, "body", error.body)
