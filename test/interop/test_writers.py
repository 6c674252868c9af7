"""torch itself loads what `--to dcp` and `--to torch` write."""

import pytest
import torch
import torch.distributed.checkpoint as dcp

from harness import assert_same_bits, assert_sound_archives, ckptop, ckptop_json

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def odd_weights():
    values = torch.randn(40, 30, generator=torch.Generator().manual_seed(0))
    dtypes = (torch.bfloat16, torch.float16, torch.float64, torch.float8_e4m3fn, torch.int64)
    return {
        "_orig_mod.layer.weight": values,
        "scalar": torch.tensor(3.0),
        "empty": torch.zeros(0, 4),
        "mask": values > 0,
        **{f"as_{dtype}".replace(".", "_"): values.to(dtype) for dtype in dtypes},
    }


def test_dcp_loads_with_the_call_that_saved_the_source(tmp_path):
    weights = odd_weights()
    dcp.save({"app": {"model": weights}, "step": 5}, checkpoint_id=tmp_path / "save")

    options = ("--to", "dcp", "--max-shard-size", "1KB")
    result = ckptop_json("export", tmp_path / "save", tmp_path / "copy", *options)

    loaded = {name: torch.zeros_like(tensor) for name, tensor in weights.items()}
    exec(result["load_python"], {"torch": torch, "state_dict": {"app": {"model": loaded}}})
    assert_same_bits(loaded, weights)


def test_torch_file_holds_the_state_dict(tmp_path):
    weights = {name.removeprefix("_orig_mod."): tensor for name, tensor in odd_weights().items()}
    dcp.save(weights, checkpoint_id=tmp_path / "save")

    ckptop("export", tmp_path / "save", tmp_path / "model.pt", "--to", "torch")

    assert_same_bits(torch.load(tmp_path / "model.pt", weights_only=True), weights)
    assert_sound_archives([tmp_path / "model.pt"])
