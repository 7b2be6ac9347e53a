"""Files as they arrive from web pages, terminals and failed exports."""

import shlex
from pathlib import Path

import pytest

from gatekeeper.cli.candidates import read_candidates, understood
from gates.common.errors import InputError

CANDIDATE = "name: a\nenv:\n  MODE: fast\n"


def read(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return read_candidates(str(folder / name), None, None, {})[0]


@pytest.mark.parametrize("text", [f"```yaml\n{CANDIDATE}```\n", CANDIDATE.replace(" ", "\xa0")])
def test_yaml_from_a_web_page_is_read(tmp_path, text):
    assert read(tmp_path, "a.yaml", text).env == {"MODE": "fast"}


def test_colour_codes_are_dropped(tmp_path):
    pasted = read(tmp_path, "a.txt", "\x1b[32mvllm\x1b[0m serve org/model")
    assert understood(pasted).args.model == "org/model"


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


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("vllm serve <your model here> -tp 2", "<your model here> is a placeholder"),
        ("vllm serve m --port=<port> -tp 2", "--port=<port> is a placeholder"),
        ('vllm serve "<MODEL>"', "<MODEL> is a placeholder"),
        ("docker run -v <folder>:/m image m", "is a placeholder"),
        ("vllm serve m -tp <2> --seed 1", "<2> is a placeholder"),
        ("vllm serve m -tp <1|2|4>", "is a placeholder"),
        ("vllm serve <\u6a21\u578b> -tp 2", "is a placeholder"),
        ("[Service]\nExecStart=vllm serve m --x <0.9>", "is a placeholder"),
        ("vllm serve m --max-model-len\n  32768 -tp 2", "follows the command's end"),
        ("vllm serve {{model}}", "is a placeholder"),
        ("vllm serve m ...", "is a placeholder"),
        ("vllm serve m \\\n\n  -tp 2", "follows the command's end"),
        ("vllm serve m \\ # two cards\n  -tp 2", "follows the command's end"),
        ("vllm serve m \\\n  # --seed 1 \\\n  -tp 2", "follows the command's end"),
        ("vllm serve m -sc\n '{}' -tp 2", "follows the command's end"),
        ("docker run image\n  org/model -tp 2", "follows the command's end"),
        ("if [ $A ]; then N=1; else N=2; fi\nvllm serve m -tp $N", "set under a condition"),
        ('N=1\n[ -n "$A" ] && N=2\nvllm serve m -tp $N', "set under a condition"),
        ("A=(-tp 2)\nvllm serve m $A", "is an array"),
        ("M=$(cat model)\nvllm serve $M", "would run a command"),
        ("export A=$(cat a)\nvllm serve m", "would run a command"),
        ("[Service]\nExecStart=vllm serve m\n  -tp 2", "backslash missing"),
        ("[Service]\nExecStart=vllm serve %i", "only systemd knows"),
        ("[Service]\nExecStart=vllm serve ${MODEL}", "MODEL, which is not set"),
        ("[Service]\nExecStart=vllm serve <MODEL>", "is a placeholder"),
        ("[Service]\nEnvironmentFile=/no/such\nExecStart=vllm serve m", "/no/such"),
    ],
)
def test_a_command_that_would_lose_words_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, "a.txt", text)


@pytest.mark.parametrize(
    ("text", "words", "env"),
    [
        ("vllm serve m > log -tp 2", "-tp 2", {}),
        ('A="-tp 2"; E=\nvllm serve m $A $E', "-tp 2", {}),
        ('A=-tp; A+=" 2"\ncd x && export B=1 && vllm serve m $A', "-tp 2", {"B": "1"}),
        ("A=1; B=2\nexport A\nvllm serve m", "", {"A": "1"}),
        ("set -a\nA=1\nset +a\nB=2\nvllm serve m", "", {"A": "1"}),
        (
            "export A=1 B=2\nunset B\nreadonly C=3\ndeclare -x D=4\nvllm serve m",
            "",
            {"A": "1", "D": "4"},
        ),
        ("[Service]\nExecStart=/usr/bin/env A=1 vllm serve m", "", {"A": "1"}),
        ("[Service]\nExecStart=vllm serve m -sc '{\\\"a\\\":\\s1}'", "-sc '{\"a\": 1}'", {}),
        (
            "[Service]\nUser=nobody\nExecStart=vllm serve m --t ${HOME}",
            f"--t {Path('~nobody').expanduser()}",
            {},
        ),
        ("vllm serve m --stop '<eos>'\ncurl localhost", "--stop <eos>", {}),
        (
            '[Service]\nEnvironment=A=1 "B=-tp 2"\n# a note\nEnvironment=C=50%%\n'
            "ExecStart=vllm serve m \\\n# --seed 1 \\\n  $B --x ${B}$$",
            "-tp 2 --x '-tp 2$'",
            {"A": "1", "B": "-tp 2", "C": "50%"},
        ),
        (
            "[Service]\nEnvironment=N=2\nExecStart=/bin/bash -lc '. env; vllm serve m -tp $N'",
            "-tp 2",
            {"N": "2"},
        ),
        ("[Service]\nWorkingDirectory=/srv\nExecStart=-vllm serve m --t ./a", "--t /srv/a", {}),
    ],
)
def test_scripts_and_units_are_read_as_they_would_run(tmp_path, text, words, env):
    recipe = read(tmp_path, "a.txt", text).recipe
    assert (recipe.command, recipe.env) == (["vllm", "serve", "m", *shlex.split(words)], env)


def test_a_units_environment_file_overrides_its_lines(tmp_path):
    (tmp_path / "env").write_text('# engine\nA="two words"\nB=x y\n')
    unit = f"[Service]\nEnvironmentFile={tmp_path}/env\nEnvironmentFile=-/no/such\n"
    unit += "Environment=A=1\nExecStart=vllm serve m"
    assert read(tmp_path, "a.service", unit).recipe.env == {"A": "two words", "B": "x y"}


def test_a_cdi_gpu_is_the_lanes_own_and_no_host_path(tmp_path):
    recipe = read(tmp_path, "a.txt", "podman run --device nvidia.com/gpu=all image m").recipe
    assert (recipe.settings.devices, recipe.left_out) == ([], ["GPUs"])


def test_a_sourced_file_is_said_to_be_left_out(tmp_path):
    recipe = read(tmp_path, "a.txt", "source /srv/engine.env\nvllm serve m").recipe
    assert recipe.left_out == ["source /srv/engine.env"]
