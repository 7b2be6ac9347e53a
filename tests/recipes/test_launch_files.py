"""Quadlets, vLLM's settings files and Kubernetes manifests, and kinds of file that are refused."""

import pytest

from gatekeeper.cli.candidates import understood
from gatekeeper.recipes.candidate import Candidate
from gatekeeper.recipes.overlay import Overlay
from gatekeeper.recipes.recipe import Recipe
from gates.common.documents import validate
from gates.common.errors import InputError
from tests.recipes.test_pasted_files import read

QUADLET = "[Container]\nImage=vllm:2\nExec=org/model -tp 2\n"
SETTINGS = "model: org/model\nserved_model_name: [a, b]\ntensor-parallel-size: 2\n"
POD = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n"
ENGINE = "  - {name: engine, image: 'vllm:2', args: [org/model]}\n"


def test_a_quadlet_is_read_as_podman_would_run_it(tmp_path):
    (tmp_path / "engine.env").write_text("FILED=1\n")
    text = """[Unit]
Description=vllm serve wrong/model
[Container]
ContainerName=%N
Image=vllm:1
Image=vllm:2
Entrypoint=["vllm", "serve"]
Exec=${MODEL} \\
  --hf-overrides '{"a": 1}'
Environment=A=1 "B=two words"
EnvironmentFile=engine.env
Volume=./weights:/weights:ro
AddDevice=nvidia.com/gpu=all
PublishPort=8000:8000
HealthCmd=curl -f localhost:8000/health
ShmSize=8g
SecurityLabelDisable=yes
RunInit=false
PodmanArgs=--ipc=host --ulimit memlock=-1
[Service]
Environment=MODEL=org/model
Restart=always
"""
    recipe = read(tmp_path, "a.container", text).recipe
    assert (recipe.image, recipe.entrypoint) == ("vllm:2", ["vllm", "serve"])
    assert recipe.command == ["org/model", "--hf-overrides", '{"a": 1}']
    assert recipe.env == {"A": "1", "B": "two words", "FILED": "1"}
    assert recipe.mounts == [f"{tmp_path}/weights:/weights:ro"]
    assert recipe.settings.model_dump(exclude_defaults=True) == {
        "shm_size": "8g",
        "ipc": "host",
        "security_opt": ["label=disable"],
        "ulimits": {"memlock": (-1, -1)},
    }
    assert {"GPUs", "PublishPort", "Restart"} <= set(recipe.left_out)


@pytest.mark.parametrize(
    "line",
    [
        "vllm serve --config engine.yaml",
        "vllm serve --config=engine.yaml",
        "python -m vllm.entrypoints.openai.api_server --config ./engine.yaml",
        "docker run -v ./engine.yaml:/etc/e.yaml vllm:2 --config /etc/e.yaml",
        "docker run -v ./:/etc/vllm:ro vllm:2 --config /etc/vllm/engine.yaml",
    ],
)
def test_a_settings_file_gives_its_flags_to_the_command(tmp_path, line):
    (tmp_path / "engine.yaml").write_text(SETTINGS)
    args = understood(read(tmp_path, "a.sh", line)).args
    assert (args.model, args.served_names, args.tensor_parallel) == ("org/model", ["a", "b"], 2)
    assert args.get("--config") is None


def test_the_command_wins_over_its_settings_file(tmp_path):
    (tmp_path / "engine.yaml").write_text(SETTINGS + "enable-prefix-caching: true\n")
    line = "vllm serve other/model -tp 4 --no-enable-prefix-caching --config engine.yaml"
    recipe = read(tmp_path, "a.sh", line).recipe
    assert recipe.command == [*line.split()[:-2], "--served_model_name", "a", "b"]


def test_settings_mean_what_they_mean_to_vllm(tmp_path):
    text = """model: org/model
enforce-eager: yes
enable-prefix-caching: false
disable-log-stats: false
lora-modules: []
revision: 0123456
speculative-config: {method: ngram, num_speculative_tokens: 3}
"""
    assert read(tmp_path, "a.yml", text).recipe.command == [
        *"vllm serve org/model --enforce-eager --no-enable-prefix-caching".split(),
        *("--revision", "0123456"),
        *("--speculative-config", '{"method": "ngram", "num_speculative_tokens": 3}'),
    ]


def test_a_settings_files_trust_does_not_pass_to_another_model(tmp_path):
    (tmp_path / "engine.yaml").write_text(SETTINGS + "trust_remote_code: true\n")
    line = "vllm serve other/model --config engine.yaml"
    with pytest.raises(InputError, match="would let other/model run its own code"):
        read(tmp_path, "a.sh", line)
    trusting = read(tmp_path, "a.sh", f"{line} --trust-remote-code")
    assert understood(trusting).args.model == "other/model"


@pytest.mark.parametrize(
    ("settings", "flags"), [("", "new/model"), ("model: org/model\n", "--tokenizer new/model")]
)
def test_nor_to_anything_else_that_only_the_command_names(tmp_path, settings, flags):
    (tmp_path / "engine.yaml").write_text(f"{settings}trust-remote-code: true\n")
    with pytest.raises(InputError, match="would let new/model run its own code"):
        read(tmp_path, "a.sh", f"vllm serve {flags} --config engine.yaml")


def test_a_lane_whose_key_and_address_are_in_its_settings_file_keeps_them(tmp_path):
    (tmp_path / "engine.yaml").write_text(SETTINGS + "host: 127.0.0.1\nport: 8001\napi-key: k\n")
    line = "vllm serve --config engine.yaml"
    overlay = Overlay(read(tmp_path, "a.sh", line), Recipe(command=line.split()))
    fitted = overlay.finish(overlay.draft(), ["a"])
    assert (fitted.args.get("--host"), fitted.args.port, fitted.api_key) == (
        ["127.0.0.1"],
        "8001",
        "k",
    )


def test_each_key_of_a_json_flag_is_kept(tmp_path):
    (tmp_path / "engine.yaml").write_text("compilation-config.a: 1\ncompilation-config.b: 2\n")
    args = understood(read(tmp_path, "a.sh", "vllm serve m -cc.b 3 --config engine.yaml")).args
    assert (args.get("-cc.a"), args.get("-cc.b")) == (["1"], ["3"])


@pytest.mark.parametrize(
    "line",
    [
        "docker run vllm:2 --config engine.yaml",
        "docker run -v ./:/e --entrypoint /start.sh vllm:2 --config /e/engine.yaml",
        "cd elsewhere && vllm serve --config engine.yaml",
    ],
)
def test_a_settings_file_that_only_the_engine_sees_is_left_to_it(tmp_path, line):
    (tmp_path / "engine.yaml").write_text(SETTINGS)
    assert read(tmp_path, "a.sh", line).recipe.command[-2:] == line.split()[-2:]


def test_a_manifest_gives_its_engines_container(tmp_path):
    text = """apiVersion: v1
kind: Service
---
---
apiVersion: apps/v1
kind: StatefulSet
spec:
  template:
    spec:
      containers:
      - {name: proxy, image: nginx}
      - name: engine
        image: vllm/vllm-openai:2
        command: [vllm, serve]
        args: [$(MODEL), --max-model-len, 4096, --api-key, $(KEY), --x, $$(MODEL) $(nproc)]
        env:
        - {name: ORG, value: org}
        - {name: MODEL, value: $(ORG)/model}
        - {name: KEY, valueFrom: {secretKeyRef: {name: keys, key: lane}}}
        volumeMounts: [{name: cache, mountPath: /root/.cache}]
"""
    recipe = read(tmp_path, "a.yaml", text).recipe
    assert (recipe.image, recipe.entrypoint) == ("vllm/vllm-openai:2", ["vllm", "serve"])
    assert recipe.command[:3] == ["org/model", "--max-model-len", "4096"]
    assert recipe.command[-1] == "$(MODEL) $(nproc)"
    assert recipe.env == {"ORG": "org", "MODEL": "org/model"}
    assert recipe.left_out == ["volumeMounts", "KEY"]


def test_a_list_as_kubectl_prints_it_is_read(tmp_path):
    pod = '{"kind": "Pod", "spec": {"containers": [{"image": "e:1", "args": ["org/model"]}]}}'
    text = f'{{"apiVersion": "v1", "kind": "List", "items": [{pod}]}}'
    assert understood(read(tmp_path, "a.json", text)).args.model == "org/model"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.container", QUADLET + "Mask=/sys", "Mask cannot be honoured"),
        ("a.container", QUADLET + "  --enforce-eager", "backslash missing"),
        ("a.container", QUADLET + "Volume=cache.volume:/c", "cache.volume is another unit"),
        ("a.container", QUADLET + "Image=vllm.build", "vllm.build is another unit"),
        ("a.container", QUADLET + "Entrypoint=[vllm", "Entrypoint"),
        ("a.container", "[Container]\nExec=vllm serve m", "no Image"),
        ("a.yaml", "tensor-parallel-size: 2", "names no model"),
        ("a.yaml", "model: m\nserved_model_name:", "served_model_name has no value"),
        ("a.yaml", "model-path: org/model\nport: 30000", "SGLang"),
        ("a.yaml", POD + "  - {image: v, args: [$(MODEL)], envFrom: [{a: b}]}", "only the cluster"),
        (
            "a.yaml",
            POD
            + "  - {image: v, args: [--hf-token, $(TOKEN)], env: [{name: TOKEN, valueFrom: a}]}",
            "only the cluster",
        ),
        ("a.yaml", "nmae: a\nmodel: org/model", "nmae: unknown key"),
        ("a.yaml", "name: a\nmax_model_len: 2", "max_model_len: unknown key"),
        ("a.yaml", "name: a\n---\nname: b", "2 documents"),
        ("a.yaml", "apiVersion: v1\nkind: Service", "no container"),
        ("a.yaml", POD + ENGINE + ENGINE.replace("engine", "second"), "engine, second"),
        ("a.yaml", POD + "  - {name: engine}", "image: is required"),
        (
            "a.yaml",
            POD + "  - {image: 'vllm:2', args: [$(M)], env: [{name: M, valueFrom: {a: b}}]}",
            r"\$\(M\), whose value only the cluster has",
        ),
        ("a.yaml", "image: {repository: vllm/vllm-openai, tag: '2'}", "Helm"),
        ("a.yaml", "servingEngineSpec:\n  modelSpec: []", "Helm"),
        ("a.yaml", "apiVersion: apps/v1\nspec:\n  {{- toYaml .Values.spec }}", "Helm"),
        ("a.yaml", "models:\n  small:\n    cmd: llama-server -m a.gguf", "llama-swap"),
        ("a.yaml", "", "is empty"),
        ("a.json", " \n", "is empty"),
        ("a.yaml", "# nothing yet\n---\n", "is empty"),
        ("a.yaml", "[]", "is empty"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, text)


@pytest.mark.parametrize("name", ["27\xa0B", "\U0001f469\u200d\U0001f4bb", "\u6a21\u3000\u578b"])
def test_a_name_may_have_any_blank_or_joiner(name):
    assert Candidate(name=name).name == name


@pytest.mark.parametrize("name", ["a\nb", "a\tb", "\x1b[2J", "a\u202eb", "a\u2028b", "a\x85"])
def test_a_name_may_not_move_the_cursor(name):
    with pytest.raises(InputError, match="control character"):
        validate({"name": name}, Candidate, "candidate")
