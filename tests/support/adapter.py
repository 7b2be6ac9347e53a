"""Writes a random LoRA adapter for granite-4.0-350m. It runs in vLLM's environment.

adapter.py FOLDER STRENGTH
"""

import json
import sys
from pathlib import Path

LAYERS, WIDTH, RANK = 28, 1024, 8

if __name__ == "__main__":
    import torch
    from safetensors.torch import save_file

    (folder := Path(sys.argv[1])).mkdir()
    torch.manual_seed(0)
    weights = {}
    for layer in range(LAYERS):
        name = f"base_model.model.model.layers.{layer}.self_attn.o_proj"
        weights[f"{name}.lora_A.weight"] = torch.randn(RANK, WIDTH) / WIDTH**0.5
        weights[f"{name}.lora_B.weight"] = torch.randn(WIDTH, RANK) * float(sys.argv[2])
    save_file(weights, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
