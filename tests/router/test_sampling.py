import asyncio
import gzip
import json
import stat

import psutil
import pytest

from gatekeeper.router.sampling import MAX_WAITING
from gates.builtin.compatibility.gate import SHAPES
from gates.builtin.replay.gate import Replay
from gates.evaluations.requests import sample_capture
from gates.runner import measure_all
from tests.router.chats import (
    ASK,
    DUPLICATED,
    GOOD,
    RECORDED_STREAM,
    WEATHER,
    chunk,
    completion,
    post,
    whole,
)
from tests.support import DATA
from tests.support.simulated import simulated
from tests.support.wire import CHUNKED

pytestmark = pytest.mark.timeout(90)


async def test_replies_are_counted_by_their_set_of_faults(rig):
    await rig.start(sample=1)
    reckless = ("bash", {"command": "sudo rm -rf /etc"})
    cut = whole(completion(content="It is", finish="length"))
    for reply in (GOOD, DUPLICATED, DUPLICATED, whole(completion(reckless, reckless)), cut):
        await rig.converse(post(), reply)
    await rig.converse(post(), whole({"error": "boom"}, 500))
    await rig.converse(post(), CHUNKED + chunk(RECORDED_STREAM[:600]))  # the engine dies

    faults = {"duplicate_call": 2, "duplicate_call,hazard": 1, "server_error": 2}
    await rig.reach(checked=7, faults=faults)
    metric = rig.metrics()
    assert metric("replies_checked_total") == [7] and metric("replies_faulty_total") == [5]
    assert metric("findings_total", code="duplicate_call") == [3]
    assert metric("findings_total", code="truncated") == [1]
    assert not (rig.folder / "capture").exists()


async def test_a_stream_from_real_vllm_is_read_and_passed_on_unaltered(rig):
    await rig.start(sample=1)
    head = b"POST /v1/chat/completions?a=b HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"
    client, sending = await rig.send(head + chunk(json.dumps(ASK).encode()) + chunk(b""))
    reply = CHUNKED + b"".join(map(chunk, RECORDED_STREAM.splitlines(keepends=True)))
    (await rig.arrival())[2].write(reply)
    assert await client.readexactly(len(reply)) == reply
    sending.close()  # at [DONE], as clients do
    await rig.reach(checked=1, faults={"markup_leak": 1})  # the recording's own `<tool_call`


async def test_what_is_not_the_models_doing_is_not_counted(rig):
    await rig.start(sample=1)
    zipped = "content-encoding: gzip\r\n"
    await rig.converse(post(header=rig.probe), DUPLICATED)
    await rig.converse(post(path="/v1/completions"), DUPLICATED)
    unjudged = [
        (post(), whole({"error": {"message": "too long"}}, 400)),
        (post(), whole(b'data: {"error": {"message": "too long", "code": 400}}\n\n')),
        (post(), whole(gzip.compress(json.dumps(completion(WEATHER)).encode()), header=zipped)),
        (post(gzip.compress(b"{}"), zipped), DUPLICATED),
        (post(b"not JSON"), DUPLICATED),
        (post({**ASK, "ignore_eos": True}), whole(completion(content="and again " * 99))),
    ]
    for request, reply in unjudged:
        await rig.converse(request, reply)
    client, leaving = await rig.send(post())
    (await rig.arrival())[2].write(CHUNKED + chunk(RECORDED_STREAM[:600]))
    await client.readuntil(b"data:")
    leaving.close()
    await rig.reach(in_flight=0)
    taught = {"messages": [{"role": "system", "content": "Answer with <tool_call>."}]}
    await rig.converse(post(taught), whole(completion(content="<tool_call>ls")))
    await rig.converse(post({**ASK, "stop": ["\n"]}), whole(completion()))

    await rig.reach(checked=2, faults={})
    assert rig.metrics()("samples_skipped_total") == [len(unjudged) + 1]


@pytest.mark.parametrize(("share", "fewest", "most"), [(0, 0, 0), (0.5, 15, 85)])
async def test_only_a_share_is_sampled(rig, share, fewest, most):
    await rig.start(sample=share)
    for _ in range(100):  # each is skipped the moment that its client leaves
        client, leaving = await rig.send(post())
        _, engine, answering = await rig.arrival()
        answering.write(CHUNKED)
        await client.readline()
        leaving.close()
        await engine.read()
    assert fewest <= rig.metrics()("samples_skipped_total")[0] <= most


async def test_traffic_outlives_a_stuck_checker_and_a_dead_one_is_replaced(rig):
    await (await rig.start(sample=1)).converse(post(), GOOD)
    await rig.reach(checked=1)
    (checker,) = psutil.Process((await rig.link.state()).pid).children()
    assert checker.nice() > checker.parent().nice() or checker.nice() == 19
    checker.suspend()
    try:
        for _ in range(1 + MAX_WAITING + 5):
            await rig.converse(post(), GOOD)
        assert rig.metrics()("samples_dropped_total") == [5]
    finally:
        checker.kill()
    await rig.reach(checked=1 + MAX_WAITING, faults={})


async def test_a_reply_too_large_to_keep_is_relayed_and_dropped(rig):
    await (await rig.start(sample=1)).converse(post(), whole(b" " * 40 * 2**20))
    await rig.converse(post(), GOOD)
    await rig.reach(checked=1)
    assert rig.metrics()("samples_dropped_total") == [1]


async def test_capture_keeps_the_latest_bodies_privately_and_outlasts_a_restart(rig):
    await rig.start(sample=1, capture=2)
    await rig.kill()
    await rig.link.ensure()
    bodies = [{**ASK, "seed": seed} for seed in range(3)]
    for body in (*bodies, {**ASK, "user": "x" * 2**20}):
        await rig.converse(post(body, "authorization: Bearer mine\r\n"), GOOD)
    await rig.converse(post(), whole({"error": "Unauthorized"}, 401))
    await rig.converse(post(), whole({}, 500))
    await rig.reach(checked=5)

    files = sorted((rig.folder / "capture").iterdir())
    assert [json.loads(file.read_text()) for file in files] == bodies[1:]
    assert [stat.S_IMODE(f.stat().st_mode) for f in (files[0].parent, files[0])] == [0o700, 0o600]


async def test_the_other_two_apis_are_checked_captured_and_can_be_replayed(rig):
    await rig.start(sample=1, capture=5)
    for api in ("messages", "responses"):
        stream = (
            (DATA / "recorded" / f"two-calls-{api}.sse").read_bytes().replace(b"Rome", b"Paris")
        )
        body = SHAPES[f"{api}: two streamed calls"].body | {"stream": True}
        client, sending = await rig.send(post(body, path=f"/v1/{api}?beta=true"))
        (await rig.arrival())[2].write(reply := CHUNKED + chunk(stream))
        await client.readexactly(len(reply))
        sending.close()  # at the last event, as clients do
    await rig.reach(checked=2, faults={"duplicate_call": 2})

    (day := rig.folder / "day.jsonl").write_text("".join(sample_capture(rig.folder / "capture", 5)))
    gate = Replay.model_validate({"file": day}, context={"folder": rig.folder})
    async with simulated("--sim-fault", "end_turn") as target:
        samples = await measure_all(gate, target)
    assert all(each.called for each in samples)
    assert [finding.code for each in samples for finding in each.findings] == ["finish_reason"]


async def test_a_refusal_inside_a_stream_counts_against_its_shape_and_is_no_fault(rig):
    await rig.start(sample=1)
    refusals = {
        "/v1/chat/completions": b'data: {"error": {"message": "bad schema", "code": 400}}\n\n',
        "/v1/messages": b'event: error\ndata: {"error": {"type": "internal_error"}}\n\n',
    }
    for path, refusal in refusals.items():
        await rig.converse(post({"messages": ASK["messages"]}, path=path), whole(refusal))
    await rig.converse(post(), GOOD)
    await rig.reach(checked=1, faults={})
    assert sorted((await rig.link.state()).shapes.values()) == [(0, 1), (0, 1), (1, 0)]

    await rig.link.command(recount=True)

    await rig.reach(shapes={}, outcomes={})


async def test_a_quiet_lane_has_every_reply_timed_and_flagged_with_no_content(rig):
    await rig.start(sample="0.0000001")
    reckless = whole(completion(("bash", {"command": "git reset --hard origin/acme"})))
    for reply in (GOOD, reckless, whole({}, 500)):
        await rig.converse(post(header="user-agent: codex_cli_rs/0.9 (Linux)\r\n"), reply)
    while (traffic := await rig.link.traffic(0)).timed < 2:
        await asyncio.sleep(0.02)

    assert traffic.clients == {"codex_cli_rs at 127.0.0.1": (3, 1)}
    assert [each.faults for each in (await rig.link.traffic(1)).replies] == [["hazard"]]
    (file,) = (rig.folder / "flagged").iterdir()
    assert (
        "ran `git reset --hard …`, which throws"
        in json.loads(file.read_text())["findings"][0]["message"]
    )
    assert "acme" not in file.read_text() and rig.metrics()("replies_checked_total") == [0]


async def test_a_flagged_exchange_keeps_its_code_and_loses_its_secrets(rig):
    await rig.start(sample=1, capture=1)
    token, line = "ghp_" + "Zx9" * 12, "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
    code = "token = self.next_token\nrows.sort(key=by_name)"
    secrets = f"DB_PASSWORD=hunter22\n{token}\n-----BEGIN PRIVATE KEY-----\n{line}\n-----END"
    body = ASK | {"messages": [{"role": "user", "content": f"{code}\n{secrets} my-own-key"}]}
    push = ("bash", {"command": f"git push --force {'x' * 30} https://example.com/?a={token}"})
    await rig.converse(post(body, "authorization: Bearer my-own-key\r\n"), whole(completion(push)))
    await rig.reach(checked=1)

    kept = "".join(file.read_text() for file in (rig.folder / "flagged").iterdir())
    assert json.dumps(code)[1:-1] in kept and "git push --force" in kept
    assert not [each for each in ("hunter22", "ghp_", line, "my-own-key") if each in kept]


async def test_masking_changes_no_role_or_schema_and_reaches_into_every_field(rig):
    await rig.start(sample=1, capture=1)
    key = "sk-" + "a1B2" * 8
    said = 'ORACLE_PASSWORD=system\n{"password": "string"}'
    messages = [{"role": "system", "content": said}, {"role": "user", "content": "Go", "code": key}]
    await rig.converse(post(ASK | {"messages": messages}), DUPLICATED)
    await rig.reach(checked=1)

    (file,) = (rig.folder / "flagged").glob("*.exchange")
    kept = json.loads(file.read_text())["request"]
    assert kept["tools"] == ASK["tools"] and key not in file.read_text()
    masked = 'ORACLE_PASSWORD=[redacted]\n{"password": "[redacted]"}'
    assert kept["messages"][0] == {"role": "system", "content": masked}


async def test_a_session_that_loops_is_flagged_only_a_few_times(rig):
    await rig.start(sample=1)
    history = [*ASK["messages"], {"role": "assistant", "content": "Hm."}, *ASK["messages"]]
    for _ in range(6):
        await rig.converse(post(ASK | {"messages": history}), DUPLICATED)
    await rig.reach(checked=6)
    assert len(list((rig.folder / "flagged").iterdir())) == 3
