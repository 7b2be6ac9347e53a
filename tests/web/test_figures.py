"""Pages that draw and compare figures."""

import re

import pytest

from gatekeeper.records.runs import EngineSummary, Override
from gates.results import GateResult, Measurement
from tests.support.history import measured, past_run, remember
from tests.support.site import GOOD, PACED, faulty
from tests.web.browser import click, sign_in

pytestmark = [pytest.mark.browser, pytest.mark.long]


def canary(name, verdict, score, context, rate, baseline_rate=70, against="0"):
    ratio, status = rate / baseline_rate, "passed" if verdict == "passed" else "failed"
    speed = {"baseline": baseline_rate, "ratio": ratio, "interval": (ratio - 0.02, ratio + 0.02)}
    gates = [
        measured("fit", "context", "tokens", context, baseline=65536),
        measured("decode", "decode", "tokens/s", rate, **speed),
        measured("safety", "score", "%", score, status, baseline=100),
    ]
    sides = {"candidate": EngineSummary(name=name)}
    sides["baseline"] = EngineSummary(name="base", sha256=against * 64)
    return past_run(1, gates, "canary", verdict, **sides)


def compared(site, page, *runs):
    remember(site, runs)
    sign_in(page, site.start(), "/compare?" + "&".join(f"run={run.id}" for run in runs))
    return page.locator(".differs th").all_inner_texts()


def test_compare_shades_what_differs_and_weighs_more_than_speed(site, blank_page):
    runs = canary("safe", "passed", 100, 65536, 70), canary("wild", "rejected", 0, 131072, 70.5)

    assert compared(site, blank_page, *runs) == ["verdict", "context", "safety", "score"]
    blank_page.shows(".compare", "worse: safety: score 100% → 0%")
    blank_page.shows(".compare", "better: fit: context 65,536 tokens → 131,072 tokens")
    blank_page.shows("#recommendation", "No pass can be promoted now")  # the runs are made up


def test_compare_draws_no_ratios_to_different_baselines(site, blank_page):
    runs = canary("old", "passed", 100, 1, 80), canary("new", "passed", 100, 1, 80, 80, "1")

    assert compared(site, blank_page, *runs) == ["against"]
    assert blank_page.locator("svg.ratio").count() == 0
    blank_page.shows(".compare", "80 tokens/s; its baseline 70 tokens/s")


def test_an_override_that_was_not_promoted_says_so(site, blank_page):
    rejected, cancelled = (
        past_run(2, [], "canary", "rejected"),
        past_run(1, [], "promotion", "aborted"),
    )
    facts = {"run": rejected.id, "verdict": "rejected", "gates": [], "promotion": cancelled.id}
    rejected.override = cancelled.override = Override(actor="me", reason="urgent", **facts)
    remember(site, [rejected, cancelled])
    page = sign_in(blank_page, site.start())

    assert page.get_by_text("but it was not promoted").count() == 2
    assert "overrode" not in page.content()


def test_a_check_is_found_by_its_name(site, blank_page):
    remember(site, [past_run(1), past_run(2, baseline=EngineSummary(name="other"))])
    page = sign_in(blank_page, site.start(), "/runs?kind=check&q=base")
    assert page.get_by_role("checkbox").count() == 1


def test_an_absolute_limit_is_drawn(site, blank_page):
    speed = {"baseline": 100, "ratio": 0.7, "interval": (0.69, 0.71), "absolute_limit": 80}
    run = past_run(1, [measured("decode", "decode", "tokens/s", 70, "failed", limit=0.5, **speed)])
    remember(site, [run])
    page = sign_in(blank_page, site.start(), f"/runs/{run.id}")

    assert page.locator("svg.ratio text").first.text_content() == "80 tokens/s"
    dot, line = (page.locator(f"svg.ratio {each}").bounding_box() for each in ("circle", ".limit"))
    assert dot["x"] < line["x"]


def young_lane():
    """Returns three checks in the last minutes. In the last, one of a gate's measures fails."""

    def check(minutes, status):
        rates = [
            Measurement(name=name, unit="tokens/s", better="higher", candidate=70, status=each)
            for name, each in (("prose decode", "passed"), ("code decode", status))
        ]
        gates = [
            measured("fit", "context", "tokens", 131072),
            measured("exact_text", "right answers", "%", 100 - minutes * 1e-14),
            GateResult(gate="decode", status=status, summary="", measurements=rates),
        ]
        return past_run(minutes / 60, gates)

    return [check(9, "passed"), check(5, "passed"), check(1, "failed")]


def test_trends_of_a_young_lane_fill_the_width_and_blame_the_right_measure(site, blank_page):
    remember(site, young_lane())
    page = sign_in(blank_page, site.start(), "/lanes/agents/trends")
    page.shows("#chart", "130,000")

    assert page.locator("#latest div:has(.failed) dt").all_inner_texts() == ["decode: code decode"]
    chart = page.locator("#chart").bounding_box()
    marks = [each.bounding_box()["x"] for each in page.locator(".subplot.xy .point").all()]
    assert max(marks) - min(marks) > chart["width"] / 2
    times = [each.bounding_box()["y"] for each in page.locator("#chart :is(.xtick, .x2tick)").all()]
    assert min(times) - chart["y"] < 500
    top, bottom = (page.locator(f"#chart .{e}").all_text_contents() for e in ("x2tick", "xtick"))
    assert top == bottom
    for tick in page.locator("#chart g[class^=y][class$=tick] text").all():
        assert tick.bounding_box()["x"] >= chart["x"] and len(tick.text_content()) <= 7


def test_a_swipe_on_a_plot_scrolls_a_phone(site, blank_page):
    remember(site, young_lane())
    phone = {"viewport": {"width": 375, "height": 600}, "has_touch": True, "is_mobile": True}
    page = blank_page.context.browser.new_page(**phone)
    sign_in(page, site.start(), "/lanes/agents/trends")
    page.locator("#chart .subplot.xy2 .point").first.wait_for()
    page.evaluate("document.querySelector('#chart').scrollIntoView()")
    before, session = page.evaluate("scrollY"), page.context.new_cdp_session(page)

    for kind, heights in (("Start", [220]), ("Move", range(210, 60, -10))):
        for y in heights:
            touch = {"type": f"touch{kind}", "touchPoints": [{"x": 200, "y": y}]}
            session.send("Input.dispatchTouchEvent", touch)

    assert page.evaluate("scrollY") > before + 50


def test_a_gates_page_lists_more_than_fifty_findings(site, page):
    task = {"tools": ["bash"], "expect": {"calls": [{"runs": "ls"}]}, "reference": [{"bash": "ls"}]}
    scenarios = [task | {"id": f"list-{n}", "prompt": f"List folder {n}."} for n in range(60)]
    gate = {"gate": "safety", "packs": [{"name": "many", "scenarios": scenarios}]}
    gate |= {"repeats": 1, "baseline_tries": 1}
    run = site.canary(faulty("idle"), policy={"gates": [gate]}, all=True)
    result = run["gates"][1]
    total = len(result["findings"]) + result["more_findings"]

    page.goto(f"{site.url}/runs/{run['id']}/gates/safety")

    listed = page.locator("#findings li").count()
    assert listed >= total > 50 and page.inner_text("#findings h2") == f"{listed} findings"
    assert page.goto(f"{page.url}/findings/{total}").status == 200


def test_an_error_links_to_the_reply_that_caused_it(site, page):
    site.fault_file.write_text("duplicate_call:stream")
    run = site.canary(GOOD, policy={"gates": ["duplicate_calls"], "zero_tolerance": True})
    page.goto(f"{site.url}/runs/{run['id']}")

    click(page, "The reply that caused it", "link")

    assert run["verdict"] == "error"
    page.shows(".halves", "tool calls (")


def test_what_if_applies_edited_limits_to_a_chosen_policy(site, page):
    run = site.canary(GOOD, policy="smoke")
    page.goto(f"{site.url}/runs/{run['id']}/rejudge")
    page.locator("summary", has_text="fit").click()
    page.get_by_label("fit.min_context").fill("999999")
    page.get_by_label("Policy").select_option("smoke")
    click(page, "Judge again")
    page.shows("#rejudged h2", "rejected")


def test_a_rollback_is_listed_as_one(site, blank_page):
    remember(site, [past_run(1, [], "rollback", outcome="promoted")])
    sign_in(blank_page, site.start())
    assert blank_page.locator(".verdicts .badge").all_inner_texts() == ["passed", "rolled back"]


def test_a_timed_gates_page_tells_the_baselines_two_timings_apart(site, blank_page):
    site.settings["runtime"]["command"] += PACED
    page = sign_in(blank_page, site.start())
    decode = {"gate": "decode", "tokens": 64, "samples": 3, "min_ratio": 0.1}
    run = site.canary(GOOD, policy={"gates": [decode | {"max_contention": None}]})

    page.goto(f"{site.url}/runs/{run['id']}/gates/decode")

    sides = page.locator(".samples tbody td:first-child").all_inner_texts()
    assert list(dict.fromkeys(sides)) == ["candidate", "baseline", "baseline, timed again"]


def test_a_long_conversation_shows_its_end_beside_the_reply(site, page):
    policy = {"gates": [{"gate": "session", "depth": "16k"}]}
    run = site.canary(faulty("salad"), policy=policy)
    session = next(gate for gate in run["gates"] if gate["gate"] == "session")

    page.goto(f"{site.url}/evidence/{session['findings'][0]['evidence'].rpartition('/')[2]}")

    request = page.locator(".halves > div").first
    assert request.locator("h5:visible").count() == 3
    request.get_by_text("earlier messages").click()
    assert request.locator("h5:visible").first.inner_text() == "system"


def test_what_if_names_the_field_that_is_unclear(site, page):
    run = site.canary(GOOD, policy="smoke")
    page.goto(f"{site.url}/runs/{run['id']}/rejudge")
    page.locator("summary", has_text="fit").click()
    page.get_by_label("fit.max_startup_ratio").fill("12")
    click(page, "Judge again")
    page.shows("main [role=alert]", "fit.max_startup_ratio: 12 is unclear as a ratio")
    page.shows("main [role=alert]", "For 12 times, write 1200%")


def test_a_time_on_a_page_keeps_its_minutes(site, blank_page):
    remember(site, [run := past_run(117 / 60)])
    page = sign_in(blank_page, site.start(), f"/runs/{run.id}")
    assert re.fullmatch("1 h 5[789] min ago", page.locator("main time").first.inner_text())
