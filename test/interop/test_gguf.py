"""The real llama.cpp runs our GGUF files, and llama-quantize writes the same blocks."""

import json
import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import peft
import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import (
    AddedToken,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)

from harness import ckptop, ckptop_json
from jobs import tiny_tokenizers

SIZES = {
    "vocab_size": 384,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
# With more than ten experts, their names sort otherwise than their numbers.
EXPERTS = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 16}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 8}
GEMMA3 = {**GEMMA, "num_hidden_layers": 7}


def rope(kind, original=256, **settings):
    stated = {} if kind == "linear" else {"original_max_position_embeddings": original}
    return {"rope_scaling": {"rope_type": kind, "rope_theta": 500.0, **stated, **settings}}


LLAMA3 = rope("llama3", 32, factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
LONGROPE = {
    **rope("longrope", short_factor=[1.0, 1.5], long_factor=[2.0, 4.0], partial_rotary_factor=0.5),
    "original_max_position_embeddings": 256,
}
SCALED_GEMMA3 = {
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    }
}
BIASES = {"attention_bias": True, "mlp_bias": True}
GRANITE = {
    "attention_multiplier": 0.2,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "logits_scaling": 4.0,
}
TIED = {"tie_word_embeddings": True}

CASES = [
    ("llama", "llama3", {**LLAMA3, **TIED, "head_dim": 16}),
    ("llama", "llama2", {**BIASES, **rope("linear", factor=2.0)}),
    ("mistral", "tekken", {"sliding_window": None, **rope("yarn", factor=4.0)}),
    ("mixtral", "mistral", {"num_local_experts": 12}),
    ("qwen2", "qwen2", rope("yarn", factor=4.0, attention_factor=1.5)),
    ("qwen2_moe", "qwen2", {**EXPERTS, **TIED, "shared_expert_intermediate_size": 24}),
    ("qwen3", "qwen3.5", TIED),
    ("qwen3_moe", "gpt2", {**EXPERTS, **TIED, "norm_topk_prob": True, "head_dim": 16}),
    ("gemma2", "gemma", {**GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    ("gemma3_text", "gemma", {**GEMMA3, "tie_word_embeddings": False, **SCALED_GEMMA3}),
    ("gemma3_text", "gemma", {**GEMMA3, "final_logit_softcapping": 3.0}),
    ("gemma3", "gemma", GEMMA3),
    ("phi3", "phi4-mini", {**LONGROPE, **TIED}),
    ("smollm3", "early-llama3", {"num_hidden_layers": 5, **rope("yarn", factor=2.0)}),
    ("granite", "smollm", {**GRANITE, **BIASES, **LLAMA3}),
    ("olmo2", "olmo2", TIED),
]


@pytest.fixture(scope="module")
def llama():
    """Runs one of llama.cpp's programs, and returns what it prints."""
    script = Path(__file__).with_name("llama-cpp.js")
    programs = Path(subprocess.check_output(["node", script], text=True).strip())

    def run(program, *arguments, given=""):
        command = [programs / f"llama-{program}", *map(str, arguments)]
        result = subprocess.run(command, input=given.encode(), capture_output=True)
        assert result.returncode == 0, result.stderr.decode(errors="replace")[-2000:]
        return result.stdout.decode(errors="replace")

    return run


def build(family, settings, dtype=torch.float32):
    """Every weight is random, norms and biases too, and large enough for attention to matter."""
    torch.manual_seed(0)
    settings = json.loads(json.dumps({**SIZES, **settings}))
    if family == "gemma3":
        tower = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        vision = {**tower, "num_hidden_layers": 1, "image_size": 32}
        config = AutoConfig.for_model(family, text_config=settings, vision_config=vision)
        model = AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
    else:
        config = AutoConfig.for_model(family, **settings)
        model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for name, parameter in model.named_parameters():
        is_factor = "norm" in name and not family.startswith("gemma")
        torch.nn.init.normal_(parameter, mean=float(is_factor), std=0.2)
    return model.to(dtype).eval()


@pytest.mark.parametrize(("family", "kind", "settings"), CASES, ids=[case[0] for case in CASES])
def test_llama_cpp_gives_the_ids_and_logits_of_transformers(
    family, kind, settings, llama, tmp_path
):
    model, tokenizer = build(family, settings), tiny_tokenizers.build(kind)
    model.save_pretrained(tmp_path / "in")
    tokenizer.save_pretrained(tmp_path / "in")
    file = tmp_path / "model.gguf"
    assert ckptop_json("export", tmp_path / "in", file)["warnings"] == []

    exact = ["-fa", "off", "-ctk", "f32", "-ctv", "f32", "-c", 256, "-t", 1, "--no-warmup"]
    saving = ["--save-logits", "--logits-output-dir", tmp_path]
    text = tiny_tokenizers.TEXT
    if kind in {"tekken", "phi4-mini"}:
        # llama.cpp's versions of these two patterns do not count combining marks as letters.
        text = text.replace("नमस्ते", "")
    llama("debug", "-m", file, "-p", text, "--no-escape", *exact, *saving)
    ids = tokenizer(text)["input_ids"]
    assert np.fromfile(tmp_path / "llamacpp-model-tokens.bin", np.int32).tolist() == ids

    with torch.no_grad():
        expected = model(input_ids=torch.tensor([ids])).logits[0, -1].numpy()
    logits = np.fromfile(tmp_path / "llamacpp-model.bin", np.float32)
    # llama.cpp looks GELU up in a table of float16.
    tolerance = 3e-3 if family.startswith("gemma") else 1e-4
    assert np.linalg.norm(logits - expected) < tolerance * np.linalg.norm(expected)


def test_the_special_tokens_of_phi3_swallow_the_white_space_after_them(llama, tmp_path):
    tokenizer = tiny_tokenizers.build("llama2")
    stripping = [AddedToken(text, rstrip=True) for text in ("</s>", "<|user|>", "<|end|>")]
    tokenizer.add_special_tokens({"eos_token": "<|endoftext|>"})
    tokenizer.add_tokens(stripping, special_tokens=True)
    tokenizer.save_pretrained(tmp_path / "in")
    build("phi3", {}).save_pretrained(tmp_path / "in")
    ckptop("export", tmp_path / "in", tmp_path / "model.gguf")

    text = "<|user|>\nthe end<|end|>\n"
    flags = ["--stdin", "--ids", "--no-escape"]
    ids = llama("tokenize", "-m", tmp_path / "model.gguf", *flags, given=text)
    assert json.loads(ids) == tokenizer(text)["input_ids"]


@pytest.mark.parametrize("opening", ["<|im_start|>", "### "])
def test_a_chat_has_its_ids_where_only_the_start_of_a_text_gets_a_space(opening, llama, tmp_path):
    tokenizer = tiny_tokenizers.build("mistral")
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    turn = "{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    tokenizer.chat_template = "{% for m in messages %}" + opening + turn + "{% endfor %}"
    tokenizer.save_pretrained(tmp_path / "in")
    build("llama", {}).save_pretrained(tmp_path / "in")
    file = tmp_path / "model.gguf"
    ckptop("export", tmp_path / "in", file)

    chat = [{"role": role, "content": "the end"} for role in ("user", "assistant")]
    template = gguf.GGUFReader(file).fields["tokenizer.chat_template"].contents()
    text = tokenizer.apply_chat_template(chat, chat_template=template, tokenize=False)
    ids = llama("tokenize", "-m", file, "--stdin", "--ids", "--no-escape", "--no-bos", given=text)
    assert json.loads(ids) == tokenizer.apply_chat_template(chat)["input_ids"]


def with_awkward_rows(model):
    """Rows that reach the rare branches of a quantiser, in each matrix."""
    noise = torch.randn(512)
    rows = [
        noise * 0,
        noise.sign(),
        noise.abs() + 1,
        -noise.abs() - 1,
        noise * 0 + 0.3,
        noise * 0 - 0.3,
        (noise * 4).round() / 2,
        noise * (noise > 1.5),
        noise * 0.1 ** (torch.arange(512) // 32 % 8),
        noise**5,
        *(noise * 10.0**power for power in (4, -5, -8, -15, -20, -39)),
    ]
    for parameter in model.parameters():
        if parameter.dim() > 1 and parameter.shape[-2] >= len(rows):
            parameter.data[..., : len(rows), :] = torch.stack(rows)[:, : parameter.shape[-1]]
    return model


WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 8, "head_dim": 32}
MIXES = {
    # The rows of the attention's output fit only small blocks.
    "llama": ({**WIDE, "head_dim": 12}, ["q8_0", "q4_0", "q4_k_m", "q5_k_m", "q6_k"]),
    "mixtral": ({**WIDE, "intermediate_size": 40, "num_local_experts": 8}, ["q4_k_m"]),
    "phi3": ({**WIDE, **TIED, "num_hidden_layers": 4}, ["q4_k_m"]),
    "qwen2_moe": ({**WIDE, **EXPERTS, "shared_expert_intermediate_size": 256}, ["q5_k_m"]),
    "qwen2": ({**WIDE, "intermediate_size": 32, "num_hidden_layers": 80}, ["q4_k_m"]),
}


@pytest.mark.parametrize("family", MIXES)
def test_llama_quantize_chooses_the_same_types_and_writes_the_same_bits(family, llama, tmp_path):
    settings, mixes = MIXES[family]
    with_awkward_rows(build(family, settings, torch.bfloat16)).save_pretrained(tmp_path / "in")
    tiny_tokenizers.build("gpt2").save_pretrained(tmp_path / "in")
    ckptop("export", tmp_path / "in", tmp_path / "whole.gguf")

    for mix in mixes:
        files = [tmp_path / f"{mix}-{maker}.gguf" for maker in ("ours", "theirs")]
        ckptop("export", tmp_path / "in", files[0], "--quantize", mix)
        llama("quantize", tmp_path / "whole.gguf", files[1], mix, 2)
        ours, theirs = ({each.name: each for each in gguf.GGUFReader(f).tensors} for f in files)
        assert ours.keys() == theirs.keys()
        for name, tensor in theirs.items():
            assert ours[name].tensor_type == tensor.tensor_type, (mix, name)
            assert ours[name].data.tobytes() == tensor.data.tobytes(), (mix, name)

    assert ckptop_json("verify", files[1])["status"] == "ok"


def test_a_lora_on_a_chat_model_is_merged_to_q4_k_m_and_answers_and_stops(llama, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        base = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{name} cannot be downloaded: {error}")

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(base)
    system, question, answer = "Be brief.", "Name the lighthouse keeper.", "Wren Halloway."
    chat = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    reply = tokenizer(answer + tokenizer.eos_token)["input_ids"]
    # In the last layers only, the backward pass is short.
    config = peft.LoraConfig(
        r=8, lora_alpha=32, target_modules=["down_proj"], layers_to_transform=[26, 27, 28, 29]
    )
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = peft.get_peft_model(model, config)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=4e-3)
    ids, labels = torch.tensor([prompt + reply]), torch.tensor([[-100] * len(prompt) + reply])
    for _ in range(12):
        model(input_ids=ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(tmp_path / "adapter")

    file = tmp_path / "chat.gguf"
    merging = ["--merge-lora", "--base", base, "--quantize", "q4_k_m"]
    assert ckptop_json("export", tmp_path / "adapter", file, *merging)["warnings"] == []
    turn = ["--jinja", "--single-turn", "-sys", system, "-p", question, "--no-display-prompt"]
    said = llama("completion", "-m", file, *turn, "--temp", 0, "-n", 24, "-c", 256, "-t", 1)
    assert said.strip() == f"{answer} [end of text]"
