"""What a chat template does: turns a request into a prompt, or refuses it."""

import json
from collections.abc import Collection

from gates.client.wire import Json, text_of

ROLES = ("system", "developer", "user", "assistant", "tool")


class TemplateError(Exception):
    pass


def seen_by_model(request: Json, faults: Collection[str]) -> Json:
    """Returns a chat request with each content as text, less what a faulty template drops."""
    messages = []
    for at, message in enumerate(request["messages"]):
        role, content = message["role"], message.get("content")
        if role not in ROLES or (role == "developer" and "no_developer" in faults):
            raise TemplateError(f"Unexpected message role {role}.")
        if role == "system" and at and "no_late_system" in faults:
            raise TemplateError("System message must be at the beginning.")
        if role == "tool" and isinstance(content, list) and "drops_tool_parts" in faults:
            content = ""
        reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
        if "drops_reasoning" in faults:
            reasoning = ""
        messages.append(message | {"content": text_of(content), "reasoning": reasoning})
    return request | {"messages": messages}


def prompt_text(seen: Json) -> str:
    turns = (
        f"{each['role']}: {each['reasoning']}{each['content']}"
        + "".join(json.dumps(call["function"]) for call in each.get("tool_calls") or [])
        for each in seen["messages"]
    )
    end = "" if seen.get("continue_final_message") else "\n"
    return json.dumps(seen.get("tools") or "") + "\n".join(turns) + end


def thinks(request: Json) -> bool:
    """Tells whether the request leaves thinking on, by any API's switch."""
    switches = (
        (request.get("chat_template_kwargs") or {}).get("enable_thinking") is False,
        (request.get("thinking") or {}).get("type") == "disabled",
        (request.get("reasoning_effort") or (request.get("reasoning") or {}).get("effort"))
        == "none",
    )
    return not any(switches)
