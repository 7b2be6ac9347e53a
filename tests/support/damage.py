"""Makes a damaged copy of a model. It runs under vLLM's own Python, which has torch.

damage.py MODEL COPY 4-bit|5-bit|wrong-rope
"""

import json
import os
import sys
from pathlib import Path

GROUP = 128  # weights that share a scale


def round_layers(source, copy, bits):
    from safetensors.torch import load_file, save_file

    tensors, largest = load_file(source), 2 ** (bits - 1) - 1
    for name, tensor in tensors.items():
        if ".layers." in name and tensor.dim() == 2 and not tensor.numel() % GROUP:
            groups = tensor.float().view(-1, GROUP)
            step = groups.abs().amax(dim=1, keepdim=True) / largest + 1e-12
            tensor.copy_(((groups / step).round() * step).view_as(tensor))
    save_file(tensors, copy, metadata={"format": "pt"})


def shrink_rope_base(source, copy):
    config = json.loads(source.read_text())
    text_model = config.get("text_config", config)
    (text_model.get("rope_parameters") or text_model)["rope_theta"] /= 10
    copy.write_text(json.dumps(config))


def main(model, folder, damage):
    folder.mkdir()
    for source in model.iterdir():
        copy = folder / source.name
        if damage == "wrong-rope" and source.name == "config.json":
            shrink_rope_base(source, copy)
        elif damage != "wrong-rope" and source.suffix == ".safetensors":
            round_layers(source, copy, int(damage.removesuffix("-bit")))
        else:
            copy.symlink_to(os.path.relpath(source, folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve(), sys.argv[3])
