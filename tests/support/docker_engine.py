"""A Docker engine of the tests' own, and images for it that need no registry."""

import io
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import docker

from tests.support import ROOT, until

IMAGE = "engine:1"
SSHD = Path("/usr/sbin/sshd")


def host_mounts(*more):
    """The images borrow this machine's Python. All of /usr would be too much to fingerprint."""
    libraries = [sysconfig.get_config_var("MULTIARCH"), "git-core", "locale", "python3.*"]
    system = ["/usr/bin", *Path("/usr").glob("lib64"), "/etc/alternatives"]
    system += [path for name in libraries for path in Path("/usr/lib").glob(name)]
    paths = [*system, *{sys.base_prefix} - {"/usr"}, sys.prefix, ROOT, *more]
    return [f"{path}:{path}:ro" for path in dict.fromkeys(map(str, paths))]


def bare_files():
    """Returns an image's few folders and links, as an archive."""
    tree = io.BytesIO()
    with tarfile.open(fileobj=tree, mode="w") as archive:
        for folder in ("usr", "tmp", "root"):
            entry = tarfile.TarInfo(folder)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o777
            archive.addfile(entry)
        for link in ("bin", "lib", "lib64"):
            entry = tarfile.TarInfo(link)
            entry.type, entry.linkname = tarfile.SYMTYPE, f"usr/{link}"
            archive.addfile(entry)
    return tree.getvalue()


class DockerEngine:
    enter = ()  # a command that it is started under

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="gk-"))  # socket paths must be short
        self.host = f"unix://{self.folder}/docker.sock"
        (self.folder / "daemon.json").write_text("{}")
        self.start()

    def start(self):
        at = self.folder
        command = [
            *self.enter,
            "dockerd",
            "--config-file",
            at / "daemon.json",
            "--data-root",
            at / "data",
        ]
        command += ["--exec-root", at / "exec", "--pidfile", at / "pid", "-H", self.host]
        with (at / "log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self.client = until(self._connect, "dockerd")

    def _connect(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(docker.errors.DockerException):
            return docker.DockerClient(base_url=self.host)

    def stop(self):
        self.client.close()
        self.process.terminate()
        self.process.wait(60)

    def clear(self):
        for container in self.client.containers.list(all=True, ignore_removed=True):
            with suppress(docker.errors.APIError):
                container.remove(force=True)
        self.client.networks.prune()

    def close(self):
        self.clear()
        self.stop()
        for line in Path("/proc/mounts").read_text().splitlines():
            if (point := line.split()[1]).startswith(f"{self.folder}/"):
                subprocess.run(["umount", "--lazy", point], check=False)
        shutil.rmtree(self.folder, ignore_errors=True)

    def make_image(self, name, *changes):
        repository, tag = name.split(":")
        self.client.api.import_image_from_data(bare_files(), repository, tag, list(changes))

    def cli(self, *arguments):
        command = ["docker", "-H", self.host, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def names(self):
        return sorted(each["Names"][0][1:] for each in self.client.api.containers(all=True))


class OtherMachine(DockerEngine):
    """A second engine, in a network namespace of its own that a virtual cable leads to."""

    address = "192.0.2.2"

    def __init__(self):
        self._holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        network = Path(f"/proc/{self._holder.pid}/ns/net")
        until(lambda: network.readlink() != Path("/proc/self/ns/net").readlink(), "its network")
        self.enter = ["nsenter", f"--net={network}"]
        here = f"""link add cable type veth peer name cable netns {self._holder.pid}
            address add 192.0.2.1/24 dev cable
            link set cable up"""
        there = f"link set lo up\naddress add {self.address}/24 dev cable\nlink set cable up"
        for enter, commands in (([], here), (self.enter, there)):
            subprocess.run([*enter, "ip", "-batch", "-"], input=commands, text=True, check=True)
        super().__init__()

    @property
    def as_spare(self):
        return {"host": self.host, "address": self.address}

    @contextmanager
    def over_ssh(self, home):
        """Runs an SSH server there with its default limits, and gives that home the keys."""
        (folder := home / ".ssh").mkdir(parents=True)
        for key in (folder / "id_ed25519", folder / "host"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        (folder / "known_hosts").write_text(f"{self.address} {(folder / 'host.pub').read_text()}")
        (folder / "sshd").write_text(
            f"ListenAddress {self.address}\nHostKey {folder}/host\nPidFile none\nUsePAM yes\n"
            f"AuthorizedKeysFile {folder}/id_ed25519.pub\nStrictModes no\n"
            f"SetEnv DOCKER_HOST={self.host}\n"
        )
        Path("/run/sshd").mkdir(exist_ok=True)
        command = [*self.enter, SSHD, "-D", "-f", folder / "sshd", "-E", folder / "log"]
        (log := folder / "log").touch()
        with subprocess.Popen(command) as server:
            try:
                until(lambda: "listening" in log.read_text(), "sshd")
                yield f"ssh://root@{self.address}"
            finally:
                server.terminate()

    def close(self):
        if self.process.poll() is not None:
            self.start()
        super().close()
        subprocess.run(["ip", "link", "delete", "cable"], check=True)
        self._holder.communicate()
