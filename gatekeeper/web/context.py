"""How a route reaches the parts that app.py has wired."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from gatekeeper.automation.schedules import Schedules
from gatekeeper.automation.webhooks import Notifier
from gatekeeper.config.file import Config
from gatekeeper.control.service import Service
from gatekeeper.web.tokens import Tokens


@dataclass
class Parts:
    config: Config
    service: Service
    schedules: Schedules
    tokens: Tokens
    notifier: Notifier


async def _parts(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


Wired = Annotated[Parts, Depends(_parts)]


async def _service(parts: Wired) -> Service:
    return parts.service


Control = Annotated[Service, Depends(_service)]
