"""The ports that a container publishes, as Docker's API has them and as people write them."""

from typing import Any

Ports = dict[str, Any]  # each port inside, such as 8000/tcp, with its bindings on the host

ANY_ADDRESS = ("", "0.0.0.0")


def binding(host: str, port: int | str) -> dict[str, str]:
    return {"HostIp": host.strip("[]"), "HostPort": str(port)}


def written(ports: Ports) -> list[str]:
    """Returns each binding as for `docker run -p`."""
    lines = []
    for inside, bindings in ports.items():
        for each in bindings or []:
            host, port = each.get("HostIp") or "", each.get("HostPort") or ""
            outside = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            lines.append(f"{outside}:{inside.removesuffix('/tcp')}".lstrip(":"))
    return lines


def fixed(ports: Ports) -> list[str]:
    """Returns the bindings to a fixed port, in a form that compares."""
    chosen = {
        inside: [each for each in bindings or [] if (each.get("HostPort") or "").isdecimal()]
        for inside, bindings in ports.items()
    }
    return sorted(line.removeprefix("0.0.0.0:") for line in written(chosen))
