import json
import shlex
from contextlib import closing

import pytest
from sqlalchemy import text

from gatekeeper.recipes.recipe import Placement, Recipe
from gatekeeper.recipes.redaction import Redactor
from gatekeeper.records.runs import EngineSummary, Run, now
from gatekeeper.store import tables
from gatekeeper.store.database import Database
from gatekeeper.store.store import Store

SECRET = "planted-value-123"
NAMES = "HF_TOKEN OPENAI_APIKEY PGPASSWORD DB_PASS GITHUB_PAT AWS_SECRET_ACCESS_KEY".split()
NAMES += ["AWS_ACCESS_KEY_ID", "VIDEO_TOKEN", "API_KEYS"]

NESTED = [
    *(json.dumps({"store": {name: SECRET}}) for name in ("api_key", "password", "accessToken")),
    json.dumps({"s3_secret_access_key": SECRET}, separators=(",", ":")),
    json.dumps({"token": [SECRET, "another"]}),
    json.dumps({"inner": json.dumps({"client_secret": SECRET})}),
    json.dumps({"headers": [{"name": "X-Api-Key", "value": SECRET}]}),
    json.dumps({"url": f"redis://:{SECRET}@cache:6379"}),
    str({"password": SECRET}),
    f"x=1,Authorization=Basic {SECRET}",
    f"Authorization: Basic {SECRET}",
    f"Authorization=ApiKey {SECRET}",
    f"password = {SECRET}",
    f"Server=a;Pwd=ab,{SECRET}",
    f"password:  {SECRET}",
    f"tool --password {SECRET} --verbose",
    f"me:{SECRET}@host:5432",
    json.dumps({"api_keys": [SECRET]}),
    json.dumps({"credentials": {"value": SECRET}}),
    json.dumps({"args": ["--api-key", SECRET]}),
    f"host=db password={SECRET} user=me",
    f"https://{SECRET}@host/repo",
    f"https://{SECRET}:x-oauth-basic@host/repo",
    f"s3://id:{SECRET}@bucket/model",
    f"s3://id:a/b+{SECRET}@bucket",
    f"https://host/weights?sv=1&sig={SECRET}",
]


@pytest.mark.parametrize(
    "parts",
    [
        *({"env": {name: SECRET}} for name in NAMES),
        {"env": {"OTEL_HEADERS": f"Authorization=Bearer {SECRET}"}},
        {"env": {"PROXY": f"http://me:{SECRET}@proxy:1"}},
        {"command": ["vllm", "serve", "m", f"--api_key={SECRET}"]},
        {"command": ["bash", "-c", f"export VLLM_API_KEY='{SECRET}'; exec vllm serve m"]},
        {"options": {"host": {"LogConfig": {"Config": {"splunk-token": SECRET}}}}},
        {"placement": Placement(labels={"proxy.headers.Authorization": SECRET})},
        *({"command": ["vllm", "serve", "m", "--extra", value]} for value in NESTED),
        *({"env": {"SETTINGS": value}} for value in NESTED),
        {"command": ["sh", "-c", f"vllm serve m --extra {shlex.quote(NESTED[0])}"]},
        {"command": ["vllm", "serve", "m", "--loader-config.s3_secret_access_key", SECRET]},
    ],
    ids=str,
)
def test_a_secret_is_masked_wherever_a_recipe_has_it(parts):
    redactor = Redactor()
    shown = redactor.recipe(Recipe(**{"command": ["vllm", "serve", "m"]} | parts))
    assert SECRET not in redactor.text(f"the engine logs {parts}")
    assert Redactor().recipe(shown) == shown
    assert SECRET not in shown.model_dump_json() and "[redacted]" in shown.model_dump_json()


def test_what_only_looks_like_a_secret_stays():
    command = "vllm serve m --max-num-batched-tokens 131072 --tokenizer-mode mistral".split()
    command += ["--hf-overrides", '{"eos_token": "<|im_end|>", "pad_token_id": 151643}']
    command += ["-cc", '{"pass_config": {"fuse_norm_quant": true}}', "--x", "ssh://ubuntu@box"]
    command += ["--y", '{"cache_key":"default","tool_call_token":"<tool_call>","per_token":8}']
    command += ["--say", 'echo "no API key: server is open"', "--image", f"a:1@sha256:{'0' * 64}"]
    command += ["--media", "http://host:8000/a?mail=me@example.org"]
    recipe = Recipe(command=command, env={"KEY_FILE": "/run/engine.pem", "CUDA_COMPAT": "enabled"})
    assert Redactor().recipe(recipe) == recipe


def test_a_secret_too_short_to_search_for_is_masked_in_its_place():
    recipe = Recipe(
        command=["vllm", "serve", "m", "--x", '{"password": "ab", "to": "s3://a:cd@e"}']
    )
    masked = '{"password": "[redacted]", "to": "s3://a:[redacted]@e"}'
    assert Redactor().recipe(recipe).command[-1] == masked


async def test_what_an_earlier_release_stored_is_masked_once_and_for_all(database_url, tmp_path):
    recipe = Recipe(command=["vllm", "serve", "m", "--extra", NESTED[0]])
    side = EngineSummary(name="old", recipe=recipe)
    run = Run(lane="a", kind="canary", actor="me", candidate=side, reason=f"It said {SECRET}.")
    with closing(Database(database_url).open()) as database:
        store = Store(database)
        for _ in range(3):  # as each phase did
            store.save_run(run)
        store.add_event(run.id, {"at": now().isoformat(), "type": "note", "data": {"text": SECRET}})
        store.save_evidence("1", run.id, {"log": f"connecting with {SECRET}" * 1000})
        store.save_samples(run.id, "fit", {"candidate": [{"log": SECRET}]})
        store.remember("samples", [{"log": SECRET}])
        database.write(lambda it: [each.drop(it) for each in (tables.periods, tables.incidents)])
        database.write(lambda it: it.execute(text("UPDATE alembic_version SET version_num='0001'")))
        if database_url.startswith("sqlite"):
            database.write(lambda it: it.execute(text("PRAGMA user_version = 0")))

    with closing(Database(database_url).open()) as database:
        store = Store(database)
        asked = [store.runs(), store.events(run.id), store.recall("samples")]
        shown = [await each for each in (*asked, store.evidence("1"), store.samples(run.id, "fit"))]
        on_disk = b"".join(file.read_bytes() for file in tmp_path.glob("runs.db*"))
    assert all(SECRET not in str(each) and "[redacted]" in str(each) for each in shown)
    assert SECRET.encode() not in on_disk
