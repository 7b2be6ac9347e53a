"""Jinja2, set up so that every value is escaped."""

from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from gatekeeper.recipes.recipe import differences
from gatekeeper.reports import figures, health, terminal
from gatekeeper.web import charts
from gates.common.units import count, duration

_templates = Environment(
    loader=PackageLoader("gatekeeper.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    figures=figures, charts=charts, health=health, marks=terminal.MARKS, differences=differences
)
_templates.filters.update(
    count=count, duration=duration, ago=figures.ago, printable=figures.printable
)


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    caller, csrf = getattr(request.state, "caller", None), getattr(request.state, "csrf", "")
    common = {"path": request.url.path, "caller": caller, "csrf": csrf}
    common["can_act"] = bool(caller and caller.role == "operator")
    page = _templates.get_template(f"{template}.html").render(common | values)
    return HTMLResponse(page.encode(errors="replace"), status)
