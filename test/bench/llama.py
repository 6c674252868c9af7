"""Llama-shaped weights of a chosen size, the same in every format, and cheap to make."""

import functools
import zlib

import torch
from transformers import AutoModelForCausalLM, LlamaConfig


def skeleton(size):
    """A bf16 Llama of about `size` bytes on the meta device. At 2 GiB it is TinyLlama's shape."""
    for hidden in (2048, 1024, 512, 256, 128):
        vocabulary, inner = hidden * 125 // 8, hidden * 11 // 4
        per_layer = hidden * (2.25 * hidden + 3 * inner)
        layers = round((size / 2 - 2 * vocabulary * hidden) / per_layer)
        if layers >= 4:
            break

    config = LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=vocabulary,
        hidden_size=hidden,
        intermediate_size=inner,
        num_hidden_layers=max(layers, 1),
        num_attention_heads=32,
        num_key_value_heads=4,
        tie_word_embeddings=False,
    )
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def weights(model, seed=0):
    return {name: values(name, each.shape, seed) for name, each in model.state_dict().items()}


def values(name, shape, seed=0):
    """Random values that take no memory until copied: each row is a window on one vector."""
    start = zlib.crc32(f"{seed} {name}".encode()) % 1_000_003
    return _noise().as_strided(shape, (3, 1)[-len(shape) :], start)


@functools.cache
def _noise():
    generator = torch.Generator().manual_seed(0)
    return (torch.randn(1 << 23, generator=generator) * 0.02).bfloat16()
