"""Each scheme against its own library, FP8 results in transformers, and a real QLoRA."""

import bitsandbytes
import peft
import pytest
import torch
import transformers
from compressed_tensors import quantization
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.entrypoints.convert import CompressedTensorsDequantizer
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import save_file
from transformers.integrations.finegrained_fp8 import Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from harness import assert_same_bits, ckptop, ckptop_json, exported

SIZES = {
    "vocab_size": 96,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
EXPERTS = {"moe_intermediate_size": 128, "num_experts": 3, "num_experts_per_tok": 3}
TOKENS = torch.arange(1, 25)[None]


def build(family="llama", dtype=torch.bfloat16, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | settings)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def load(path, **options):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        path, output_loading_info=True, **options
    )
    assert not any(report.values()), report
    return model.eval()


def distance(model, reference):
    with torch.no_grad():
        logits, expected = (each(TOKENS).logits.float() for each in (model, reference))
    return ((logits - expected).norm() / expected.norm()).item()


def in_bitsandbytes(directory, dtype=torch.bfloat16, family="llama", **settings):
    """Saves a model that bitsandbytes has quantised as `base`, and loads that."""
    build(family, dtype).save_pretrained(directory / "plain")
    config = transformers.BitsAndBytesConfig(**settings)
    load(directory / "plain", quantization_config=config).save_pretrained(directory / "base")
    return load(directory / "base")


@pytest.mark.parametrize(
    "settings",
    [
        {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True},
        {"load_in_4bit": True, "bnb_4bit_quant_type": "fp4", "bnb_4bit_quant_storage": "bfloat16"},
        {"load_in_8bit": True},
    ],
    ids=["nf4", "fp4", "int8"],
)
def test_bitsandbytes_decodes_to_its_own_bits(tmp_path, settings):
    expected = {}
    for name, weight in in_bitsandbytes(tmp_path, **settings).named_parameters():
        if isinstance(weight, bitsandbytes.nn.Params4bit):
            weight = bitsandbytes.functional.dequantize_4bit(weight.data, weight.quant_state)
        elif isinstance(weight, bitsandbytes.nn.Int8Params):
            weight = bitsandbytes.functional.int8_vectorwise_dequant(weight.data, weight.SCB)
        expected[name] = weight.detach().bfloat16()

    assert ckptop_json("verify", tmp_path / "base")["warnings"] == []
    ckptop("export", tmp_path / "base", tmp_path / "out", "--dequantize")
    # For FP4 the CPU kernel gives -0 where the saved table has 0. Adding 0 makes them the same.
    decoded = {name: each + 0 for name, each in exported(tmp_path / "out").items()}
    assert_same_bits(decoded, {name: each + 0 for name, each in expected.items()})
    load(tmp_path / "out")


def test_a_qlora_merges_to_the_logits_that_it_was_trained_to(tmp_path):
    settings = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
    base = in_bitsandbytes(tmp_path, torch.float32, load_in_4bit=True, **settings)
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules="all-linear")).train()
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 3e-3)
    for _ in range(3):
        model(TOKENS, labels=TOKENS).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(tmp_path / "adapter")
    (tmp_path / "state").mkdir()
    torch.save(model.state_dict(), tmp_path / "state/model.pt")

    result = ckptop_json("export", tmp_path / "adapter", tmp_path / "merged", "--merge-lora")
    assert (result["dequantised"]["scheme"], result["warnings"]) == ("bitsandbytes nf4", [])
    # In eval mode, bitsandbytes repacks its weights on some processors, and computes in bfloat16.
    assert distance(load(tmp_path / "merged"), model) < 1e-4

    # The weights from before quantising are not the ones that it was trained on.
    flags = ["--merge-lora", "--base", tmp_path / "plain"]
    ckptop("export", tmp_path / "adapter", tmp_path / "other", *flags)
    assert distance(load(tmp_path / "other"), model) > 1e-2

    flags = ["--merge-lora", "--adapter-config", tmp_path / "adapter/adapter_config.json"]
    ckptop("export", tmp_path / "state/model.pt", tmp_path / "whole", *flags)
    assert_same_bits(exported(tmp_path / "whole"), exported(tmp_path / "merged"))


@pytest.mark.parametrize("targets", [["c_attn", "c_proj"], ["wpe"]], ids=["conv1d", "unquantised"])
def test_a_qlora_of_gpt2_merges_and_loads(tmp_path, targets):
    base = in_bitsandbytes(tmp_path, torch.float32, "gpt2", load_in_4bit=True)
    config = peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False)
    model = peft.get_peft_model(base, config)
    model.save_pretrained(tmp_path / "adapter")
    result = ckptop_json("export", tmp_path / "adapter", tmp_path / "merged", "--merge-lora")
    assert ("still_quantised" in result) == (targets == ["wpe"])
    assert distance(load(tmp_path / "merged"), model.eval()) < 0.02


def in_compressed_tensors(directory, scheme, dtype=torch.bfloat16):
    """Saves a model with the scales that llm-compressor takes when it has no data."""
    model = build(dtype=dtype)
    config = quantization.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            calibrate(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(directory)
    compressor.update_config(directory)


def calibrate(module):
    weight, scales = module.weight.data, module.weight_scale
    rows, columns = scales.shape if scales.ndim == 2 else (1, 1)
    blocks = weight.view(rows, weight.shape[0] // rows, columns, -1)
    overall = None
    if hasattr(module, "weight_global_scale"):
        overall = module.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    bounds = blocks.amin((1, 3)), blocks.amax((1, 3))
    scale, point = calculate_qparams(*bounds, module.quantization_scheme.weights, overall)
    scales.data = scale.view(scales.shape).to(scales.dtype)
    if hasattr(module, "weight_zero_point"):
        module.weight_zero_point.data = point.view(scales.shape)
    for name in ("input_scale", "input_global_scale"):
        if hasattr(module, name):
            getattr(module, name).data.fill_(1)


@pytest.mark.parametrize(
    "scheme", ["FP8", "FP8_BLOCK", "W8A8", "W8A16", "W4A16", "W4A16_ASYM", "NVFP4", "MXFP4A16"]
)
def test_compressed_tensors_decodes_to_its_own_bits(tmp_path, scheme):
    source = tmp_path / "source"
    in_compressed_tensors(source, scheme)
    decoded = CompressedTensorsDequantizer(source, ["re:.*embed_tokens"]).process(exported(source))
    expected = {name: each for name, each in decoded.items() if name.endswith(".weight")}

    assert ckptop_json("verify", source)["warnings"] == []
    ckptop("export", source, tmp_path / "out", "--dequantize")
    assert_same_bits(exported(tmp_path / "out"), expected)


def test_mxfp4_decodes_to_the_bits_of_transformers(tmp_path):
    model = build("gpt_oss", num_local_experts=2, num_experts_per_tok=1, intermediate_size=96)
    model.config.quantization_config = {"quant_method": "mxfp4"}
    model.config.save_pretrained(tmp_path / "source")
    expected = model.state_dict()
    stored = {name: each for name, each in expected.items() if each.ndim < 3}
    for name in expected.keys() - stored.keys():
        experts, inputs, outputs = expected[name].shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(110, 130, blocks.shape[:-1], dtype=torch.uint8)
        stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        expected[name] = convert_moe_packed_tensors(blocks, scales)
    save_file(stored, tmp_path / "source/model.safetensors")

    ckptop("export", tmp_path / "source", tmp_path / "out", "--dequantize")
    assert_same_bits(exported(tmp_path / "out"), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_both_fp8_forms_have_the_bits_of_their_libraries(tmp_path, dtype):
    build(dtype=dtype).save_pretrained(tmp_path / "plain")
    quantiser = transformers.quantizers.AutoHfQuantizer.from_config(
        transformers.FineGrainedFP8Config()
    )
    plain = exported(tmp_path / "plain")
    linear = {name: each for name, each in plain.items() if "_proj" in name}
    ckptop("export", tmp_path / "plain", tmp_path / "blocks", "--quantize", "fp8-block")
    assert_same_bits(exported(tmp_path / "blocks"), plain | Fp8Quantize(quantiser).convert(linear))

    in_compressed_tensors(tmp_path / "expected", "FP8_DYNAMIC", dtype)
    ckptop("export", tmp_path / "plain", tmp_path / "rows", "--quantize", "fp8-dynamic")
    assert_same_bits(exported(tmp_path / "rows"), exported(tmp_path / "expected"))


@pytest.mark.parametrize("form", ["fp8-block", "fp8-dynamic"])
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("qwen3_moe", EXPERTS),
        ("mixtral", {"num_local_experts": 2}),
        ("gpt_bigcode", {"bos_token_id": 0, "eos_token_id": 0}),
    ],
    ids=["llama", "qwen3_moe", "mixtral", "gpt_bigcode"],
)
def test_transformers_loads_fp8(tmp_path, form, family, settings):
    model = build(family, **settings)
    model.save_pretrained(tmp_path / "plain")
    result = ckptop_json("export", tmp_path / "plain", tmp_path / "out", "--quantize", form)
    assert result["warnings"] == []
    assert 0.02 < result["quantisation_error"]["relative_error"] < 0.03
    assert 0.001 < distance(load(tmp_path / "out"), model) < 0.1
