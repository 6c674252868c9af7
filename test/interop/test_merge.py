"""Each merge method against the real mergekit, in float32, from the same recipe."""

import os
import subprocess
import sys
from pathlib import Path

import peft
import pytest
import torch
import yaml
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, LlamaConfig

from harness import ckptop, exported

HERE = Path(__file__).parent
LAYERS = 3


def weighted(method, *parameters, **shared):
    entries = zip("abc", parameters, strict=False)
    return {
        "merge_method": method,
        "base_model": "base",
        "models": [{"model": name, "parameters": each} for name, each in entries],
        "parameters": shared,
    }


WEIGHTS = [{"weight": 0.9}, {"weight": -0.4}, {"weight": 0.7}]
GRADED = [
    {"weight": [{"filter": "mlp", "value": [0.1, 0.9]}], "density": [0.9, 0.2, 0.6, 0.4]},
    {"weight": [0, 0.3, 1], "density": [{"filter": "q_proj", "value": 1}]},
    {"density": [{"filter": "norm", "value": 0}, {"filter": "*", "value": 0.01}]},
]
RECIPES = {
    "task-arithmetic": weighted("task_arithmetic", *WEIGHTS),
    "normalized": weighted("task_arithmetic", *WEIGHTS, normalize=True, **{"lambda": 0.8}),
    "ties": weighted("ties", *WEIGHTS, density=0.3),
    "ties-graded": weighted("ties", *GRADED, weight=0.6, density=0.5, int8_mask=True),
    "ties-rescaled": weighted("ties", *WEIGHTS, density=0.4, normalize=False, rescale=True),
    "dare-linear-whole": weighted("dare_linear", *WEIGHTS, density=1),
    "dare-ties-whole": weighted("dare_ties", *WEIGHTS),
    "model-stock": weighted("model_stock", {}, {}, {}),
    "model-stock-by-row": weighted("model_stock", {}, {}, {}, filter_wise=True),
    "linear": {**weighted("linear", *WEIGHTS), "base_model": None},
    "linear-with-base": weighted("linear", {"weight": 2}, {"weight": [1, 3]}, weight=0.5),
    "slerp": {**weighted("slerp", {}, {}, t=0.3), "base_model": "b"},
    "slerp-sliced": {
        "merge_method": "slerp",
        "base_model": "a",
        "slices": [
            {
                "sources": [{"model": name, "layer_range": [0, LAYERS]} for name in "ab"],
                "parameters": {"t": [{"filter": "self_attn", "value": [0, 0.5, 0.3, 0.7, 1]}]},
            }
        ],
        "parameters": {"t": [0.2, 0.9]},
    },
    "consecutive-slices": {
        "merge_method": "task_arithmetic",
        "base_model": "base",
        "modules": {
            "default": {
                "slices": [
                    {
                        "sources": [
                            {"model": "base", "layer_range": layers},
                            {"model": "a", "layer_range": layers, "parameters": {"weight": weight}},
                            {"model": "b", "layer_range": layers},
                        ]
                    }
                    for layers, weight in [([0, 2], 0.2), ([2, LAYERS], 0.7)]
                ]
            }
        },
        "parameters": {"weight": [0.1, 0.9]},
    },
}
RANDOM = {
    "dare-linear": weighted("dare_linear", {"weight": 0.7}, density=0.3),
    "dare-ties": weighted("dare_ties", {"weight": -0.7}, density=0.3),
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A base, three fine-tunes, and beside each recipe what mergekit makes of it."""
    home = tmp_path_factory.mktemp("merges")
    torch.manual_seed(0)
    sizes = {"vocab_size": 100, "hidden_size": 36, "intermediate_size": 50}
    config = LlamaConfig(**sizes, num_hidden_layers=LAYERS, num_attention_heads=2)
    model = AutoModelForCausalLM.from_config(config)
    model.save_pretrained(home / "base")
    base = {name: value.clone() for name, value in model.state_dict().items()}
    shared = {name: torch.randn_like(value) for name, value in base.items()}
    for directory in "abc":
        tuned = {
            name: value + ("o_proj" not in name) * 0.01 * (shared[name] + torch.randn_like(value))
            for name, value in base.items()
        }
        model.load_state_dict(tuned)
        model.save_pretrained(home / directory)

    recipes = {home / f"{name}.yml": recipe for name, recipe in (RECIPES | RANDOM).items()}
    for file, recipe in recipes.items():
        file.write_text(yaml.safe_dump({**recipe, "dtype": "float32"}))
    packages = subprocess.check_output(["node", HERE / "mergekit.js"], text=True).strip()
    command = [sys.executable, HERE / "jobs/mergekit_recipes.py", *recipes]
    subprocess.run(command, cwd=home, env={**os.environ, "PYTHONPATH": packages}, check=True)
    return home


def both_results(home, name, output):
    assert ckptop("merge", "--recipe", f"{name}.yml", "--output", output).stderr == ""
    files = (home / name).glob("*.safetensors")
    return exported(output), {k: v for file in files for k, v in load_file(file).items()}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_what_mergekit_does(home, tmp_path, monkeypatch, name):
    monkeypatch.chdir(home)
    ours, theirs = both_results(home, name, tmp_path / "out")
    torch.testing.assert_close(ours, theirs, rtol=2e-6, atol=1e-7)


@pytest.mark.parametrize("name", RANDOM)
def test_dare_keeps_and_rescales_as_mergekit_does(home, tmp_path, monkeypatch, name):
    """The draws cannot be the same, so both results are held to the same three properties."""
    monkeypatch.chdir(home)
    weight = RANDOM[name]["models"][0]["parameters"]["weight"]
    key = "model.embed_tokens.weight"
    base = exported(home / "base")[key]
    update = weight * (exported(home / "a")[key] - base)
    for result in both_results(home, name, tmp_path / "out"):
        change = result[key] - base
        kept = change != 0
        assert kept.float().mean() == pytest.approx(0.3, abs=0.03)
        scale = update.abs().sum() / update[kept].abs().sum()
        torch.testing.assert_close(change[kept], update[kept] * scale, rtol=1e-5, atol=1e-7)


def test_an_adapter_counts_as_the_model_that_peft_merges(home, tmp_path):
    torch.manual_seed(1)
    config = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    # It is trained on a fine-tune, and not on the merge's base.
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(home / "b"), config)
    model.save_pretrained(tmp_path / "adapter")
    tuned = model.merge_and_unload().state_dict()

    options = ["--method", "task-arithmetic", "--base", home / "base", "--weights", "0.5,0.25"]
    ckptop("merge", tmp_path / "adapter", home / "a", *options, "--output", tmp_path / "out")
    merged, report = AutoModelForCausalLM.from_pretrained(
        tmp_path / "out", output_loading_info=True
    )
    assert not any(report.values())
    base, other = exported(home / "base"), exported(home / "a")
    expected = {
        name: value + 0.5 * (tuned[name] - value) + 0.25 * (other[name] - value)
        for name, value in base.items()
    }
    torch.testing.assert_close(dict(merged.state_dict()), expected, rtol=2e-6, atol=1e-7)
