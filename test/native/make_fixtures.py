"""Writes test/fixtures/native: `node test/native/python.js test/native/make_fixtures.py`.

In each fixture, `model` is what transformers saved and `run` is the trainer's own save of it.
ckptop's import brings the weights into the trainer, and the trainer's logits prove them right.
"""

import contextlib
import shutil
from pathlib import Path

from checks import assert_same_logits, new_pretrained
from harness import ROOT, ckptop_json
from models import config_of
from releases import Release

SMALL = {"hidden_size": 8, "intermediate_size": 6, "num_attention_heads": 4}
FIXTURES = {
    "megatron-qwen2": ("megatron-0.21", config_of("qwen2", **SMALL, head_dim=4)),
    "torchtitan-llama": (
        "torchtitan-0.4",
        config_of("llama", **SMALL | {"hidden_size": 16}, head_dim=4),
    ),
    "torchtitan-qwen3-moe": (
        "torchtitan-0.3",
        config_of("qwen3_moe", **SMALL, head_dim=2, num_hidden_layers=1, tie_word_embeddings=True),
    ),
}


def save_with_megatron(release, _):
    flags = ckptop_json("export", "model", "start", "--to", "megatron")["load_flags"]
    release.run(
        2, "load_and_save", [*flags, "--load=start", "--tensor-model-parallel-size=2"], "run"
    )
    return release.run(1, "start_run", [*flags, "--load=run"])


def save_with_torchtitan(release, config):
    result = ckptop_json("export", "model", "start", "--to", release.name)
    release.run(2, "load_and_save", {**config, "dtype": "float32"}, result, "run")
    return release.run(2, "start_run", config, result)


def main():
    for name, (release_name, config) in FIXTURES.items():
        directory = ROOT / "test/fixtures/native" / name
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        save = save_with_megatron if name.startswith("megatron") else save_with_torchtitan
        # The trainers record the paths that they are given, so give them relative ones.
        with contextlib.chdir(directory), Release(release_name) as release:
            expected = new_pretrained(config, "model")
            assert_same_logits(save(release, config), expected)
            shutil.rmtree("start")
            Path("model/generation_config.json").unlink()


if __name__ == "__main__":
    main()
