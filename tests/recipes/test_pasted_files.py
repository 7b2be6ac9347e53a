"""Files as they arrive from web pages, terminals and failed exports."""

import pytest

from gatekeeper.cli.candidates import read_candidates
from gates.common.errors import InputError

CANDIDATE = "name: a\nenv:\n  MODE: fast\n"


def read(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return read_candidates(str(folder / name), None, None, {})[0]


@pytest.mark.parametrize("text", [f"```yaml\n{CANDIDATE}```\n", CANDIDATE.replace(" ", "\xa0")])
def test_yaml_from_a_web_page_is_read(tmp_path, text):
    assert read(tmp_path, "a.yaml", text).env == {"MODE": "fast"}


def test_colour_codes_are_dropped(tmp_path):
    assert read(tmp_path, "a.txt", "\x1b[32mvllm\x1b[0m serve org/model").name == "org/model"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "", "is empty"),
        ("a.txt", "vllm serve org/model \u2014enforce-eager", "typeset"),
        ("a.txt", "vllm serve org/model --served-model-name \u201cagent\u201d", "typeset"),
        ("a.yaml", CANDIDATE.replace("  ", "\t"), "line 3.*not tabs"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, text)


def test_a_gguf_file_is_a_model_and_not_a_candidates_file(tmp_path):
    (path := tmp_path / "model Q2_K.gguf").write_bytes(b"GGUF\x03\0\0\0\xff")
    (candidate,) = read_candidates(str(path), None, None, {})
    assert (candidate.name, candidate.model) == ("model Q2_K.gguf", str(path))
