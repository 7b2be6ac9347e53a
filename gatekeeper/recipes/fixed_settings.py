"""Container settings that a candidate inherits and cannot change. Its file may repeat them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gatekeeper.recipes.recipe import Recipe
from gates.common.errors import InputError


def _bytes(size: str) -> str:
    from docker.utils import parse_bytes  # slow to import, and every command needs this module

    return str(int(parse_bytes(size)))


def _capability(name: str) -> str:
    return name.upper().removeprefix("CAP_")


@dataclass(frozen=True)
class Fixed:
    """A setting's key in Docker's API, its flag for `docker run`, and how the API writes it."""

    key: str
    flag: str
    as_in_docker: Callable[[str], str] = str


FIXED = {  # under Compose's names
    "cap_drop": Fixed("CapDrop", "--cap-drop", _capability),
    "cgroup": Fixed("CgroupnsMode", "--cgroupns"),
    "cgroup_parent": Fixed("CgroupParent", "--cgroup-parent"),
    "cpu_period": Fixed("CpuPeriod", "--cpu-period"),
    "cpu_quota": Fixed("CpuQuota", "--cpu-quota"),
    "cpu_shares": Fixed("CpuShares", "--cpu-shares"),
    "cpus": Fixed("NanoCpus", "--cpus", lambda count: str(round(float(count) * 1e9))),
    "cpuset": Fixed("CpusetCpus", "--cpuset-cpus"),
    "device_cgroup_rules": Fixed("DeviceCgroupRules", "--device-cgroup-rule"),
    "dns": Fixed("Dns", "--dns"),
    "dns_opt": Fixed("DnsOptions", "--dns-option"),
    "dns_search": Fixed("DnsSearch", "--dns-search"),
    "mem_reservation": Fixed("MemoryReservation", "--memory-reservation", _bytes),
    "mem_swappiness": Fixed("MemorySwappiness", "--memory-swappiness"),
    "oom_kill_disable": Fixed("OomKillDisable", "--oom-kill-disable"),
    "oom_score_adj": Fixed("OomScoreAdj", "--oom-score-adj"),
    "pid": Fixed("PidMode", "--pid"),
    "pids_limit": Fixed("PidsLimit", "--pids-limit"),
    "read_only": Fixed("ReadonlyRootfs", "--read-only"),
    "sysctls": Fixed("Sysctls", "--sysctl"),
    "tmpfs": Fixed("Tmpfs", "--tmpfs", lambda mount: mount.replace(":", "=", 1)),
    "userns_mode": Fixed("UsernsMode", "--userns"),
    "uts": Fixed("UTSMode", "--uts"),
}
SWITCHES = ("--oom-kill-disable", "--read-only")
_BY_FLAG = {each.flag: each for each in FIXED.values()}


def require_the_baselines(settings: dict[str, Any], baseline: Recipe) -> None:
    """Refuses a setting, under Compose's name or its flag, that differs from the baseline's."""
    host = baseline.options.get("host", {})
    for name, value in settings.items():
        fixed = FIXED.get(name) or _BY_FLAG.get(name)
        if not (fixed and _is_same(fixed, value, host.get(fixed.key))):
            shown = name if name in _BY_FLAG else f"`{name}`"
            cause = "cannot be honoured for a candidate, since it differs from the baseline's"
            raise InputError(f"{shown} {cause}. Leave it out.")


def _is_same(fixed: Fixed, asked: Any, in_docker: Any) -> bool:
    from docker.errors import DockerException

    had = set(map(_capability, _items(in_docker)) if fixed.key == "CapDrop" else _items(in_docker))
    try:
        wanted = set(map(fixed.as_in_docker, _items(asked)))
    except (ValueError, OverflowError, DockerException):
        return False
    if fixed.key == "NanoCpus" and len(wanted) == len(had) == 1:  # Compose has fewer digits
        return abs(int(min(wanted)) - int(min(had))) < 10**5
    return wanted == had


def _items(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{key}={each}".removesuffix("=") for key, each in value.items()]
    return [str(each) for each in (value if isinstance(value, list) else [value]) if each]
