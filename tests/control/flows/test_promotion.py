from tests.support.site import BASELINE, GOOD, ending, verified

ONLY_FIT = {"gates": ["fit"]}


def test_approve_then_roll_back(site):
    original = site.start().engines()[0].id
    passed, rival = site.canary(GOOD), site.canary(GOOD | {"model": "simulated/rival"})
    assert ending(passed) == ("passed", "restored") and site.serving() == BASELINE

    promotion = site.finish(site.approve(passed))

    assert ending(promotion) == ("passed", "promoted") and verified(promotion)
    assert (promotion["kind"], promotion["parent"]) == ("promotion", passed["id"])
    assert site.serving() == "simulated/new" and site.lane()["baseline"]["name"] == "good"
    stale = site.http.post(f"/runs/{rival['id']}/approve")
    assert stale.status_code == 409 and "The baseline has changed" in stale.text

    site.kill()
    assert site.start().serving() == "simulated/new"

    assert ending(site.finish(site.post("/lanes/agents/rollback"))) == ("passed", "promoted")
    assert site.serving() == BASELINE and [each.id for each in site.engines()] == [original]
    assert site.http.post("/lanes/agents/rollback").status_code == 409


def test_automatic_promotion_still_needs_all_six_steps(site):
    site.start(promotion="auto", keep_retired=1)
    broken = GOOD | {"args": {"set": {"sim-fault": "duplicate_call"}}}

    run = site.canary(broken, policy=ONLY_FIT)

    assert ending(run) == ("rejected", "restored") and verified(run)
    assert "direct_tool_call: made 2 calls" in run["reason"] and site.serving() == BASELINE

    for model in ("simulated/second", "simulated/third"):
        assert ending(site.canary(GOOD | {"model": model}, policy=ONLY_FIT)) == (
            "passed",
            "promoted",
        )
    assert {each.recipe.args.model: each.role for each in site.engines()} == {
        "simulated/second": "retired",
        "simulated/third": "lane",
    }
