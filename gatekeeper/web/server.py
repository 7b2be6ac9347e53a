"""The web application: API, dashboard and metrics."""

from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from gatekeeper.web import (
    actions,
    admin_api,
    api,
    errors,
    live_api,
    live_pages,
    metrics,
    pages,
    run_actions,
    run_pages,
    schedule_pages,
    sign_in,
)
from gatekeeper.web.context import Parts
from gatekeeper.web.guards import VENDOR, Guards


def create_app(parts: Parts) -> FastAPI:
    # The interactive pages are left out: they load their scripts from a CDN.
    app = FastAPI(
        title="lane-gatekeeper", version=version("lane-gatekeeper"), docs_url=None, redoc_url=None
    )
    app.state.parts = parts
    for module in (api, live_api, admin_api):
        app.include_router(module.router)
    shown = (pages, live_pages, run_pages, schedule_pages)
    for module in (metrics, sign_in, *shown, actions, run_actions):
        app.include_router(module.router, include_in_schema=False)
    app.mount(VENDOR, StaticFiles(packages=[("plotly", "package_data")]))
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    own = (urlsplit(parts.config.dashboard_url).hostname, parts.config.listen.rpartition(":")[0])
    app.add_middleware(Guards, hosts=[*filter(None, own), *parts.config.hosts])
    errors.install(app)

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        return {"status": "ok"}

    return app
