"""Keeps secrets out of everything that is stored in the database or shown."""

import re
from collections.abc import Iterable
from typing import Any

from gatekeeper.recipes.recipe import Recipe
from gates.results import Sample

MASK = "[redacted]"
MIN_LENGTH = 6  # a shorter value would also match ordinary words; its flag still gives it away

_SECRET_NAME = re.compile(
    r"(?:token|key|secret|password|passwd|credentials?|authorization|(?<![a-z])(?:pass|pat))"
    r"(?:$|_(?!FILE|PATH))",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"""(\w+)=["']?([^\s"';$][^\s"';]*)""")
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<before>'(?:api_key|hf_token)': \[?')[^']+",
        r"(?P<before>--(?:api|hf)[-_](?:key|token)[= ]+['\"]?)(?![\[$])[^\s'\"]+",
        r"(?P<before>\b[a-z][a-z+]{1,20}://[^\s/:@]{0,200}:)[^\s/@]{1,200}(?=@)",
        r"(?P<before>\bBearer )(?![\[$])[\w.~+/=-]{8,}",
        r"(?P<before>\b)hf_[A-Za-z0-9]{20,}",
    )
]
# Our own identifiers and enumerations, which a secret must not garble by coincidence.
_STRUCTURE = frozenset(
    {"id", "lane", "kind", "phase", "verdict", "outcome", "status", "gate", "code", "sha256"}
    | {"step", "severity", "better", "parent", "evidence", "baseline_evidence", "transcript"}
)


def is_secret(name: str) -> bool:
    """Tells whether a name holds a secret. `--max-num-batched-tokens` and key paths do not."""
    return bool(_SECRET_NAME.search(name))


class Redactor:
    def __init__(self) -> None:
        self._known: list[str] = []

    def add(self, *values: str | None) -> None:
        long_enough = {value for value in values if value and len(value) >= MIN_LENGTH}
        self._known = sorted({*self._known, *long_enough}, key=len, reverse=True)

    def learn(self, recipe: Recipe) -> None:
        inline = _ASSIGNMENT.findall(" ".join(recipe.argv))
        logging = recipe.options.get("host", {}).get("LogConfig", {}).get("Config") or {}
        named = [*recipe.env.items(), *inline, *recipe.placement.labels.items(), *logging.items()]
        self.add(*(value for name, value in (*named, *recipe.sidecar_env) if is_secret(name)))
        for flag, values in recipe.args.flags.items():
            self.add(*(values if is_secret(flag) else ()))

    def text(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, MASK)
        for pattern in _PATTERNS:
            text = pattern.sub(rf"\g<before>{MASK}", text)
        return text

    def data(self, value: Any, kept: frozenset[str] = frozenset()) -> Any:
        """Masks every text in a JSON value, except under the keys in `kept`."""
        if isinstance(value, dict):
            return {
                key: item
                if key in kept or (key in _STRUCTURE and isinstance(item, str))
                else self.data(item, kept)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.data(item, kept) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def samples(self, samples: Iterable[Sample]) -> list[Any]:
        """Returns them as JSON that is judged as they were, even if a key is a common word."""
        return [self.data(each.model_dump(mode="json"), each.identifiers) for each in samples]

    def recipe(self, recipe: Recipe) -> Recipe:
        """Masks by position too, which catches secrets that are too short to search for."""
        self.learn(recipe)
        env = {name: MASK if is_secret(name) else value for name, value in recipe.env.items()}
        args = recipe.args
        for flag, values in args.flags.items():
            if values and is_secret(flag):
                args.set(flag, [MASK])
        masked = recipe.with_args(args).model_copy(update={"env": env})
        return Recipe.model_validate(self.data(masked.model_dump()))
