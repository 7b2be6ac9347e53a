"""The profile of mlx-lm's server."""

from gates.engine.profile import EngineProfile


class Mlx(EngineProfile):
    marker = "mlx"
    servers = ("mlx_lm.server",)
    default_ports = ("8080",)
