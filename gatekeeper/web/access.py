"""Who is calling: a bearer token for the API, a cookie and a form token for the dashboard."""

import hmac
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Form, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from gatekeeper.records.runs import Action
from gatekeeper.web.context import Parts, Wired
from gatekeeper.web.tokens import Caller

COOKIE = "gatekeeper_session"

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class SignInNeeded(Exception):
    pass


async def viewer(parts: Wired, bearer: Bearer) -> Caller:
    if caller := bearer and parts.tokens.identify(bearer.credentials):
        return caller
    hint = "Use the controller's GATEKEEPER_TOKEN, or the file `token` in its state folder."
    raise HTTPException(401, f"A valid token is needed. {hint}", {"WWW-Authenticate": "Bearer"})


async def visitor(request: Request, parts: Wired) -> Caller:
    session = request.cookies.get(COOKIE, "")
    if not (caller := parts.tokens.in_session(session)):
        raise SignInNeeded
    request.state.caller, request.state.csrf = caller, parts.tokens.sign(f"form {session}")
    return caller


async def operating_visitor(caller: Annotated[Caller, Depends(visitor)]) -> None:
    _operator_name(caller)


async def own_form(
    request: Request, caller: Annotated[Caller, Depends(visitor)], csrf: Annotated[str, Form()] = ""
) -> Caller:
    if not hmac.compare_digest(csrf.encode(), request.state.csrf.encode()):
        raise HTTPException(
            403, "This form has expired, or came from another site. Reload the page."
        )
    return caller


async def _api_operator(
    request: Request, parts: Wired, caller: Annotated[Caller, Depends(viewer)]
) -> AsyncIterator[str]:
    yield _operator_name(caller)
    _note(request, parts, caller)


async def _form_operator(
    request: Request, parts: Wired, caller: Annotated[Caller, Depends(own_form)]
) -> AsyncIterator[str]:
    yield _operator_name(caller)
    _note(request, parts, caller)


def _operator_name(caller: Caller) -> str:
    if caller.role != "operator":
        raise HTTPException(403, f"The token '{caller.name}' can only look. Use an operator's.")
    return caller.name


def _note(request: Request, parts: Parts, caller: Caller) -> None:
    """Records the action. It is reached only if the route did not raise."""
    if request.method != "GET" and not hasattr(request.state, "refused"):
        action = Action(actor=caller.name, request=f"{request.method} {request.url.path}")
        parts.service.store.add_action(action)


Operator = Annotated[str, Depends(_api_operator, scope="function")]
FormOperator = Annotated[str, Depends(_form_operator, scope="function")]
