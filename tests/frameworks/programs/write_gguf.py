"""Writes a small Llama with random weights and a vocabulary of single bytes: write_gguf.py PATH

Its keys and values take 16 KiB a token, so the context that it claims needs 512 MiB."""

import sys

import gguf
import numpy as np

LAYERS, WIDTH, HEADS, HIDDEN = 8, 512, 8, 1024
TRAINED_CONTEXT = 2**15

SPECIAL_TOKENS = {
    "<unk>": gguf.TokenType.UNKNOWN,
    "<s>": gguf.TokenType.CONTROL,
    "</s>": gguf.TokenType.CONTROL,
}
TOKENS = SPECIAL_TOKENS | {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}

LAYER_SHAPES = {
    **dict.fromkeys(["attn_norm", "ffn_norm"], (WIDTH,)),
    **dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], (WIDTH, WIDTH)),
    **dict.fromkeys(["ffn_gate", "ffn_up"], (HIDDEN, WIDTH)),
    "ffn_down": (WIDTH, HIDDEN),
}
SHAPES = {
    **dict.fromkeys(["token_embd", "output"], (len(TOKENS), WIDTH)),
    "output_norm": (WIDTH,),
    **{f"blk.{i}.{name}": shape for i in range(LAYERS) for name, shape in LAYER_SHAPES.items()},
}

writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_block_count(LAYERS)
writer.add_context_length(TRAINED_CONTEXT)
writer.add_embedding_length(WIDTH)
writer.add_feed_forward_length(HIDDEN)
writer.add_head_count(HEADS)
writer.add_layer_norm_rms_eps(1e-5)
writer.add_tokenizer_model("llama")
writer.add_token_list(list(TOKENS))
writer.add_token_types(list(TOKENS.values()))

generator = np.random.default_rng(1)
for name, shape in SHAPES.items():
    weights = generator.normal(0, 0.02, shape)
    writer.add_tensor(f"{name}.weight", weights.astype("f2" if len(shape) > 1 else "f4"))

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
