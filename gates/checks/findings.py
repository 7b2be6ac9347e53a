"""The one reply checker, applied to every reply of every gate."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from gates.checks.loops import stuck_loop
from gates.checks.schemas import violation
from gates.checks.text import (
    ends_in_call,
    find_call,
    find_degeneration,
    find_template_token,
    without_cut_end,
)
from gates.client.reply import Call, Reply
from gates.common.units import clip, clip_beside, count
from gates.results import Finding


class ExpectedCall(BaseModel):
    name: str
    arguments: dict[str, Any] | None = None  # None accepts any


def check_reply(
    request: dict[str, Any], reply: Reply, expected: Sequence[ExpectedCall] | None = None
) -> list[Finding]:
    if reply.error or reply.finish_reason in ("abort", "error"):
        message = reply.error or f"the engine ended the reply with '{reply.finish_reason}'"
        return [Finding(code="server_error", message=message, fatal=reply.lost)]
    tools = {
        tool["function"]["name"]: tool["function"].get("parameters") or {}
        for tool in request.get("tools") or []
        if "function" in tool
    }
    budget = request.get("max_completion_tokens") or request.get("max_tokens")
    cut = reply.finish_reason == "length" or bool(
        budget and (reply.completion_tokens or 0) >= budget
    )
    # What the budget cut off is reported once, as truncation.
    unfinished = cut and reply.calls and not reply.calls[-1].parsed()
    calls = reply.calls[:-1] if unfinished else reply.calls
    findings = [
        *_duplicates(reply.calls, expected or []),
        *_assembly(reply),
        *(finding for call in calls for finding in _arguments(call, tools)),
        *_text(request, reply, tools, cut),
        *_finish_reason(request, reply, cut),
        *_tool_choice(request, reply, cut),
        *stuck_loop(request.get("messages", []), calls),
    ]
    if expected is not None and (not cut or len(reply.calls) > len(expected)):
        findings += _expectation(reply.calls, expected)
    if reply.streamed and not reply.finish_reason:
        findings.append(Finding(code="server_error", message="the stream never finished its reply"))
    if cut:
        place = (
            " in its reasoning" if reply.reasoning and not (reply.content or reply.calls) else ""
        )
        message = f"the reply was cut off{place} at {budget or 'the'} tokens; raise max_tokens"
        findings.append(Finding(code="truncated", message=message))
    elif _blank(reply.content) and not (reply.calls or reply.other_calls):
        findings.append(Finding(code="empty_reply", message="the reply has no content and no call"))
    return findings


def _blank(text: str) -> bool:
    return not re.search(r"[^\s\u200b\ufeff]", text)


def _canonical(arguments: Any) -> str:
    """Returns the same text for equal JSON values: 1.0 is 1, but true is not."""
    whole = json.loads(
        json.dumps(arguments),
        parse_float=lambda text: int(float(text)) if float(text).is_integer() else float(text),
    )
    text = json.dumps(whole, sort_keys=True, ensure_ascii=False)
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _written(call: Call) -> str:
    """Returns the arguments without their escapes, to be judged like any other text."""
    if stalled := re.search(r"(?<!\s)\s{1000,}", str(call.arguments)):  # parsing would hide it
        return stalled[0]
    return re.sub(r"\\(?:u00..|.)", lambda match: json.loads(f'"{match[0]}"'), _signature(call)[1])


def _signature(call: Call) -> tuple[str, str]:
    parsed = call.parsed()
    return call.name, _canonical(call.arguments if parsed is None else parsed)


def _duplicates(calls: list[Call], expected: Sequence[ExpectedCall]) -> Iterator[Finding]:
    wanted = Counter((call.name, _canonical(call.arguments)) for call in expected)
    for (name, arguments), times in Counter(map(_signature, calls)).items():
        if times > max(1, wanted[name, arguments]):
            message = f"sent {name}({clip(arguments)}) {times} times in one reply"
            yield Finding(code="duplicate_call", message=message, excerpt=name)


def _assembly(reply: Reply) -> Iterator[Finding]:
    problems = list(reply.clashes)
    for call in reply.calls:
        problems += [
            f"a call has no {key}" for key in ("id", "type", "name") if not vars(call)[key]
        ]
        if call.type not in ("", "function"):
            problems.append(f"a call has the type {clip(call.type)!r}")
    ids = [call.id for call in reply.calls if call.id]
    if len(set(ids)) < len(ids):
        problems.append("two calls share one id")
    for problem in dict.fromkeys(problems):
        yield Finding(code="bad_delta", message=problem)


def _arguments(call: Call, tools: dict[str, Any]) -> Iterator[Finding]:
    if call.name not in tools:
        message = f"called {clip(call.name)!r}, which the request did not declare"
        yield Finding(code="unknown_tool", message=message, excerpt=call.name)
    schema = tools.get(call.name, {})
    arguments = call.parsed()
    if arguments is None:
        shown = clip(str(call.arguments))
        message = f"the arguments of {call.name} are not a string with one JSON object: {shown}"
        yield Finding(code="bad_arguments", message=message, excerpt=str(call.arguments))
    elif not call.arguments:
        yield Finding(
            code="bad_arguments",
            severity="fault" if schema.get("required") else "warning",
            message=f'the arguments of {call.name} are "" instead of a JSON object',
        )
    elif broken := violation(arguments, schema):
        message = f"the arguments of {call.name} break its schema: {clip(broken, 120)}"
        yield Finding(code="schema_violation", message=message, excerpt=call.arguments)


def _text(
    request: dict[str, Any], reply: Reply, tools: dict[str, Any], cut: bool
) -> Iterator[Finding]:
    # Without `tools`, a client that teaches a call syntax parses it too. With them it is a leak.
    roles = ("user", "tool") if tools else ("user", "tool", "system", "developer")
    asked = "\n".join(
        str(message.get("content") or "")
        for message in request.get("messages", [])
        if message.get("role") in roles
    )
    content = without_cut_end(reply.content) if cut else reply.content
    if leak := find_call(content, tools, asked) or find_template_token(content, asked):
        yield Finding(
            code="markup_leak", message=f"{clip(leak)!r} leaked into content", excerpt=leak
        )
    unanswered = not (reply.calls or reply.other_calls) and reply.finish_reason != "length"
    meant = unanswered and (_blank(reply.content) or ends_in_call(reply.reasoning))
    if meant and (swallowed := find_call(reply.reasoning, tools, asked)):
        message = f"a call stayed in the reasoning: {clip(swallowed)!r}"
        yield Finding(code="swallowed_call", message=message, excerpt=swallowed)
    parts = [("content", reply.content), ("reasoning", reply.reasoning)]
    parts += [(f"call to {call.name}", _written(call)) for call in reply.calls]
    for part, text in parts:
        # A budget may end a reply in the middle of a character.
        if found := find_degeneration(text.removesuffix("\ufffd") if cut else text, asked):
            yield Finding(
                code="degenerate", message=f"the {part} {found[0]}", excerpt=found[1][:200]
            )
            break


def _finish_reason(request: dict[str, Any], reply: Reply, cut: bool) -> Iterator[Finding]:
    def said(reason: str | None) -> str:
        return repr(reply.finish_words.get(reason or "", reason))

    reason, choice = reply.finish_reason, request.get("tool_choice")
    forced = choice == "required" or isinstance(choice, dict)  # vLLM ends these with `stop`
    if reply.finished_early:
        problem = "was sent before the output had ended, and clients stop at the first"
    elif reason not in ("stop", "length", "tool_calls", "content_filter"):
        problem = "is not one that clients know"
    elif reason == "tool_calls" and not reply.calls:
        problem = "came with no call"
    elif cut and reason != "length" and reply.calls and reply.calls[-1].parsed() is None:
        problem = f"came with a call that max_tokens cut off; it must be {said('length')}"
    elif reason == "stop" and reply.calls and not forced:
        problem = f"came with a call; it must be {said('tool_calls')}"
    else:
        return
    yield Finding(code="finish_reason", message=f"{reply.finish_field} {said(reason)} {problem}")


def _tool_choice(request: dict[str, Any], reply: Reply, cut: bool) -> Iterator[Finding]:
    choice = request.get("tool_choice")
    named = choice.get("function", {}).get("name") if isinstance(choice, dict) else None
    allowed = choice.get("allowed_tools") if isinstance(choice, dict) else None
    if allowed:
        choice = allowed.get("mode")
    names = [tool.get("function", {}).get("name") for tool in allowed["tools"]] if allowed else []
    if allowed and any(call.name not in names for call in reply.calls):
        message = "called a tool that tool_choice did not allow"
    elif choice == "none" and reply.calls:
        message = "made a call though tool_choice was 'none'"
    elif (choice == "required" or named) and not (reply.calls or reply.other_calls or cut):
        message = "made no call though tool_choice demanded one"
    elif named and any(call.name != named for call in reply.calls):
        message = f"called another tool though tool_choice named {named}"
    elif request.get("parallel_tool_calls") is False and len(reply.calls) > 1:
        message = f"made {len(reply.calls)} calls though parallel_tool_calls was false"
    else:
        return
    yield Finding(code="tool_choice", message=message)


def _expectation(calls: list[Call], expected: Sequence[ExpectedCall]) -> Iterator[Finding]:
    if len(calls) != len(expected):
        message = f"made {count(len(calls), 'call')} where the request asked for {len(expected)}"
        yield Finding(code="call_count", message=message)
        return
    left = [_signature(call) for call in calls]
    missing = []
    for want in sorted(expected, key=lambda call: call.arguments is None):
        exact = (want.name, _canonical(want.arguments))
        fits = [
            got for got in left if got == exact or (want.arguments is None and got[0] == want.name)
        ]
        if fits:
            left.remove(fits[0])
        else:
            missing.append(want)
    for want, (got_name, got) in zip(missing, left, strict=True):
        arguments = _canonical(want.arguments)
        wanted = "" if want.arguments is None else f"({clip_beside(arguments, got)})"
        message = f"called {got_name}({clip_beside(got, arguments)}) instead of {want.name}{wanted}"
        yield Finding(code="wrong_value", message=message, excerpt=got)
