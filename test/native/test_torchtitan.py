"""torchtitan and transformers must compute the same logits, whichever of them saved the model."""

import pytest

from checks import (
    assert_same_logits,
    logits_of_mean,
    new_pretrained,
    pretrained_logits,
    write_config,
)
from harness import ckptop, ckptop_json
from models import config_of
from releases import Release

CONFIGS = {
    "llama": config_of("llama"),
    "qwen3": config_of("qwen3"),
    "qwen3_moe": config_of("qwen3_moe"),
    "deepseek_v3": config_of("deepseek_v3"),
    "deepseek_v3 with a full-rank query": config_of("deepseek_v3", q_lora_rank=None),
}


@pytest.fixture(scope="module", params=["torchtitan-0.2", "torchtitan-0.3", "torchtitan-0.4"])
def titan(request):
    with Release(request.param) as release:
        yield release


def save_and_export(titan, config, run, seed):
    """Returns the save, its export, and the logits of the model that was saved."""
    has_bias = config["model_type"] == "deepseek_v3"
    logits = titan.run(2, "train_and_save", config, run, seed, has_expert_bias=has_bias)
    save, model = run / "checkpoint/step-20", run.with_suffix(".hf")
    ckptop("export", save, model, "--config", write_config(config, run.with_suffix(".config")))
    return save, model, logits


@pytest.mark.parametrize("case", CONFIGS)
def test_export(titan, case, tmp_path):
    _, model, logits = save_and_export(titan, CONFIGS[case], tmp_path / "run", seed=1)

    assert_same_logits(logits, pretrained_logits(model))


@pytest.mark.parametrize("case", CONFIGS)
def test_import(titan, case, tmp_path):
    expected = new_pretrained(CONFIGS[case], tmp_path / "model")

    result = ckptop_json("export", tmp_path / "model", tmp_path / "start", "--to", titan.name)

    assert_same_logits(titan.run(2, "start_run", CONFIGS[case], result), expected)
    ckptop("export", tmp_path / "start", tmp_path / "back")
    original, back = (tmp_path / name / "model.safetensors" for name in ("model", "back"))
    assert back.read_bytes() == original.read_bytes()


def test_average(titan, tmp_path):
    config = CONFIGS["qwen3_moe"]
    first, first_model, _ = save_and_export(titan, config, tmp_path / "a", seed=1)
    second, second_model, _ = save_and_export(titan, config, tmp_path / "b", seed=2)

    options = ("--output", tmp_path / "mean", "--dtype", "same", "--to", "dcp")
    result = ckptop_json("average", "--checkpoints", first, second, *options)

    logits = titan.run(2, "start_run", config, result)
    assert_same_logits(logits, logits_of_mean(first_model, second_model))


# In 0.4, qwen3 has no expert bias.
@pytest.mark.parametrize("titan", ["torchtitan-0.2", "torchtitan-0.3"], indirect=True)
def test_a_trained_expert_bias_is_refused_unless_it_is_dropped(titan, tmp_path):
    config = CONFIGS["qwen3_moe"]
    titan.run(1, "train_and_save", config, tmp_path / "run", 1, has_expert_bias=True)
    unbiased_logits = titan.run(1, "train_and_save", config, tmp_path / "unbiased", 1)
    export = ("export", tmp_path / "run/checkpoint/step-20", tmp_path / "model", "--config")
    config_directory = write_config(config, tmp_path / "config")

    assert "expert_bias" in ckptop(*export, config_directory, status=1).stderr
    ckptop(*export, config_directory, "--drop-expert-bias")

    assert_same_logits(unbiased_logits, pretrained_logits(tmp_path / "model"))
