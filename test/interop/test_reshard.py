"""The example trainer, resumed from what `ckptop reshard` writes."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.multiprocessing import ProcessRaisedException

import train
from harness import ROOT, assert_same_state, assert_sound_archives, ckptop, ckptop_json
from jobs import fsdp, verl_layout
from jobs.ranks import run_ranks
from wizard import run_wizard

SAVED, LAST = 5, 10
ROUNDING = 1e-5


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    """A checkpoint from halfway through a run on 4 ranks, and the losses that followed it."""
    run = tmp_path_factory.mktemp("run")
    losses = run_ranks(4, train.train, run, LAST, SAVED)
    later = {step: loss for step, loss in losses.items() if step > SAVED}
    return run / f"checkpoints/micro_{SAVED}", later


def resume(size, checkpoint, tmp_path):
    return run_ranks(size, train.train, tmp_path / "resumed", LAST, SAVED, checkpoint)


def test_losses_are_identical_after_4_to_3_to_4(uninterrupted, tmp_path):
    checkpoint, losses = uninterrupted
    ckptop("reshard", checkpoint, tmp_path / "three", "--world-size", 3)
    receipt = ckptop_json("reshard", tmp_path / "three", tmp_path / "four", "--world-size", 4)
    assert receipt["components"] == {"weights": "exact", "optimizer": "exact"}
    assert resume(4, tmp_path / "four", tmp_path) == losses


def test_the_wizards_flags_resume_on_half_the_ranks(uninterrupted, tmp_path):
    checkpoint, losses = uninterrupted
    run = tmp_path / "run"
    shutil.copytree(checkpoint, run / checkpoint.name)
    told = run_wizard(run, checkpoint.name)
    flag, path = told.flags
    assert (told.world_size, flag) == (2, "--resume")
    assert resume(2, Path(path), tmp_path) == pytest.approx(losses, rel=ROUNDING)


@pytest.mark.parametrize("size", [3, 1])
def test_losses_agree_to_rounding_at_another_world_size(uninterrupted, tmp_path, size):
    checkpoint, losses = uninterrupted
    ckptop("reshard", checkpoint, tmp_path / "out", "--world-size", size)
    assert resume(size, tmp_path / "out", tmp_path) == pytest.approx(losses, rel=ROUNDING)


def test_losses_diverge_without_the_optimizer(uninterrupted, tmp_path):
    checkpoint, losses = uninterrupted
    ckptop("reshard", checkpoint, tmp_path / "out", "--world-size", 3, "--drop-optimizer")
    resumed = resume(3, tmp_path / "out", tmp_path)
    assert resumed[SAVED + 1] == pytest.approx(losses[SAVED + 1], rel=ROUNDING)
    assert resumed[LAST] != pytest.approx(losses[LAST], rel=100 * ROUNDING)


def test_torch_reads_our_optimizer_files_even_for_ranks_without_rows(uninterrupted, tmp_path):
    checkpoint, _ = uninterrupted
    ckptop("reshard", checkpoint, tmp_path / "out", "--world-size", 40)
    assert_sound_archives((tmp_path / "out").glob("*.pt"))

    ours = torch.load(tmp_path / "out/optimizer_rank39.pt")
    assert ours["param_groups"] == torch.load(checkpoint / "optimizer_rank0.pt")["param_groups"]
    assert ours["state"]["model.norm.weight"]["exp_avg"].shape == (0,)


@pytest.mark.parametrize(
    ("save", "saving", "options"),
    [
        (fsdp.save_dcp, {}, {"tie_word_embeddings": True}),
        (fsdp.save_dcp, {"flatten": True}, {}),
        (fsdp.save_dcp, {"layout": "tp"}, {"family": "net", "buffer": True}),
        (fsdp.save_with_accelerate, {}, {}),
        (verl_layout.save_role, {}, {"family": "net", "buffer": True}),
        (verl_layout.save_role, {"layout": "hsdp"}, {"tie_word_embeddings": True}),
    ],
    ids=["dcp", "flattened", "tensor parallel", "accelerate", "verl", "verl with replicas"],
)
def test_the_example_loads_a_conversion_to_sharded(tmp_path, save, saving, options):
    saved = run_ranks(4, save, tmp_path / "step_2", **saving, **options)
    ckptop("reshard", tmp_path / "step_2", tmp_path / "out", "--to", "sharded", "--world-size", 3)
    assert_sound_archives((tmp_path / "out").glob("*.pt"))
    assert_same_state(run_ranks(3, fsdp.load_sharded, tmp_path / "out", **options), saved)


def test_the_example_refuses_a_damaged_file(uninterrupted, tmp_path):
    damaged = shutil.copytree(uninterrupted[0], tmp_path / "damaged")
    data = bytearray((damaged / "weights_rank2.safetensors").read_bytes())
    data[-1] ^= 1
    (damaged / "weights_rank2.safetensors").write_bytes(data)
    with pytest.raises(ProcessRaisedException, match=r"manifest\.json says: .*weights_rank2"):
        resume(4, damaged, tmp_path)


def test_under_torchrun_the_refusal_prints_a_command_that_works(
    uninterrupted, tmp_path, monkeypatch
):
    checkpoint, losses = uninterrupted
    monkeypatch.chdir(tmp_path)

    refused = torchrun("run", "--resume", checkpoint)
    assert refused.returncode != 0
    line = next(line for line in refused.stderr.splitlines() if "ckptop reshard" in line)
    ckptop(*shlex.split(line)[1:])

    resumed = torchrun("run", "--resume", f"resharded/micro_{SAVED}")
    assert resumed.returncode == 0, resumed.stderr
    assert float(resumed.stdout.split()[-1]) == pytest.approx(losses[LAST], rel=ROUNDING)
    assert ckptop("latest", "run").stdout.strip().endswith(f"micro_{LAST}")


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    options = ["--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [*launcher, *options, ROOT / "examples/train.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)
