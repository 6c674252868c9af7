"""Builds a tiny instance of any transformers model class, by shrinking its default config."""

import copy
import logging
import re
import warnings
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel

Settings = dict[Any, Any]

MAX_PARAMETERS = 2_000_000
VOCABULARY = 96

DEPTH_KEY = re.compile(
    r"^(num_hidden_layers|(num|n)_(\w+_)?layers?|(\w+_)?(en|de)coder_layers|depth|num_blocks|layers)$"
)
NOT_A_DEPTH = re.compile(r"shared|dense|nextn|mtp|conv|feat_extract|group")
TOKEN_KEY = re.compile(r"(token_id|token_index|(pad|bos|eos|unk|mask)\w*_(id|idx|index))$")

# The first pattern that matches a key gives its largest value.
# The values differ, so that few matrices are square.
CAPS = {
    r"(_id|_ids|_index|_idx|_token)$": None,
    r"vocab|codebook_size|num_embeddings|bucket": VOCABULARY,
    r"(key_value|kv|key)_heads?|query_groups|head_kv": 2,
    r"head_?(dim|size)|(dim|d)_head|d_kv|kv_channels|rotary_dim": 8,
    r"heads?$": 4,
    r"per_tok|top_?k$|moe_k$|selected_experts": 2,
    r"topk_group|first_k_dense|dense_layers|kv_shared_layers|shared_experts$": 1,
    r"n_groups?$|num_groups$|embedding_groups$": 2,
    r"experts$": 4,
    r"(moe|expert)\w*_(size|dim)": 12,
    r"intermediate|ffn|d_ff|inner|mlp_dim|ff_dim|feed_forward": 48,
    r"rank$|state_size$|d_state$": 16,
    r"patch_size|kernel": 4,
    r"position|seq_len|sequence_length|n_ctx|context_length|max_length|image_size|img_size": 64,
    r"size|dim|width|channels|d_model|n_embd|d_embed|features|filters|hidden|d_proj": 32,
}

# Values that must agree with the shrunken sizes, in any config that has the key.
FIXED: Settings = {
    "mamba_d_head": 16,
    "dff": 48,
    "codebook_size": 64,
    "mrope_section": [1, 1, 2],
    "index_kpool": 2,
}

# Values for what some default configs leave as None, though no released model does.
BLANKS = {
    "head_dim": 8,
    "num_key_value_heads": 2,
    "vocab_size": VOCABULARY,
    "pad_token_id": 0,
    "intermediate_size": 48,
    "moe_intermediate_size": 12,
    "n_routed_experts": 4,
    "num_experts": 4,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
}

BY_MODEL_TYPE: dict[str, Settings] = {
    "mamba2": {"head_dim": 16},
    "falcon_h1": {"mamba_d_ssm": 64},
    "dbrx": {"attn_config": {"rope_theta": 10000.0, "clip_qkv": 8.0}},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "ernie4_5_vl_moe": {
        "text_config": {
            "moe_intermediate_size": [12, 6],
            "rope_parameters": {"mrope_section": [1, 1, 2]},
        }
    },
    "emu3": {"vocabulary_map": {"<image>": 5}},
    "chameleon": {"vocabulary_map": {"<image>": 5}},
}

# Tried in turn: the number of layers (None keeps the default), a factor on the widths,
# and whether to fill in BLANKS.
ATTEMPTS = [(4, 1, False), (4, 1, True), (None, 1, False), (4, 2, True), (2, 4, True)]


def silence_transformers() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(logging.CRITICAL)
    transformers.logging.disable_progress_bar()


def is_int(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def cap_of(key: str, scale: int) -> int | None:
    cap = next((cap for pattern, cap in CAPS.items() if re.search(pattern, key)), None)
    is_width = cap is not None and cap >= 8
    return cap * scale if cap and is_width else cap


def varied(items: list[Any], count: int) -> list[Any]:
    """`count` per-layer settings, in their order, with as many kinds of layer as fit."""
    firsts = sorted({items.index(item) for item in items})[:count]
    rest = [index for index in range(len(items)) if index not in firsts]
    return [items[index] for index in sorted((firsts + rest)[:count])]


def shrink_list(
    key: str, items: list[Any], layers: int | None, depths: Settings, cap: int | None
) -> list[Any]:
    if layers and len(items) in depths.values():
        items = varied(items, layers)
    elif layers and depths and re.search(r"layer|indexes|indices", key) and all(map(is_int, items)):
        items = [index for index in items if index < layers] or [layers - 1]
    if key == "depths" and layers:
        return [min(depth, 2) for depth in items]
    if cap and all(map(is_int, items)):
        return [min(item, cap) for item in items]
    return items


def shrink(settings: Settings, layers: int | None, scale: int) -> Settings:
    depths = {
        key: value
        for key, value in settings.items()
        if layers
        and is_int(value)
        and value > layers
        and DEPTH_KEY.search(key)
        and not NOT_A_DEPTH.search(key)
    }

    def shrunken(key: str, value: Any) -> Any:
        cap = cap_of(key, scale)
        if key == "rope_parameters" and "mrope_section" in (value or {}):
            return value | {"mrope_section": FIXED["mrope_section"]}
        if key == "per_layer_config" and value and layers and depths:
            return {
                index: shrink(layer, None, scale)
                for index, layer in value.items()
                if int(index) < layers
            }
        if isinstance(value, dict):
            return value if re.search(r"rope|label", key) else shrink(value, layers, scale)
        if key in FIXED and value:
            return FIXED[key]
        if key in depths:
            return layers
        if is_int(value) and TOKEN_KEY.search(key):
            return value if value < VOCABULARY else 3 + value % 90
        if is_int(value) and cap:
            return min(value, cap)
        if isinstance(value, list | tuple) and value:
            return shrink_list(key, list(value), layers, depths, cap)
        return value

    small = {key: shrunken(str(key), value) for key, value in settings.items()}
    heads = settings.get("num_attention_heads")
    if heads and settings.get("num_key_value_heads") == heads:
        small["num_key_value_heads"] = small["num_attention_heads"]
    return small


def fill_blanks(settings: Settings) -> Settings:
    filled = {key: BLANKS.get(key) if value is None else value for key, value in settings.items()}
    return {
        key: fill_blanks(value) if isinstance(value, dict) else value
        for key, value in filled.items()
    }


def merge(settings: Settings, changes: Settings) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(settings.get(key), dict):
            merge(settings[key], value)
        else:
            settings[key] = copy.deepcopy(value)


def on_meta_device(model_class: Any, config: PreTrainedConfig) -> PreTrainedModel:
    with torch.device("meta"):
        model: PreTrainedModel = model_class(copy.deepcopy(config))
    return model


def tiny_model(
    model_class: Any, defaults: Settings | None = None, limit: float = MAX_PARAMETERS
) -> tuple[PreTrainedConfig, PreTrainedModel]:
    """The first shrunken config within `limit` parameters, and its model on the meta device."""
    config_class = model_class.config_class
    defaults = defaults or config_class().to_dict()
    errors: list[Exception] = []
    for layers, scale, fills_blanks in ATTEMPTS:
        try:
            settings = shrink(
                fill_blanks(defaults) if fills_blanks else copy.deepcopy(defaults), layers, scale
            )
            merge(settings, BY_MODEL_TYPE.get(config_class.model_type, {}))
            config = config_class.from_dict(settings)
            model = on_meta_device(model_class, config)
        except ImportError:
            raise
        except Exception as error:  # Each family rejects a config in its own way.
            errors.append(error)
            continue
        parameters = sum(tensor.numel() for tensor in model.parameters())
        if parameters <= limit and sum(tensor.numel() for tensor in model.buffers()) <= 10 * limit:
            return config, model
        errors.append(ValueError(f"still {parameters} parameters, or large buffers"))
    raise errors[0]


def one_line(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]
