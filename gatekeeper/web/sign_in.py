"""Signing in to the dashboard with a token."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Request
from fastapi.responses import RedirectResponse, Response

from gatekeeper.web.access import COOKIE, own_form
from gatekeeper.web.context import Wired
from gatekeeper.web.render import render
from gatekeeper.web.sessions import SESSION_SECONDS

router = APIRouter()

Field = Annotated[str, Form()]


@router.get("/sign-in")
async def form(request: Request, then: str = "/") -> Response:
    return render(request, "sign_in", then=then, refused=False)


@router.post("/sign-in")
async def sign_in(request: Request, parts: Wired, token: Field = "", then: Field = "/") -> Response:
    if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise HTTPException(403, "This form came from another site.")
    if not (caller := parts.tokens.identify(token.strip())):
        return render(request, "sign_in", 401, then=then, refused=True)
    is_ours = re.fullmatch(r"/\w[\w/.-]*(\?[!-~]*)?", then)
    response = RedirectResponse(then if is_ours else "/", 303)
    response.set_cookie(
        COOKIE,
        parts.tokens.open_session(caller),
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="lax",  # so that a link in an alert opens signed in; forms carry a token too
        secure=request.url.scheme == "https" or parts.config.dashboard_url.startswith("https:"),
    )
    return response


@router.post("/sign-out", dependencies=[Depends(own_form)])
async def sign_out(request: Request, parts: Wired) -> Response:
    parts.tokens.sessions.end(request.cookies[COOKIE])
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(COOKIE)
    return response
