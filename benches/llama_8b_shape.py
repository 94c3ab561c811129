"""Writes a GGUF with Llama-3-8B's shape at Q4_K_M and random weights, to measure the trainer's memory.

Usage: llama_8b_shape.py FILE    (needs the `gguf` package)
"""

import sys

import gguf
import numpy as np

LAYERS, WIDTH, INNER, HEADS, KV_HEADS, VOCABULARY = 32, 4096, 14336, 32, 8, 128256
Q4, Q6 = gguf.GGMLQuantizationType.Q4_K, gguf.GGMLQuantizationType.Q6_K


def add_matrix(writer: gguf.GGUFWriter, name: str, rows: int, width: int, kind: gguf.GGMLQuantizationType) -> None:
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.frombuffer(bytearray(np.random.default_rng(0).bytes(rows * width // values * size)), np.uint8)
    halves = blocks.view(np.float16).reshape(-1, size // 2)
    # Random bits would give some blocks an infinite scale.
    if kind == Q4:
        halves[:, :2] = (1e-4, 7.5e-4)
    else:
        halves[:, -1] = 1e-5
    writer.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=kind)


def main(path: str) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500000.0)
    add_matrix(writer, "token_embd", VOCABULARY, WIDTH, Q4)
    add_matrix(writer, "output", VOCABULARY, WIDTH, Q6)
    norms = [f"blk.{layer}.{part}_norm" for layer in range(LAYERS) for part in ("attn", "ffn")]
    for name in ["output_norm", *norms]:
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    keys = WIDTH // HEADS * KV_HEADS
    for layer in range(LAYERS):
        finer = Q6 if layer % 2 else Q4
        for part, rows, width, kind in [
            ("attn_q", WIDTH, WIDTH, Q4),
            ("attn_k", keys, WIDTH, Q4),
            ("attn_v", keys, WIDTH, finer),
            ("attn_output", WIDTH, WIDTH, Q4),
            ("ffn_gate", INNER, WIDTH, Q4),
            ("ffn_up", INNER, WIDTH, Q4),
            ("ffn_down", WIDTH, INNER, finer),
        ]:
            add_matrix(writer, f"blk.{layer}.{part}", rows, width, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
