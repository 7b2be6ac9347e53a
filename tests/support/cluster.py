"""A one-node Kubernetes cluster of the tests' own, with RBAC, Services and no registry.

`python -m tests.support.cluster COMMAND...` keeps it up while the command runs, so that test
workers can share it. scripts/with-kubernetes.sh makes the namespaces for that.
"""

import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx

from gatekeeper.common.disk import read_or_make_token
from tests.support import until
from tests.support.site import SIMULATOR

NODE, NODE_ADDRESS = "node", "10.88.0.1"  # as scripts/with-kubernetes.sh sets it up
SERVER = f"https://{NODE_ADDRESS}:6443"
REGISTRY = "127.0.0.1:1"  # nothing listens there, so a pull fails at once
PAUSE, ENGINE = f"{REGISTRY}/pause:1", f"{REGISTRY}/engine:1"

CONTAINERD = """
version = 2
root = "{at}/containerd"
state = "/run/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{at}/cni"}}
[plugins."io.containerd.internal.v1.opt"]
path = "{at}/opt"
"""
NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "bridge",
    "bridge": "pods",
    "isDefaultGateway": True,
    "ipam": {"type": "host-local", "subnet": "10.89.0.0/16"},
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "0%"},
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "oomScoreAdj": 0,
    "resolvConf": "",
}


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        self.programs = Path(os.environ["TEST_KUBERNETES_BIN"])
        self.admin, self.token = folder / "admin", read_or_make_token(folder / "token")
        self.http = httpx.Client(
            base_url=SERVER,
            headers={"Authorization": f"Bearer {self.token}"},
            verify=False,
            trust_env=False,
            timeout=60,
        )

    def start(self):
        at = self.folder
        self.kubeconfig(self.admin, self.token)
        (at / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")
        (at / "containerd.toml").write_text(CONTAINERD.format(at=at, pause=PAUSE))
        (at / "kubelet.json").write_text(json.dumps(KUBELET))
        (at / "cni").mkdir()
        (at / "cni" / "pods.conf").write_text(json.dumps(NETWORK))
        names = f"subjectAltName=IP:{NODE_ADDRESS},IP:10.90.0.1"
        _run(
            *"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext".split(),
            *(names, "-keyout", at / "key", "-out", at / "certificate"),
        )
        self._spawn("containerd", f"--config={at}/containerd.toml")
        self._spawn("etcd", "--data-dir=/var/lib/etcd")
        self._spawn(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379 --authorization-mode=RBAC",
            f"--advertise-address={NODE_ADDRESS} --service-cluster-ip-range=10.90.0.0/24",
            f"--tls-cert-file={at}/certificate --tls-private-key-file={at}/key",
            f"--token-auth-file={at}/tokens --kubelet-preferred-address-types=InternalIP",
            f"--service-account-key-file={at}/key --service-account-signing-key-file={at}/key",
            f"--service-account-issuer={SERVER}",
        )
        until(lambda: self._answers("/readyz"), "the API server", pause=0.2)
        self.make_image(PAUSE, ["/busybox", "sleep", "1d"], files=[shutil.which("busybox")])
        self.make_image(ENGINE, SIMULATOR)
        self._start_node()

    def _start_node(self):
        at, access = self.folder, f"--kubeconfig={self.admin}"
        plugins = f"{at}/volume-plugins"
        self._spawn(
            "kube-controller-manager",
            f"{access} --leader-elect=false --root-ca-file={at}/certificate",
            f"--flex-volume-plugin-dir={plugins}",
        )
        self._spawn("kube-scheduler", access, "--leader-elect=false")
        self._spawn(
            "kubelet",
            f"{access} --config={at}/kubelet.json --volume-plugin-dir={plugins}",
            f"--hostname-override={NODE} --node-ip={NODE_ADDRESS}",
        )
        until(lambda: self._answers(f"/api/v1/nodes/{NODE}"), "the node", pause=0.2)
        self._spawn(
            "kube-proxy",
            f"{access} --hostname-override={NODE} --oom-score-adj=0 --iptables-min-sync-period=0",
            "--conntrack-max-per-core=0",  # that limit is the whole machine's
        )
        self.kubectl("wait", "--for=condition=Ready", f"node/{NODE}", "--timeout=90s")

    def _spawn(self, name, *flags):
        program = shutil.which(name, path=self.programs) or name
        with (self.folder / f"{name}.log").open("a") as log:
            command = [program, *" ".join(flags).split()]
            self.processes[name] = subprocess.Popen(command, stdout=log, stderr=log)

    def _answers(self, path):
        for name, process in self.processes.items():
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]
        with suppress(httpx.TransportError):
            return self.http.get(path).is_success

    def close(self):
        """Containers go first, since their cgroups would outlast the namespaces."""
        for name, process in reversed(self.processes.items()):
            if name == "containerd":
                for task in self._ctr("tasks", "list", "--quiet").split():
                    self._ctr("tasks", "delete", "--force", task, check=False)
            process.kill()
            process.wait()

    def kubeconfig(self, path, token, namespace="default"):
        server = {"server": SERVER, "certificate-authority": str(self.folder / "certificate")}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        document = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | document))
        return path

    def kubectl(self, *arguments, **options):
        own = ["--kubeconfig", self.admin, "--cache-dir", self.folder / "cache"]
        return _run(self.programs / "kubectl", *own, *arguments, **options)

    def make_image(self, name, entrypoint, files=(), env=()):
        """Empty but for `files`: a pod borrows this machine's Python. Returns the digest."""
        tree = io.BytesIO()
        with tarfile.open(fileobj=tree, mode="w") as layer:
            for link in ("bin", "lib", "lib64"):
                entry = tarfile.TarInfo(link)
                entry.type, entry.linkname = tarfile.SYMTYPE, f"usr/{link}"
                layer.addfile(entry)
            for file in files:
                layer.add(file, Path(file).name)
        config = {
            "os": "linux",
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "config": {"Entrypoint": entrypoint, "Env": list(env), "Labels": {"name": name}},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{_sha256(tree.getvalue())}"]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
        parts = {
            "manifest.json": json.dumps(manifest).encode(),
            "config.json": json.dumps(config).encode(),
            "layer.tar": tree.getvalue(),
        }
        with tarfile.open(path := self.folder / f"{os.getpid()}.tar", "w") as archive:
            for part, data in parts.items():
                entry = tarfile.TarInfo(part)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
        self._ctr("images", "import", path)
        # A pull would give it this second name.
        digest = self._ctr("images", "list", f'name=="{name}"').splitlines()[1].split()[2]
        self._ctr("images", "tag", name, f"{name.rpartition(':')[0]}@{digest}")
        return digest

    def kill_container(self, pod):
        task = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        self._ctr("tasks", "kill", "--signal=SIGKILL", task)

    def _ctr(self, *arguments, **options):
        return _run("ctr", "--namespace=k8s.io", *arguments, **options)


def _sha256(data):
    return hashlib.sha256(data).hexdigest()


def _run(*command, check=True, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done.stdout


if __name__ == "__main__":
    cluster = Cluster(Path(tempfile.mkdtemp(dir="/var/lib")))  # which is gone with the namespaces
    try:
        cluster.start()
        sys.exit(
            subprocess.call(sys.argv[1:], env=os.environ | {"TEST_CLUSTER": str(cluster.folder)})
        )
    finally:
        cluster.close()
