"""For `--middleware`: fails the share of requests that the model's script names."""

import random

from starlette.responses import JSONResponse

from tests.scripted.model.script import Script


class Failing:
    def __init__(self, app):
        self._app = app

    async def __call__(self, scope, receive, send):
        app = self._app
        if scope.get("method") == "POST":
            arguments = scope["app"].state.args
            if random.random() < Script.read(arguments.model).error_rate:
                app = JSONResponse({"error": {"message": "A scripted failure."}}, 500)
        await app(scope, receive, send)
