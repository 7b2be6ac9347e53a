"""llama-server and SGLang, on stand-ins that answer as their source does."""

import pytest
from starlette.responses import JSONResponse

from gatekeeper.control.candidates.feasibility import hopeless_arguments
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.overlay import Overlay
from gatekeeper.recipes.recipe import Image, Placement, Recipe
from gates.client.endpoint import Endpoint, ServedModel
from gates.engine.metrics import EngineMetrics
from gates.engine.registry import recognise
from tests.support.simulated import serving

SGLANG = {"id": "agent", "owned_by": "sglang", "root": "agent", "max_model_len": 8192}
LLAMA = {"id": "agent", "owned_by": "llamacpp", "meta": {"n_ctx": 2048, "n_ctx_train": 131072}}


def recipe(line, **more):
    return Recipe(command=line.split(), **more)


@pytest.mark.parametrize(
    ("entry", "pages", "checkpoint", "context"),
    [
        (SGLANG, {"/model_info": {"model_path": "org/model"}}, "org/model", 8192),
        (SGLANG, {"/get_model_info": {"model_path": "org/model"}}, "org/model", 8192),
        (SGLANG, {}, None, 8192),
        (LLAMA, {}, None, 2048),
        (LLAMA | {"meta": None}, {}, None, None),
    ],
)
async def test_an_engine_is_read_by_its_own_profile(entry, pages, checkpoint, context):
    pages = pages | {"/v1/models": {"data": [entry]}}

    async def engine(scope, receive, send):
        if scope["type"] == "http":
            page = pages.get(scope["path"])
            await JSONResponse(page, 200 if page else 404)(scope, receive, send)

    async with serving(engine) as url, Endpoint(url) as endpoint:
        assert await endpoint.models() == [ServedModel("agent", checkpoint, context)]


def test_sglang_is_given_one_served_name():
    baseline = recipe("vllm serve m --served-model-name a b")
    overlay = Overlay(Candidate(name="a", recipe={"command": "sglang serve --model m"}), baseline)
    assert overlay.finish(overlay.draft(), ["a", "b"]).args.served_names == ["a"]


@pytest.mark.parametrize(
    ("line", "is_hopeless"),
    [
        ("llama-server -m a.gguf -c 2048", True),
        ("llama serve -hf org/repo --ctx-size 2048", True),
        ("llama-server -m a.gguf -c 0", False),
        ("llama-server -m a.gguf -c 131000", False),
        ("llama-server -m a.gguf -c 2048 --ctx-size 131072", False),
        ("sglang serve --model m --context-length 2048", True),
    ],
)
def test_a_context_that_is_declared_too_small_is_hopeless(line, is_hopeless):
    assert bool(hopeless_arguments(recipe(line), recipe(line), [], 131072)) == is_hopeless


def test_llama_serve_is_llama_server():
    assert recognise(["/opt/vllm/bin/llama", "serve"]) is recognise(["llama-server"])


@pytest.mark.parametrize(
    ("flags", "more", "port"),
    [
        ("", {}, "8080"),
        ("", {"env": {"LLAMA_ARG_PORT": "7000"}}, "7000"),
        ("--port 7001", {"env": {"LLAMA_ARG_PORT": "7000"}}, "7001"),
        ("", {"placement": Placement(ports={"9931/tcp": []})}, "9931"),
        ("", {"options": {"container": {"ports": [{"containerPort": 9931}]}}}, "9931"),
    ],
)
def test_llama_servers_port(flags, more, port):
    assert recipe(f"llama-server -m a.gguf {flags}", **more).args.port == port


def test_another_image_of_llama_server_is_told_the_lanes_port():
    image = Image(id="1", entrypoint=["/app/llama-server"])
    placement = Placement(ports={"8080/tcp": []})
    baseline = recipe("-m a.gguf -a agent", image="llama:1", pinned=image, placement=placement)
    overlay = Overlay(Candidate(name="a", image="llama:2"), baseline)
    draft = overlay.draft().model_copy(update={"pinned": image})
    assert overlay.finish(draft, ["agent"]).args.get("--port") == ["8080"]


@pytest.mark.parametrize(
    ("line", "speculates"),
    [
        ("llamacpp:spec_decode_num_draft_tokens_total 0", False),
        ("llamacpp:spec_decode_num_draft_tokens_total 5", True),
        ("vllm:spec_decode_num_draft_tokens_total 0", True),
    ],
)
def test_a_counter_at_zero_shows_speculation_only_in_vllm(line, speculates):
    assert EngineMetrics.parse(line).speculates == speculates
