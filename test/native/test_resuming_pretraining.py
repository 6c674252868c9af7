"""Whatever file of a save is removed or cut short, the trainer resumes if ckptop says it will."""

from contextlib import nullcontext

import pytest

from damage import offered
from harness import ckptop, ckptop_json
from models import config_of
from releases import Release
from test_megatron import GROUPS, SHARED_FLAGS, words
from wizard import run_wizard


@pytest.fixture(scope="module")
def megatron():
    with Release("megatron-0.21") as release:
        yield release


def test_megatron(megatron, tmp_path):
    flags = words(SHARED_FLAGS, GROUPS, "--pipeline-model-parallel-size 2")
    expected, loss = megatron.run(2, "save_two_steps", flags, tmp_path / "run")
    for label, save in offered(tmp_path / "run/iter_0000002", tmp_path / "copies").items():
        assert megatron.run(2, "resume", flags, save) == expected, label

    told = run_wizard(tmp_path / "run", "iter_0000002")
    assert told.world_size == 1
    assert megatron.run(1, "next_loss", flags + told.flags) == pytest.approx(loss, rel=1e-6)


def test_megatrons_default_optimizer_format_lets_only_the_data_parallel_size_change(
    megatron, tmp_path
):
    parallel = "--tensor-model-parallel-size 2 --use-distributed-optimizer"
    flags = words(SHARED_FLAGS, GROUPS, parallel)
    _, loss = megatron.run(4, "save_two_steps", flags, tmp_path / "run")
    told = run_wizard(tmp_path / "run", "iter_0000002")
    assert told.world_size == 2
    assert megatron.run(2, "next_loss", flags + told.flags) == pytest.approx(loss, rel=1e-6)

    refusal = ckptop("resume", tmp_path / "run", "--world-size", 1, status=1)
    assert "multiple of 2 ranks" in refusal.stdout
    with pytest.raises(Exception, match="not supported for DistributedOptimizer"):
        megatron.run(1, "next_loss", [*flags, *told.flags, "--tensor-model-parallel-size", 1])


@pytest.fixture(scope="module")
def titan():
    with Release("torchtitan-0.4") as release:
        yield release


@pytest.mark.parametrize("has_rank_files", [False, True], ids=["DCP", "rank files"])
def test_torchtitan(titan, tmp_path, has_rank_files):
    config, options = config_of("llama"), {"has_rank_files": has_rank_files}
    expected, loss = titan.run(2, "save_two_steps", config, tmp_path / "run", **options)
    saves = offered(tmp_path / "run/checkpoint/step-2", tmp_path / "copies")
    states = titan.run(2, "resume_each", config, list(saves.values()), **options)
    assert dict(zip(saves, states, strict=True)) == dict.fromkeys(saves, expected)

    told = run_wizard(tmp_path / "run", "step-2")
    assert told.world_size == 1
    state, next_loss = titan.run(1, "resume_as_told", config, told, **options)
    assert state == expected
    # As it reshards rank files, it loses the learning rate of the next step.
    outcome = ckptop_json("resume", tmp_path / "run", "--world-size", 1)["components"]["optimizer"]
    is_same = next_loss == pytest.approx(loss, rel=1e-6)
    assert (outcome, is_same) == (("reset", False) if has_rank_files else ("exact", True))

    # On more ranks, only DCP loads.
    ckptop("resume", tmp_path / "run", "--world-size", 4, status=int(has_rank_files))
    with pytest.raises(Exception, match=r"_[23]\.pt") if has_rank_files else nullcontext():
        titan.run(4, "resume_as_told", config, told, **options)
