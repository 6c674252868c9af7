"""Megatron and transformers must compute the same logits, whichever of them saved the model."""

import json
import shlex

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

SHARED_FLAGS = """
    --num-layers 2 --hidden-size 20 --ffn-hidden-size 28 --num-attention-heads 6 --kv-channels 6
    --normalization RMSNorm --norm-epsilon 1e-6 --swiglu --disable-bias-linear --vocab-size 37
    --position-embedding-type rope --rotary-base 1000 --max-position-embeddings 32
"""
GROUPS = "--group-query-attention --num-query-groups 2"
UNTIED = "--untie-embeddings-and-output-weights"
EXPERTS = f"{GROUPS} {UNTIED} --num-experts 4 --moe-token-dispatcher-type alltoall"
TP, PP, EP = (f"--{kind}-model-parallel-size 2" for kind in ("tensor", "pipeline", "expert"))

# The family that ckptop must derive, the number of ranks, and the run's flags.
RUNS = {
    "llama": ("llama", 2, f"{TP} --hidden-size 24 --use-rope-scaling --rotary-base 500000"),
    "llama with a RoPE factor": (
        "llama",
        1,
        "--hidden-size 24 --use-rope-scaling --rope-scaling-factor 32 --rotary-base 500000",
    ),
    "heads that do not divide the hidden size": ("mistral", 1, UNTIED),
    "qwen2": ("qwen2", 4, f"{TP} {PP} {GROUPS} --add-qkv-bias --use-distributed-optimizer"),
    "qwen2 interleaved": ("qwen2", 2, f"{TP} {GROUPS} --add-qkv-bias --rotary-interleaved"),
    "qwen3 interleaved": ("qwen3", 2, f"{PP} {GROUPS} --qk-layernorm --rotary-interleaved"),
    "mixtral": ("mixtral", 2, f"{EP} {EXPERTS}"),
    "qwen3_moe with a dense layer": (
        "qwen3_moe",
        2,
        f"{EP} {EXPERTS} --qk-layernorm --moe-ffn-hidden-size 12 --moe-layer-freq 2"
        " --moe-router-pre-softmax",
    ),
}


def words(*flags):
    return shlex.split(" ".join(flags))


@pytest.fixture(scope="class")
def latest():
    with Release("megatron-0.21") as release:
        yield release


class TestWholeTrainer:
    @pytest.mark.parametrize("case", RUNS)
    def test_export_with_a_derived_config(self, latest, case, tmp_path):
        family, world_size, flags = RUNS[case]
        run, model = tmp_path / "run", tmp_path / "model"
        logits = latest.run(world_size, "train_and_save", words(SHARED_FLAGS, flags), run, seed=1)

        ckptop("export", run, model)

        config = json.loads((model / "config.json").read_text())
        assert (config["model_type"], config["vocab_size"]) == (family, 37)
        assert_same_logits(logits, pretrained_logits(model))

    def test_export_of_a_sliding_window_needs_the_same_in_the_config(self, latest, tmp_path):
        flags = words(SHARED_FLAGS, GROUPS, UNTIED, "--window-size 2,0")
        logits = latest.run(1, "train_and_save", flags, tmp_path / "run", seed=1)
        export = ("export", tmp_path / "run", tmp_path / "model", "--config")
        wrong = write_config(config_of("mistral", sliding_window=2), tmp_path / "wrong")
        right = write_config(config_of("mistral", sliding_window=3), tmp_path / "right")

        assert "window_size" in ckptop(*export, wrong, status=1).stderr
        ckptop(*export, right)

        assert_same_logits(logits, pretrained_logits(tmp_path / "model"))

    @pytest.mark.parametrize(
        ("config", "parallel_flags"),
        [
            (config_of("llama"), TP),
            (config_of("mistral", sliding_window=3), PP),
            (config_of("qwen2"), TP),
            (config_of("qwen3"), PP),
            (config_of("mixtral"), EP),
            (config_of("qwen3_moe", mlp_only_layers=[0], norm_topk_prob=False), EP),
        ],
        ids=lambda value: value["model_type"] if isinstance(value, dict) else value.split("-")[2],
    )
    def test_import_loads_with_the_printed_flags(self, latest, config, parallel_flags, tmp_path):
        expected = new_pretrained(config, tmp_path / "model")

        result = ckptop_json("export", tmp_path / "model", tmp_path / "start", "--to", "megatron")

        run_flags = words(parallel_flags, "--moe-token-dispatcher-type alltoall")
        assert_same_logits(latest.run(2, "start_run", result["load_flags"] + run_flags), expected)

    def test_average_of_saves_with_different_padding_loads(self, latest, tmp_path):
        flags = words(SHARED_FLAGS, GROUPS, UNTIED, "--qk-layernorm")
        runs = [tmp_path / "a", tmp_path / "b"]
        for seed, (run, parallel_flags) in enumerate(zip(runs, (TP, PP), strict=True)):
            latest.run(2, "train_and_save", flags + words(parallel_flags), run, seed=seed)
            ckptop("export", run, run.with_suffix(".hf"), "--derive-config")
        expected = logits_of_mean(*(run.with_suffix(".hf") for run in runs))

        mean = tmp_path / "mean"
        options = ("--output", mean, "--dtype", "same", "--to", "dcp")
        result = ckptop_json("average", "--checkpoints", *runs, *options)

        logits = latest.run(2, "start_run", result["load_flags"] + flags + words(TP))
        assert_same_logits(logits, expected)
        ckptop("export", mean, tmp_path / "mean.hf", "--derive-config")
        assert_same_logits(logits, pretrained_logits(tmp_path / "mean.hf"))


@pytest.fixture(scope="class", params=["megatron-0.12", "megatron-0.15"])
def older(request):
    with Release(request.param) as release:
        yield release


@pytest.mark.parametrize(
    ("family", "kind"), [("llama", "tensor"), ("qwen2", "pipeline"), ("qwen3_moe", "expert")]
)
class TestCoreAlone:
    def test_export_and_average(self, older, family, kind, tmp_path):
        config, sizes = config_of(family), {f"{kind}_model_parallel_size": 2}
        config_directory = write_config(config, tmp_path / "config")
        saves = [tmp_path / "a", tmp_path / "b"]
        for seed, save in enumerate(saves):
            logits = older.run(2, "save_with_core", config, save, seed, **sizes)
            ckptop("export", save, save.with_suffix(".hf"), "--config", config_directory)
            assert_same_logits(logits, pretrained_logits(save.with_suffix(".hf")))

        mean = tmp_path / "mean"
        ckptop("average", "--checkpoints", *saves, "--output", mean, "--dtype=same", "--to=dcp")

        logits = older.run(2, "load_with_core", config, mean / "release", **sizes)
        assert_same_logits(logits, logits_of_mean(*(save.with_suffix(".hf") for save in saves)))

    def test_import(self, older, family, kind, tmp_path):
        config, sizes = config_of(family), {f"{kind}_model_parallel_size": 2}
        expected = new_pretrained(config, tmp_path / "model")

        ckptop("export", tmp_path / "model", tmp_path / "start", "--to", "megatron")

        logits = older.run(2, "load_with_core", config, tmp_path / "start/release", **sizes)
        assert_same_logits(logits, expected)
