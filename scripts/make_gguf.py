"""Writes a SmolLM2 checkpoint as a GGUF file, for `make test-llama`.

    make_gguf.py MODEL_FOLDER FILE

conda-forge's llama.cpp has no converter. This one runs in the environment that install-vllm.sh
makes, which has PyTorch.
"""

import json
import sys
from pathlib import Path

import gguf
from safetensors.torch import load_file


def add_settings(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def add_tokenizer(writer, tokenizer):
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list(tokens)
    writer.add_token_merges(merges)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )


def add_weights(writer, weights, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in weights.items():
        if "q_proj" in name or "k_proj" in name:
            # Transformers rotates the two halves of a head, and llama.cpp neighbouring pairs.
            halves = tensor.unflatten(0, (-1, 2, head_size // 2))
            tensor = halves.transpose(1, 2).flatten(0, 2)
        values = tensor.half() if tensor.dim() > 1 else tensor.float()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values.numpy())


if __name__ == "__main__":
    folder, writer = Path(sys.argv[1]), gguf.GGUFWriter(sys.argv[2], "llama")
    config = json.loads((folder / "config.json").read_text())
    add_settings(writer, config)
    add_tokenizer(writer, json.loads((folder / "tokenizer.json").read_text()))
    add_weights(writer, load_file(folder / "model.safetensors"), config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
