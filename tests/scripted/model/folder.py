"""Writes a scripted model's folder, for `--load-format dummy`."""

import json
from pathlib import Path

from tests.scripted.model.script import Script

CONTEXT = 32768
END_OF_TURN = 2  # <|im_end|> in SmolLM2's vocabulary
MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
TEMPLATE = Path(__file__).with_name("template.jinja")


def write_model(folder, tokenizer_file, **behaviour):
    """Borrows SmolLM2's tokenizer. `behaviour` holds the settings of `Script`."""
    script, tokenizer = Script(**behaviour), json.loads(tokenizer_file.read_text())
    size = len(tokenizer["model"]["vocab"])
    # As in Qwen's, they are not special tokens, which vLLM would strip before its parsers ran.
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    for token_id, marker in enumerate(MARKERS, size):
        tokenizer["added_tokens"].append({"id": token_id, "content": marker, **plain})
    documents = {
        "script": vars(script),
        "tokenizer": tokenizer,
        "tokenizer_config": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": "<|im_end|>",
        },
        "generation_config": {"eos_token_id": END_OF_TURN, "temperature": 0},
        "config": {
            "architectures": ["Qwen3ForCausalLM"],
            "model_type": "qwen3",
            "vocab_size": size + len(MARKERS),
            "max_position_embeddings": CONTEXT,
            "eos_token_id": END_OF_TURN,
            "tie_word_embeddings": True,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "num_key_value_heads": 1,
            "head_dim": 32,
            "hidden_size": 32,
            "intermediate_size": 32,
        },
    }
    folder.mkdir(parents=True)
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    style = f'{{%- set call_style = "{script.call_style}" -%}}'
    (folder / "chat_template.jinja").write_text(style + TEMPLATE.read_text())
