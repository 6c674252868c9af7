"""Whatever file of a save is removed or cut short, the trainer resumes if ckptop says it will."""

import functools
import shutil

import pytest

from damage import offered
from jobs import resuming, resuming_ranks, trainer
from jobs.ranks import run_ranks
from wizard import run_wizard


@pytest.mark.parametrize(
    ("job", "name"),
    [
        (resuming.run_trainer, "checkpoint-2"),
        (functools.partial(resuming.run_trainer, lora=True), "checkpoint-2"),
        (resuming.run_accelerate, "checkpoints/checkpoint_1"),
        (resuming.run_lightning, "epoch=1-step=2.ckpt"),
    ],
    ids=["Trainer", "Trainer with LoRA", "accelerate", "Lightning"],
)
def test_a_trainer_of_one_process(tmp_path, job, name):
    expected = job(tmp_path / "run")
    for label, save in offered(tmp_path / "run" / name, tmp_path / "copies").items():
        assert job(tmp_path / "resumed", save) == expected, label


@pytest.mark.parametrize(
    ("save_job", "resume_job", "name"),
    [
        (resuming_ranks.save_deepspeed, resuming_ranks.resume_deepspeed, "global_step2"),
        (resuming_ranks.save_pipeline, resuming_ranks.resume_pipeline, "global_step2"),
        (resuming_ranks.save_verl, resuming_ranks.resume_verl, "global_step_2"),
        (resuming_ranks.save_dcp, resuming_ranks.resume_dcp, "step-2"),
        (resuming_ranks.save_sharded, resuming_ranks.resume_sharded, "micro_2"),
    ],
    ids=["DeepSpeed", "DeepSpeed's pipeline", "verl", "DCP", "sharded"],
)
def test_a_trainer_of_two_ranks(tmp_path, save_job, resume_job, name):
    expected = run_ranks(2, save_job, tmp_path / "run")
    saves = offered(tmp_path / "run" / name, tmp_path / "copies")
    states = run_ranks(2, resuming_ranks.resume_each, resume_job, list(saves.values()))
    assert dict(zip(saves, states, strict=True)) == dict.fromkeys(saves, expected)


def test_the_trainer_goes_on_with_the_same_losses_on_two_ranks_by_the_wizards_flags(tmp_path):
    flags = ["--gradient_accumulation_steps", "2"]
    losses = trainer.losses_with(flags, tmp_path / "run", 4)
    shutil.rmtree(tmp_path / "run/checkpoint-4")
    told = run_wizard(tmp_path / "run", "checkpoint-2")
    assert told.world_size == 2

    resumed = run_ranks(2, trainer.losses_with, flags + told.flags, tmp_path / "resumed", 4)
    assert resumed == pytest.approx(losses, rel=1e-5)
