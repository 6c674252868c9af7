import json
import math

import pytest
import torch
from transformers import AutoModelForCausalLM

from harness import assert_same_bits, ckptop, exported
from jobs import fsdp, models
from jobs.ranks import run_ranks

WEIGHTINGS = {
    "--method wma": [1, 2, 3],
    "--method ema": [0.8**2, 0.8, 1],
    "--method ema --alpha 0.5": [0.25, 0.5, 1],
    "--method sqrt": [math.sqrt(j + 1) - math.sqrt(j) for j in range(3)],
    "--weights 5,1,2.5": [5, 1, 2.5],
}


@pytest.fixture(scope="module", params=[torch.float32, torch.bfloat16], ids=str)
def inputs(request, tmp_path_factory):
    """Three DCP checkpoints of one run, each from another world size, and their weights."""
    run = tmp_path_factory.mktemp("run")
    checkpoints = {}
    for steps, size in [(1, 4), (2, 2), (3, 3)]:
        path = run / f"step_{steps}"
        state = run_ranks(size, fsdp.save_dcp, path, steps=steps, dtype=request.param)
        models.build(dtype=request.param).config.save_pretrained(path)
        checkpoints[path] = state.weights
    return checkpoints


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_the_uniform_average_is_torchs_bit_for_bit(inputs, tmp_path, dtype):
    ckptop("average", "--checkpoints", *inputs, "--output", tmp_path / "out", "--dtype", dtype)
    first, second, third = inputs.values()
    sums = {
        name: first[name].float() + second[name].float() + third[name].float() for name in first
    }
    expected = {name: (total / 3).to(getattr(torch, dtype)) for name, total in sums.items()}
    assert_same_bits(exported(tmp_path / "out"), expected)


@pytest.mark.parametrize("options", WEIGHTINGS)
def test_a_weighted_average_matches_float64_to_rounding(inputs, tmp_path, options):
    output = ["--output", tmp_path / "out", "--dtype", "float32"]
    ckptop("average", "--checkpoints", *inputs, *output, *options.split())

    weights = torch.tensor(WEIGHTINGS[options], dtype=torch.float64)
    weights /= weights.sum()
    provenance = json.loads((tmp_path / "out/avg_provenance.json").read_text())
    assert provenance["weights"] == pytest.approx(weights.tolist())

    averaged = exported(tmp_path / "out")
    assert averaged.keys() == next(iter(inputs.values())).keys()
    for name, tensor in averaged.items():
        terms = torch.stack([each[name].double() for each in inputs.values()], dim=-1) * weights
        bound = 4 * torch.finfo(torch.float32).eps * terms.abs().sum(-1)
        assert ((tensor - terms.sum(-1)).abs() <= bound).all(), name


def test_transformers_loads_an_average(inputs, tmp_path):
    ckptop("average", *inputs, "--output", tmp_path / "out")
    model, report = AutoModelForCausalLM.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert {tensor.dtype for tensor in next(iter(inputs.values())).values()} == {model.dtype}
    assert not any(report.values())
    assert_same_bits(model.state_dict(), exported(tmp_path / "out"))
    assert models.loss_of(model, 0).isfinite()
