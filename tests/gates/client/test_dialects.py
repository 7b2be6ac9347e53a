import pytest

from gates.builtin.compatibility.gate import SHAPES
from gates.checks.recordings import Recording
from gates.client.dialects.known import dialect_of
from tests.support import DATA
from tests.support.official_clients import assert_read_alike
from tests.support.simulated import simulated


async def test_the_simulated_engine_is_read_as_the_official_clients_read_it():
    async with simulated("--sim-reasoning-tokens", "9") as target:
        await assert_read_alike(target)


def faults(api, change):
    """Those of a stream from real vLLM, once it is changed."""
    request = SHAPES[f"{api}: two streamed calls"].body
    stream = (DATA / "recorded" / f"two-calls-{api}.sse").read_text()
    found = Recording(request=request, response=change(stream)).findings(hazards=False)
    return [f"{each.code}: {each.message}" for each in found]


def without(word):
    return lambda text: "\n\n".join(e for e in text.split("\n\n") if word not in e.split("\n")[0])


def replacing(old, new, times=-1):
    return lambda text: text.replace(old, new, times)


@pytest.mark.parametrize("api", ["messages", "responses"])
def test_a_sound_stream_has_no_finding(api):
    assert faults(api, str) == []


@pytest.mark.parametrize(
    ("api", "change", "found"),
    [
        ("messages", replacing('n":"tool_use', 'n":"end_turn'), "stop_reason 'end_turn' came with"),
        ("messages", replacing('n":"tool_use', 'n":"tool_calls'), "not one that clients know"),
        ("messages", without("message_stop"), "server_error: the stream ended"),
        ("messages", without("message_start"), "bad_delta: message_start"),
        ("messages", without("content_block_stop"), "bad_delta: a block is never stopped"),
        ("messages", replacing('"index":2', '"index":1'), "bad_delta: the indexes"),
        ("messages", replacing("event: content_block_delta\n", ""), "lacks that name"),
        ("messages", replacing("Rome", "Paris"), "duplicate_call"),
        ("messages", replacing("get_weather", "get_", 1), "unknown_tool"),
        ("messages", replacing('"Rome"', r'"Rome\""'), "bad_arguments"),
        ("responses", without("response.completed"), "server_error: the stream ended"),
        ("responses", without("response.created"), "bad_delta: response.created"),
        ("responses", without("output_item.added"), "never added"),
        ("responses", without("output_item.done"), "other calls than the stream had"),
        ("responses", replacing('"delta":"Rome', '"delta":"Oslo'), "do not add up"),
        ("responses", replacing("Rome", "Paris"), "duplicate_call"),
        ("responses", replacing('"completed","text"', '"failed","text"'), "error inside HTTP 200"),
    ],
)
def test_what_would_trip_a_client_is_found(api, change, found):
    assert found in " ".join(faults(api, change))


def test_a_request_without_its_path_is_told_apart_by_what_only_its_api_has():
    for shape in SHAPES.values():
        if shape.dialect.name != "messages" or {"tools", "system"} & shape.body.keys():
            assert dialect_of(shape.body) is shape.dialect, shape.name
