"""Chat templates that are really broken, on real vLLM."""

import pytest

from tests.scripted.lane import QWEN3_CODER
from tests.support.site import ending

pytestmark = [pytest.mark.scripted, pytest.mark.long, pytest.mark.timeout(1800)]

EACH_MESSAGE = "{%- for message in messages -%}"
REFUSES = """
{%- if message.role == "developer" or (message.role == "system" and not loop.first) -%}
  {{- raise_exception("Unexpected " ~ message.role ~ " message.") -}}
{%- endif -%}"""
# Each is a change to the template, and shapes that it must lose.
FAULTS = {
    "refuses": (
        {EACH_MESSAGE: EACH_MESSAGE + REFUSES},
        {"chat: a later system message", "chat: the developer role"},
    ),
    "drops": (
        {
            "{{- text_of(message) -}}": '{{- text_of(message) if message.role != "tool" -}}',
            "if message.reasoning %}": "if message.thoughts %}",
            "enable_thinking is false": "enable_thinking is not true",
        },
        {
            "chat: a tool result as text parts",
            "chat: replayed reasoning_content",
            "messages: replayed thinking",
            "responses: a call and its output",
            "chat: reasoning",
        },
    ),
}


@pytest.mark.parametrize("rehearse", [False, True])
def test_each_is_rejected_for_the_shapes_that_it_loses(scripted, rehearse):
    site = scripted.site
    scripted.run_engine(scripted.model("sound"), QWEN3_CODER)
    scripted.init_and_serve(rehearse=rehearse)
    (site.folder / "shapes.yaml").write_text(
        "gates: [{gate: fit, full_context: false}, compatibility]"
    )

    for name, (changes, shapes) in FAULTS.items():
        model = scripted.model(name)
        template = site.folder / "models" / name / "chat_template.jinja"
        for old, new in changes.items():
            text = template.read_text()
            assert old in text
            template.write_text(text.replace(old, new))

        every_shape = [] if rehearse else ["--all"]  # a trial ends once the loss is obvious
        _, run = scripted.run("submit", model, "--policy", "shapes.yaml", *every_shape)

        assert ending(run) == ("rejected", "untouched" if rehearse else "restored")
        (failed,) = [gate for gate in run["gates"] if gate["status"] == "failed"]
        named = {": ".join(each["message"].split(": ")[:2]) for each in failed["findings"]}
        # Only a model can show whether it thinks.
        assert shapes - named <= ({"chat: reasoning"} if rehearse else set())
        assert "chat: text parts" not in named
