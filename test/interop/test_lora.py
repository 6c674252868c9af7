"""A LoRA that the real Trainer trains on a public model, merged by ckptop and by peft."""

import json

import peft
import pytest
import torch
import torch.distributed.checkpoint
import transformers
from safetensors.torch import load_file

from harness import ckptop, ckptop_json, exported

BASE = "distilbert/distilgpt2"
TEXT = "A checkpoint is saved every few hundred steps, and the newest good one is kept."


def load(path):
    return transformers.AutoModelForCausalLM.from_pretrained(path).eval()


def logits_of(model, tokens):
    with torch.no_grad():
        return model(**tokens).logits


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The run's directory, the PeftModel and a batch."""
    run = tmp_path_factory.mktemp("lora")
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE, pad_token="<|endoftext|>")
    config = peft.LoraConfig(
        r=8, lora_alpha=24, target_modules="all-linear", fan_in_fan_out=True, task_type="CAUSAL_LM"
    )
    model = peft.get_peft_model(load(BASE), config)
    ids = tokenizer(TEXT)["input_ids"]
    arguments = transformers.TrainingArguments(
        run,
        max_steps=2,
        save_steps=2,
        learning_rate=3e-3,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    dataset = [{"input_ids": ids, "labels": ids}]
    transformers.Trainer(
        model, arguments, train_dataset=dataset, processing_class=tokenizer
    ).train()
    return run, model.eval(), tokenizer(TEXT, return_tensors="pt")


def test_merge_gives_the_logits_and_weights_of_peft(trained, tmp_path):
    run, _, tokens = trained
    # The base is named by its hub id, so it has to be found in the cache.
    result = ckptop_json("export", run / "checkpoint-2", tmp_path, "--merge-lora")
    assert (result["lora"]["rank"], result["lora"]["base"]) == (8, BASE)

    base = load(BASE)
    untrained = logits_of(base, tokens)
    merged = peft.PeftModel.from_pretrained(base, run / "checkpoint-2").merge_and_unload()
    expected = logits_of(merged, tokens)
    assert (expected - untrained).abs().max() > 1
    torch.testing.assert_close(logits_of(load(tmp_path), tokens), expected, rtol=1e-5, atol=1e-4)

    state = merged.state_dict()
    weights = exported(tmp_path)
    assert weights.keys() == state.keys() - {"lm_head.weight"}
    torch.testing.assert_close(
        weights, {name: state[name] for name in weights}, rtol=1e-6, atol=1e-7
    )
    assert (
        transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXT)["input_ids"]
        == tokens["input_ids"][0].tolist()
    )


def test_peft_loads_the_adapter_of_a_state_without_a_config(trained, tmp_path):
    run, model, tokens = trained
    state = tmp_path / "state"
    torch.distributed.checkpoint.save(model.state_dict(), checkpoint_id=state, no_dist=True)
    adapter = tmp_path / "adapter"
    ckptop("export", state, adapter, "--adapter-only", "--lora-alpha", 24)

    assert json.loads((adapter / "adapter_config.json").read_text())["r"] == 8
    name = "adapter_model.safetensors"
    torch.testing.assert_close(
        load_file(adapter / name), load_file(run / "checkpoint-2" / name), rtol=0, atol=0
    )
    loaded = peft.PeftModel.from_pretrained(load(BASE), adapter)
    torch.testing.assert_close(logits_of(loaded, tokens), logits_of(model, tokens))
