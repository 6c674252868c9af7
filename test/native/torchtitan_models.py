"""Builds the torchtitan model that a transformers config describes, in each release's own way."""

import importlib
import os

VERSION = os.environ["TRAINER_VERSION"]


def build(config):
    return (_build_from_args if VERSION == "0.2" else _build_from_layers)(config)


def _build_from_args(config):
    from torchtitan.models import deepseek_v3, llama3, qwen3
    from torchtitan.models.moe import MoEArgs

    family = config["model_type"]
    common = {
        "dim": config["hidden_size"],
        "n_layers": config["num_hidden_layers"],
        "n_heads": config["num_attention_heads"],
        "vocab_size": config["vocab_size"],
        "norm_eps": config["rms_norm_eps"],
        "rope_theta": config["rope_parameters"]["rope_theta"],
        "max_seq_len": config["max_position_embeddings"],
    }
    routing = {"top_k": 2, "route_norm": True, "score_before_experts": False}
    routing |= {"num_experts": 4, "use_grouped_mm": False}
    if family == "llama":
        # It takes 8/3 of the hidden size, times the multiplier, rounded up to `multiple_of`.
        args = llama3.TransformerModelArgs(
            **common,
            n_kv_heads=config["num_key_value_heads"],
            ffn_dim_multiplier=0.1,
            multiple_of=config["intermediate_size"],
        )
        return llama3.Transformer(args)
    if family == "deepseek_v3":
        shared, scale = config["n_shared_experts"], config["routed_scaling_factor"]
        args = deepseek_v3.DeepSeekV3ModelArgs(
            **common,
            **_latent_sizes(config),
            inter_dim=config["intermediate_size"],
            moe_inter_dim=config["moe_intermediate_size"],
            n_dense_layers=config["first_k_dense_replace"],
            moe_args=MoEArgs(**routing, num_shared_experts=shared, route_scale=scale),
        )
        args.moe_impl = "standard"
        return deepseek_v3.DeepSeekV3Model(args)
    args = qwen3.Qwen3ModelArgs(
        **common,
        n_kv_heads=config["num_key_value_heads"],
        head_dim=config["head_dim"],
        hidden_dim=config["intermediate_size"],
        enable_weight_tying=config["tie_word_embeddings"],
        moe_enabled=family == "qwen3_moe",
        moe_inter_dim=config.get("moe_intermediate_size"),
        moe_args=MoEArgs(**routing, num_shared_experts=0, score_func="softmax"),
    )
    model = qwen3.Qwen3Model(args)
    if args.enable_weight_tying:  # torchtitan 0.2 ties them as it parallelises the model.
        model.output.weight = model.tok_embeddings.weight
    return model


def _latent_sizes(config):
    names = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
    return {"q_lora_rank": config["q_lora_rank"] or 0, **{name: config[name] for name in names}}


def _build_from_layers(config):
    from torchtitan.models import common

    family = config["model_type"]
    package = {"llama": "llama3", "qwen3_moe": "qwen3"}.get(family, family)
    is_latest = VERSION == "0.4"
    flavors = importlib.import_module(f"torchtitan.models.{package}{'.flavors' * is_latest}")
    hidden, vocabulary = config["hidden_size"], config["vocab_size"]
    length = {"max_context_length" if is_latest else "max_seq_len": 32}
    rope = {"dim": config["head_dim"], "theta": config["rope_parameters"]["rope_theta"], **length}
    layer = {
        "n_layers": config["num_hidden_layers"],
        "dim": hidden,
        "n_heads": config["num_attention_heads"],
        "attn_backend": "flex",
    }
    heads = {"n_kv_heads": config["num_key_value_heads"], "head_dim": config["head_dim"]}
    experts = {"moe_hidden_dim": config.get("moe_intermediate_size"), "num_experts": 4}
    if is_latest:
        layer["enable_sp"] = experts["enable_ep"] = False
    else:
        experts |= {"moe_comm_backend": "standard", "non_blocking_capacity_factor": None}

    if family == "llama":
        model = flavors.Llama3Model
        layers = flavors._build_llama3_layers(
            **layer,
            n_kv_heads=heads["n_kv_heads"],
            hidden_dim=config["intermediate_size"],
            rope=common.ComplexRoPE.Config(**rope, scaling="llama"),
        )
    elif family == "deepseek_v3":
        model = flavors.DeepSeekV3Model
        layers = flavors._build_dsv3_layers(
            **layer,
            **experts,
            **_latent_sizes(config),
            n_dense_layers=config["first_k_dense_replace"],
            dense_hidden_dim=config["intermediate_size"],
            num_shared_experts=config["n_shared_experts"],
            mscale=1.0,
            router_top_k=2,
            router_score_func=common.Sigmoid.Config() if is_latest else "sigmoid",
            router_route_norm=True,
            router_route_scale=config["routed_scaling_factor"],
            rope=common.ComplexRoPE.Config(**rope),
        )
    else:
        model = flavors.Qwen3Model
        layer |= {**heads, "rope": common.CosSinRoPE.Config(**rope)}
        if family == "qwen3":
            layers = flavors._build_qwen3_layers(**layer, hidden_dim=config["intermediate_size"])
        else:
            layers = flavors._build_qwen3_moe_layers(**layer, **experts, top_k=2)

    return model.Config(
        **(length if is_latest else {}),
        dim=hidden,
        vocab_size=vocabulary,
        enable_weight_tying=config["tie_word_embeddings"],
        tok_embeddings=common.Embedding.Config(num_embeddings=vocabulary, embedding_dim=hidden),
        norm=common.RMSNorm.Config(normalized_shape=hidden),
        lm_head=common.Linear.Config(in_features=hidden, out_features=vocabulary),
        layers=layers,
    ).build()
