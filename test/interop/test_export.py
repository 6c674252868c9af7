import json

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

from harness import assert_same_bits, ckptop, ckptop_json, exported
from jobs import fsdp, models
from jobs.ranks import run_ranks
from jobs.state import describe

FAMILIES = {
    "tied llama": {"family": "llama", "tie_word_embeddings": True},
    "bf16 llama": {"family": "llama", "dtype": torch.bfloat16},
    "gpt2": {"family": "gpt2"},
    # More than ten experts, so that numeric order and text order differ.
    "olmoe": {"family": "olmoe", "num_experts": 11},
    "qwen2_moe": {"family": "qwen2_moe"},
    "qwen3_moe": {"family": "qwen3_moe"},
    "mixtral": {"family": "mixtral"},
}


@pytest.fixture(scope="module", params=FAMILIES)
def trained(request, tmp_path_factory):
    """A DCP checkpoint from 3 ranks, its config's directory, and the gathered model."""
    options = {"num_hidden_layers": 2, **FAMILIES[request.param]}
    directory = tmp_path_factory.mktemp("trained")
    state = run_ranks(3, fsdp.save_dcp, directory / "step_2", **options)

    model = models.build(**options).eval()
    model.load_state_dict(state.weights)
    model.config.save_pretrained(directory / "config")
    model.generation_config.save_pretrained(directory / "config")
    return directory / "step_2", directory / "config", model


def test_transformers_gets_the_same_logits_from_an_export(trained, tmp_path):
    source, config, model = trained
    assert ckptop_json("verify", source)["status"] == "ok"
    ckptop("export", source, tmp_path / "out", "--config", config)

    loaded, report = AutoModelForCausalLM.from_pretrained(
        tmp_path / "out", experts_implementation="eager", output_loading_info=True
    )
    assert not any(report.values())
    batch = models.tokens(99)
    assert torch.equal(loaded(batch).logits, model(batch).logits)


def test_an_export_is_what_save_pretrained_writes(trained, tmp_path):
    source, config, model = trained
    ckptop("export", source, tmp_path / "out", "--config", config)
    model.save_pretrained(tmp_path / "expected")
    assert contents(tmp_path / "out") == contents(tmp_path / "expected")


@pytest.mark.parametrize("limit", [500, 2000])
def test_shards_and_their_index_are_what_save_pretrained_writes(trained, tmp_path, limit):
    source, config, model = trained
    ckptop("export", source, tmp_path / "out", "--config", config, "--max-shard-size", limit)
    ours = contents(tmp_path / "out")
    assert "model.safetensors.index.json" in ours

    model.save_pretrained(tmp_path / "built", max_shard_size=limit)
    assert ours == contents(tmp_path / "built")

    # A model that was loaded from files fills its shards in another order.
    base = ["--config", tmp_path / "built"]
    ckptop("export", source, tmp_path / "tuned", *base, "--max-shard-size", limit)
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path / "built")
    reloaded.save_pretrained(tmp_path / "reloaded", max_shard_size=limit)
    expected = weight_files(contents(tmp_path / "reloaded"))
    assert weight_files(contents(tmp_path / "tuned")) == expected


@pytest.mark.parametrize("target", ["bfloat16", "float16", "float32"])
def test_dtype_casts_as_torch_does(tmp_path, target):
    generator = torch.Generator().manual_seed(0)
    halves = torch.arange(-(2**15), 2**15).to(torch.int16)
    singles = torch.randint(-(2**31), 2**31, (200_003,), generator=generator).to(torch.int32)
    scales = 10.0 ** torch.randint(-45, 40, (50_001,), generator=generator).double()
    sources = {
        "bf16": halves.view(torch.bfloat16),
        "f16": halves.view(torch.float16),
        "f32": singles.view(torch.float32),
        "bf16_ties": (halves.int() << 16 | 0x8000).view(torch.float32),
        "f16_ties": (singles & ~0x1FFF | 0x1000).view(torch.float32),
        "f64": torch.randn(50_001, dtype=torch.float64, generator=generator) * scales,
    }
    # The bits of a NaN after a cast depend on the processor.
    sources = {name: tensor[~tensor.isnan()] for name, tensor in sources.items()}
    counts = {"counts": torch.arange(5)}
    save_file({**sources, **counts}, tmp_path / "in.safetensors")

    options = ("--dtype", target, "--allow", "non-finite")
    ckptop("export", tmp_path / "in.safetensors", tmp_path / "out", *options)
    cast = {name: tensor.to(getattr(torch, target)) for name, tensor in sources.items()}
    assert_same_bits(exported(tmp_path / "out"), {**cast, **counts})


def test_a_cast_export_is_what_the_cast_model_saves(tmp_path):
    model = models.build(tie_word_embeddings=True)
    model.save_pretrained(tmp_path / "in")
    ckptop("export", tmp_path / "in", tmp_path / "out", "--dtype", "bfloat16")
    model.to(torch.bfloat16).save_pretrained(tmp_path / "expected")
    assert contents(tmp_path / "out") == contents(tmp_path / "expected")


@pytest.mark.parametrize(
    ("size", "save", "options"),
    [
        (4, fsdp.save_dcp, {"family": "net", "layout": "tp"}),
        (4, fsdp.save_dcp, {"layout": "hsdp"}),
        (3, fsdp.save_dcp, {"flatten": True}),
        (3, fsdp.save_dcp_safetensors, {}),
        (2, fsdp.save_with_accelerate, {}),
        (4, fsdp.save_sharded, {"tie_word_embeddings": True}),
    ],
    ids=["tensor parallel", "replicas", "flattened", "safetensors", "accelerate", "sharded"],
)
def test_a_raw_export_holds_the_gathered_weights(tmp_path, size, save, options):
    state = run_ranks(size, save, tmp_path / "step_2", **options)
    assert ckptop_json("inspect", tmp_path / "step_2", "--digest")["weights"] == describe(
        state.weights
    )
    ckptop("export", tmp_path / "step_2", tmp_path / "out", "--raw")
    assert_same_bits(exported(tmp_path / "out"), state.weights)


def contents(directory):
    """Configs by value, and all other files by their bytes."""
    files = {file.name: file.read_bytes() for file in directory.iterdir()}
    return {name: json.loads(data) if "config" in name else data for name, data in files.items()}


def weight_files(files):
    return {name: data for name, data in files.items() if name.startswith("model")}
