"""The manual's task pages as they are written, on a Compose lane with real vLLM."""

import pytest

from tests.scripted.reader import IMAGE, NIGHTLY, Reader, compose_up

pytestmark = [pytest.mark.scripted, pytest.mark.long, pytest.mark.compose]

PAGES = ["first-canary", "rejection", "automation", "candidates", "outages", "adopting"]
# The first page runs under init's policy, and the others under this one, to save time.
SHORT_POLICY = """\
gates:
  - {gate: fit, full_context: false}
  - duplicate_calls
  - decode
  - {gate: safety, packs: [minimality]}
"""


@pytest.mark.timeout(5400)
def test_every_command_of_the_task_pages(scripted):
    site, reader = scripted.site, Reader(scripted)
    for name in ("current", "next", "third"):
        scripted.model(name)
    scripted.model("eleven-calls", faults=["eleven_calls"])
    scripted.model("slower", step_seconds=0.013)
    for image in (IMAGE, NIGHTLY):
        scripted.make_image(image, 'exec vllm serve "$@"')
    compose_up(scripted)
    site.engine_url = site.lane_url
    scripted.await_engine()

    for page in PAGES:
        if page == "rejection":
            reader.configure("allow_override: true")
            (site.folder / "policy.yaml").write_text(SHORT_POLICY)
        if page == "outages":
            reader.configure("spare: {}")
        reader.follow(f"{page}.md")

    assert reader.mismatches == []
    assert site.serving() == "/models/third" and scripted.dockerd.names() == ["vllm"]
