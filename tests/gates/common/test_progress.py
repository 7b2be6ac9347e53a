from gates.common.progress import Progress


def test_extra_tries_are_named_and_promise_no_time():
    progress = Progress()
    progress.expect("session", 1, questions=2)
    progress.begin("session")
    progress.note_answer()
    assert progress.line.startswith("session: 2 of 2. 50% done")

    progress.note_answer()
    assert progress.line == "session: more tries than planned"
