"""Writes a dense Granite 4.0 checkpoint as a GGUF file, for `make test-llama`.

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
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def add_tokenizer(writer, tokenizer):
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    kinds = {
        token["content"]: gguf.TokenType.CONTROL
        if token["special"]
        else gguf.TokenType.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_add_bos_token(False)
    writer.add_token_list(tokens)
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])


def with_plain_mlp(weights):
    """Yields the tensors by Llama's names. Granite keeps the gate and the up projection in one."""
    for name, tensor in weights.items():
        if "input_linear" in name:
            for part, half in zip(("gate_proj", "up_proj"), tensor.chunk(2), strict=True):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part}"), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor


def add_weights(writer, weights, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in with_plain_mlp(weights):
        if "q_proj" in name or "k_proj" in name:
            # Transformers rotates the two halves of a head, and llama.cpp neighbouring pairs.
            halves = tensor.unflatten(0, (-1, 2, head_size // 2))
            tensor = halves.transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor.float().numpy())


if __name__ == "__main__":
    folder, writer = Path(sys.argv[1]), gguf.GGUFWriter(sys.argv[2], "granite")
    config = json.loads((folder / "config.json").read_text())
    add_settings(writer, config)
    add_tokenizer(writer, json.loads((folder / "tokenizer.json").read_text()))
    writer.add_chat_template((folder / "chat_template.jinja").read_text())
    add_weights(writer, load_file(folder / "model.safetensors"), config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
