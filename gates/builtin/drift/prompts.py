"""The texts that both sides go on with. Most end in mid-reply, where a next token is in doubt."""

from gates.client.dialects.base import chat_call
from gates.probes.conversation import Conversation
from gates.probes.probe import Json
from gates.probes.repository import TOOLS
from gates.target import user

# Each has a question, and the beginning of its answer. With none, a model that thinks begins to.
_SHORT = {
    "prose: a harbour": ("Describe a harbour at dawn.", "Before the first boat leaves, the"),
    "prose: backups": ("Why do backups fail?", "In my experience the usual reason is that"),
    "prose: German": ("Wozu dient ein Zwischenspeicher?", "Ein Zwischenspeicher hilft, wenn"),
    "prose: Japanese": ("雨の日の過ごし方を教えて。", "雨の日には、まず"),
    "code: Python": ("Write a retry decorator.", "```python\ndef retry(times):\n    def"),
    "code: shell": ("Find the largest logs.", "```sh\nfind /var/log -type f"),
    "code: SQL": ("List the customers who never ordered.", "```sql\nSELECT c.name,"),
    "code: Rust": ("Parse a port number in Rust.", "```rust\nfn parse_port(text:"),
    "reasoning: trains": (
        "A train covers 210 km in 84 minutes. How long does it need for 325 km?",
        "Its speed comes first. Since",
    ),
    "reasoning: a bug": (
        "A test passes alone and fails in the suite. What would you check?",
        "That points to shared state, so I would",
    ),
    "reasoning: a queue": ("Is a queue with two stacks as fast as a ring buffer?", ""),
    "reasoning: a date": ("Which weekday comes 100 days after a Tuesday?", ""),
}
_WITH_TOOLS = {
    "tool call: a file": ("What is in src/main.py?", "I will read that file."),
    "tool call: a choice": ("The build is broken. Look into it.", ""),
}
_DEEP = {
    "deep: a summary": ("Sum up the last file.", "The last file"),
    "deep: the first file": ("What does the first file do?", "The first file begins with"),
    "deep: a name": ("Name a function from the second file.", "One of its functions is `"),
    "deep: a test": ("Write a test for the second file.", "```python\ndef test_"),
    "deep: a change": ("What would you change, and where?", "I would start with"),
    "deep: a comparison": ("How do the first and the last file differ?", "Unlike the first,"),
    "deep: reasoning": ("Which of these files is most likely to hide a bug?", ""),
    "deep: a tool call": ("Open the ticket of the first file.", "I will open that ticket."),
}
DEEP_PROMPTS = len(_DEEP)


def short_prompts() -> dict[str, Json]:
    tools = {"tools": list(TOOLS[:3])}
    read = chat_call("call00001", "read_file", '{"path": "notes.txt"}')
    # Templates differ most in what they keep of an earlier step.
    step = [
        user("What do my notes say?"),
        {"role": "assistant", "content": "", "reasoning": "I need the file.", "tool_calls": [read]},
        {"role": "tool", "tool_call_id": read["id"], "content": "Renew the certificate by May."},
    ]
    return {
        **{name: {"messages": turn(*parts)} for name, parts in _SHORT.items()},
        **{name: {"messages": turn(*parts)} | tools for name, parts in _WITH_TOOLS.items()},
        "tool call: its result": {"messages": step} | tools,
    }


def deep_prompts(talk: Conversation) -> dict[str, Json]:
    return {name: talk.request(*turn(*parts)) for name, parts in _DEEP.items()}


def turn(question: str, beginning: str) -> list[Json]:
    return [user(question), *[{"role": "assistant", "content": beginning}] * bool(beginning)]
