"""Translates between Docker's description of a container and a recipe."""

from typing import Any

from gatekeeper.recipes.recipe import Image, Placement, Recipe

LABEL = "lane-gatekeeper"

Json = dict[str, Any]

_CONFIG = ("User", "WorkingDir", "Healthcheck", "StopSignal", "StopTimeout", "Tty", "OpenStdin")
# Host settings that are modelled elsewhere in a recipe, or that belong to one container only.
_NOT_CARRIED = frozenset(
    {"Binds", "Mounts", "PortBindings", "PublishAllPorts", "RestartPolicy", "AutoRemove"}
    | {"ContainerIDFile", "ConsoleSize", "VolumesFrom", "Links"}
)


def pin(image: Json) -> Image:
    config = image.get("Config") or {}
    return Image(
        id=image["Id"], entrypoint=config.get("Entrypoint") or [], command=config.get("Cmd") or []
    )


def recipe_of(container: Json, image: Json) -> Recipe:
    """Reads its recipe, without the image's defaults, so that another can bring its own."""
    config, host, defaults = container["Config"], container["HostConfig"], image.get("Config") or {}
    pinned = pin(image)
    entrypoint, command = config.get("Entrypoint") or [], config.get("Cmd") or []
    inherits = entrypoint == pinned.entrypoint
    variables = [entry for entry in config.get("Env") or [] if "=" in entry]
    special = [mount for mount in host.get("Mounts") or [] if _needs_long_syntax(mount)]
    settings = {key: value for key, value in host.items() if value and key not in _NOT_CARRIED}
    return Recipe(
        image=(config.get("Labels") or {}).get(f"{LABEL}.image", config["Image"]),
        pinned=pinned,
        entrypoint=None if inherits else entrypoint,
        command=None if inherits and command == pinned.command else command,
        env=dict(e.split("=", 1) for e in variables if e not in (defaults.get("Env") or [])),
        mounts=sorted(
            _short_syntax(mount)
            for mount in container.get("Mounts") or []
            if mount["Type"] in ("bind", "volume")
            and mount["Destination"] not in {entry["Target"] for entry in special}
        ),
        options={
            "config": {
                k: config[k] for k in _CONFIG if config.get(k) and config[k] != defaults.get(k)
            },
            "host": settings | ({"Mounts": special} if special else {}),
        },
        placement=_placement(container, defaults),
    )


def _placement(container: Json, defaults: Json) -> Placement:
    config, host, short_id = container["Config"], container["HostConfig"], container["Id"][:12]
    inherited = (defaults.get("Labels") or {}).items()
    shares_hostname = host.get("NetworkMode") == "host" or host.get("UTSMode") == "host"
    return Placement(
        name=container["Name"].lstrip("/"),
        ports=host.get("PortBindings") or {},
        publish_all=bool(host.get("PublishAllPorts")),
        restart=host.get("RestartPolicy") or {},
        labels={
            key: value
            for key, value in (config.get("Labels") or {}).items()
            if (key, value) not in inherited and not key.startswith(f"{LABEL}.")
        },
        hostname=None if shares_hostname or config["Hostname"] == short_id else config["Hostname"],
        networks={
            name: {
                "Aliases": [alias for alias in link.get("Aliases") or [] if alias != short_id],
                "IPAMConfig": link.get("IPAMConfig") or None,
            }
            for name, link in (container["NetworkSettings"].get("Networks") or {}).items()
        },
    )


def _needs_long_syntax(mount: Json) -> bool:
    subpath = (mount.get("VolumeOptions") or {}).get("Subpath")
    return bool(
        mount["Type"] not in ("bind", "volume") or subpath or ":" in mount.get("Source", "")
    )


def _short_syntax(mount: Json) -> str:
    """Anonymous volumes go by their generated names, so that their contents carry over."""
    modes = [] if mount["RW"] else ["ro"]
    if mount["Type"] == "bind":
        modes += [mode for mode in mount.get("Mode", "").split(",") if mode not in ("", "ro", "rw")]
    parts = [mount.get("Name") or mount["Source"], mount["Destination"], ",".join(modes)]
    return ":".join(filter(None, parts))


def create_request(recipe: Recipe, image: str, labels: dict[str, str]) -> Json:
    """Builds the body of Docker's create call, with the one network that it takes."""
    place = recipe.placement
    first = first_network(recipe)
    return {
        **recipe.options.get("config", {}),
        "Image": image,
        "Entrypoint": None if recipe.entrypoint is None else recipe.entrypoint or [""],
        "Cmd": recipe.command,
        "Env": [f"{name}={value}" for name, value in recipe.env.items()],
        "Hostname": place.hostname,
        "Labels": {**place.labels, **labels, f"{LABEL}.image": recipe.image},
        "ExposedPorts": {port: {} for port in place.ports},
        "HostConfig": {
            **recipe.options.get("host", {}),
            "Binds": recipe.mounts,
            "PortBindings": place.ports,
            "PublishAllPorts": place.publish_all,
            "RestartPolicy": place.restart,
        },
        "NetworkingConfig": {"EndpointsConfig": {first: place.networks[first]} if first else {}},
    }


def sleeper(recipe: Recipe) -> Recipe:
    """Uses the recipe's image, volumes and networks, and no GPU, port or name."""
    # On a network where the engine has a fixed address, the sleeper might be given that one.
    networks = [name for name, link in recipe.placement.networks.items() if not link["IPAMConfig"]]
    return Recipe(
        image=recipe.image,
        pinned=recipe.pinned,
        entrypoint=["sleep"],
        command=["2147483647"],
        env={"NVIDIA_VISIBLE_DEVICES": "void"},
        mounts=recipe.mounts,
        options={
            "config": {"Healthcheck": {"Test": ["NONE"]}, "StopSignal": "SIGKILL"},
            "host": {"NetworkMode": next(iter(networks), "none")},
        },
        placement=Placement(networks={name: {} for name in networks}),
    )


def engine_port(recipe: Recipe, published_as: int | None) -> str:
    """Returns the engine's port inside the container, among however many it publishes."""
    for inside, bindings in recipe.placement.ports.items():
        if any(binding["HostPort"] == str(published_as) for binding in bindings or []):
            return inside
    return f"{recipe.args.port}/tcp"


def network_mode(recipe: Recipe) -> str:
    mode: str = recipe.options.get("host", {}).get("NetworkMode", "default")
    return "bridge" if mode == "default" else mode


def first_network(recipe: Recipe) -> str | None:
    networks = recipe.placement.networks
    return network_mode(recipe) if network_mode(recipe) in networks else next(iter(networks), None)
