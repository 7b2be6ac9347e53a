"""Finds the files of a recipe's engine on this machine."""

import os
from pathlib import Path, PurePosixPath

from gatekeeper.host.named_files import NamedFiles
from gatekeeper.recipes.recipe import Recipe


class EngineFiles(NamedFiles):
    def __init__(self, recipe: Recipe, folder: Path) -> None:
        """`folder` is where a process starts."""
        self.recipe = recipe
        args, in_container = recipe.args, recipe.image is not None
        pairs = [mount.split(":")[:2] for mount in recipe.mounts]
        mounts = {str(PurePosixPath(target)): source for source, target in pairs}
        workdir = recipe.options.get("config", {}).get("WorkingDir", "/")
        loaded = [args.model, recipe.env.get("VLLM_TUNED_CONFIG_FOLDER")]
        loaded += [*(args.get("--tokenizer") or []), *(args.get("--chat-template") or [])]
        super().__init__(
            argv=recipe.argv,
            env=recipe.env,
            workdir=workdir if in_container else str(folder),
            mounts=mounts if in_container else None,
            config="".join(args.get("--config") or []),
            loaded=[name for name in loaded if name and len(name) < 250],
        )

    def hub_cache(self) -> Path | None:
        container = self.recipe.image is not None
        env = self.recipe.env if container else {**os.environ, **self.recipe.env}
        home = env.get("HOME", "/root" if container else "~")
        hub = (
            env.get("HF_HOME", f"{env.get('XDG_CACHE_HOME', f'{home}/.cache')}/huggingface")
            + "/hub"
        )
        chosen = self.recipe.args.get("--download-dir") or [env.get("HF_HUB_CACHE", hub)]
        return self.on_host(chosen[0])
