"""Write a GGUF file in the shape of Qwen3.5-35B-A3B, with fewer layers and random weights, for measuring speed.

Needs numpy and llama.cpp's `gguf` package. The blocks are drawn directly, so even a large file takes seconds. Their
weights have a mean of 0 and are small beside the embeddings, so tokens spread evenly over the experts.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

WIDTH = 2048
VOCABULARY = 248320
EXPERTS = 256
HIDDEN = 512
KEYS = {
    "context_length": 262144,
    "embedding_length": WIDTH,
    "vocab_size": VOCABULARY,
    "attention.head_count": 16,
    "attention.head_count_kv": 2,
    "attention.key_length": 256,
    "attention.value_length": 256,
    "expert_used_count": 8,
    "expert_feed_forward_length": HIDDEN,
    "expert_shared_feed_forward_length": HIDDEN,
    "ssm.conv_kernel": 4,
    "ssm.state_size": 128,
    "ssm.group_count": 16,
    "ssm.time_step_rank": 32,
    "ssm.inner_size": 4096,
    "full_attention_interval": 4,
    "rope.dimension_count": 64,
}
Shape = tuple[int, ...]


def tensors_of_layer(layer: int, experts: int) -> Iterator[tuple[str, Shape]]:
    if layer % 4 == 3:
        yield from {"attn_q": (8192, WIDTH), "attn_k": (512, WIDTH), "attn_v": (512, WIDTH)}.items()
        yield from {"attn_output": (WIDTH, 4096), "attn_q_norm": (256,), "attn_k_norm": (256,)}.items()
    else:
        yield from {"attn_qkv": (8192, WIDTH), "attn_gate": (4096, WIDTH), "ssm_out": (WIDTH, 4096)}.items()
        yield from {"ssm_alpha": (32, WIDTH), "ssm_beta": (32, WIDTH), "ssm_conv1d": (8192, 4)}.items()
        yield from {"ssm_norm": (128,), "ssm_a": (32,), "ssm_dt.bias": (32,)}.items()
    yield from {"attn_norm": (WIDTH,), "post_attention_norm": (WIDTH,)}.items()
    yield from {"ffn_gate_inp": (experts, WIDTH), "ffn_gate_inp_shexp": (WIDTH,)}.items()
    for part, shape in {"gate": (HIDDEN, WIDTH), "up": (HIDDEN, WIDTH), "down": (WIDTH, HIDDEN)}.items():
        yield f"ffn_{part}_exps", (experts, *shape)
        yield f"ffn_{part}_shexp", shape


def type_of(name: str, layer: int, layers: int, mix: str) -> Type:
    """Q4_K_M has six bits for the head, and for some matrices in the layers that llama-quantize favours."""
    if mix != "Q4_K_M":
        return Type[mix]
    favoured = layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2
    wide = name == "output" or (favoured and name.startswith(("attn_qkv", "attn_v", "ffn_down")))
    return Type.Q6_K if wide else Type.Q4_K


def random_blocks(kind: Type, deviation: float, random: np.random.Generator) -> np.ndarray:
    """Return blocks whose weights have about that deviation."""
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = random.integers(256, size=(100_003, size), dtype=np.uint8)

    def set_step(step: float) -> None:
        bits = np.array([step, 7.5 * step], np.float16).view(np.uint8)
        if kind == Type.Q4_K:
            blocks[:, :16] = [*bits, *[1] * 8, *[0x11] * 4]
        elif kind == Type.IQ1_M:
            nibbles = np.array([bits[0] << 4, bits[0], bits[1] << 4, bits[1]], np.uint8) & 0xF0
            blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles
        elif kind == Type.NVFP4:
            blocks[:, :4] = 1
        else:
            blocks[:, slice(-2, None) if kind in {Type.Q6_K, Type.TQ1_0, Type.TQ2_0} else slice(2)] = bits[:2]

    if kind == Type.TQ2_0:
        blocks &= ~(blocks >> 1 & 0x55)
    set_step(1e-3)
    set_step(1e-3 * deviation / float(gguf.dequantize(blocks[:256], kind).std()))
    return blocks


def floats(name: str, shape: Shape, random: np.random.Generator) -> np.ndarray:
    if name.endswith("norm"):
        return np.ones(shape, np.float32)
    if name == "ssm_a":
        return -np.exp(random.uniform(-5, 0, shape)).astype(np.float32)
    return (random.standard_normal(shape) / shape[-1] ** 0.5).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--experts", type=int, default=EXPERTS)
    parser.add_argument("--type", default="Q4_K_M", help="that mix, or one type for all matrices, such as Q8_0")
    args = parser.parse_args()
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(args.out, "qwen35moe")
    for key, value in (KEYS | {"block_count": args.layers, "expert_count": args.experts}).items():
        writer.add_uint32(f"qwen35moe.{key}", value)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e7)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_tokenizer_model("none")

    listed = [(0, "", name, (VOCABULARY, WIDTH)) for name in ("token_embd", "output")]
    entries: list[tuple[int, str, str, Shape]] = [*listed, (0, "", "output_norm", (WIDTH,))]
    for layer in range(args.layers):
        entries += [(layer, f"blk.{layer}.", *tensor) for tensor in tensors_of_layer(layer, args.experts)]
    kinds = []
    for layer, prefix, name, shape in entries:
        plain = len(shape) == 1 or name in {"ffn_gate_inp", "ssm_conv1d"}
        kinds.append(Type.F32 if plain else type_of(name, layer, args.layers, args.type))
        weights, size = gguf.GGML_QUANT_SIZES[kinds[-1]]
        full = prefix + name + ("" if name in {"ssm_a", "ssm_dt.bias"} else ".weight")
        writer.add_tensor_info(full, shape, np.dtype(np.float32), int(np.prod(shape)) // weights * size, kinds[-1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for (_, _, name, shape), kind in zip(entries, kinds, strict=True):
        if kind == Type.F32:
            writer.write_tensor_data(floats(name, shape, random))
            continue
        blocks = random_blocks(kind, 1 if name == "token_embd" else 0.5 / shape[-1] ** 0.5, random)
        count = int(np.prod(shape)) // gguf.GGML_QUANT_SIZES[kind][0]
        writer.write_tensor_data(np.resize(blocks, (count, blocks.shape[1])))
    writer.close()


if __name__ == "__main__":
    main()
