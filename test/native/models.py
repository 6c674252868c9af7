"""Tiny transformers configs. Their sizes share few factors, so a mistaken axis cannot pass."""

import torch

TOKENS = torch.tensor([[3, 36, 0, 17, 8, 29, 11, 5]])

_COMMON = {
    "vocab_size": 37,
    "hidden_size": 20,
    "intermediate_size": 28,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 6,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 32,
    "tie_word_embeddings": False,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0},
}

# Llama 3's scaling changes only long wavelengths, which need a large base.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}

_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}

_FAMILIES = {
    "llama": {"hidden_size": 36, "rms_norm_eps": 1e-5, "rope_parameters": LLAMA3_ROPE},
    "mistral": {"sliding_window": None},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"tie_word_embeddings": True},
    "qwen3_moe": {**_EXPERTS, "moe_intermediate_size": 12, "norm_topk_prob": True},
    "mixtral": _EXPERTS,
    "deepseek_v3": {
        "num_key_value_heads": 6,
        "head_dim": 4,
        "q_lora_rank": 10,
        "kv_lora_rank": 14,
        "qk_nope_head_dim": 6,
        "qk_rope_head_dim": 4,
        "v_head_dim": 8,
        "first_k_dense_replace": 1,
        "moe_intermediate_size": 12,
        "n_routed_experts": 4,
        "n_shared_experts": 2,
        "num_experts_per_tok": 2,
        "n_group": 1,
        "topk_group": 1,
        "norm_topk_prob": True,
        "routed_scaling_factor": 1.5,
        "rope_interleave": True,
    },
}


def config_of(family, **changes):
    return {"model_type": family, **_COMMON, **_FAMILIES[family], **changes}


def randomize(named_tensors, seed):
    """Norms and biases get distinct values too, so that one in the wrong place shows."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in named_tensors:
            noise = torch.randn(tensor.shape, generator=generator, device="cpu")
            tensor.copy_(1 + 0.2 * noise if "norm" in name else 0.15 * noise)
