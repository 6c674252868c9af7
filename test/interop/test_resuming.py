"""Whatever file of a save is removed or cut short, the trainer resumes if ckptop says it will."""

import functools
import json
import os
import shutil
import subprocess

import pytest

from harness import COMMAND
from jobs import resuming, resuming_ranks
from jobs.ranks import run_ranks


def remove(file):
    file.unlink()


def cut_short(file):
    os.truncate(file, file.stat().st_size // 2)


def damaged_copies(save, home):
    """For each file and each kind of damage, the save in a copy of its run."""
    files = sorted(path for path in [save, *save.rglob("*")] if path.is_file())
    copies = {}
    for file in files:
        for damage in (remove, cut_short):
            run = shutil.copytree(save.parent, home / str(len(copies)))
            name = file.relative_to(save.parent)
            damage(run / name)
            copies[f"{damage.__name__} {name}"] = run / save.name
    return copies


def offered(save, home):
    """The whole save, and those of its damaged copies that ckptop calls ok and resumable."""
    saves = {"whole": save, **damaged_copies(save, home)}
    command = [*COMMAND, "verify", "--json", "--jobs", "1", *saves.values()]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    verdicts = dict(zip(saves, map(json.loads, lines), strict=True))
    accepted = {label: saves[label] for label in saves if verdicts[label].get("resumable")}

    assert "whole" in accepted, verdicts["whole"]
    assert verdicts["whole"]["unchecked"] == []
    assert all(verdicts[label]["status"] == "ok" for label in accepted)
    return accepted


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
        (resuming_ranks.save_verl, resuming_ranks.resume_verl, "global_step_2"),
        (resuming_ranks.save_dcp, resuming_ranks.resume_dcp, "step-2"),
        (resuming_ranks.save_sharded, resuming_ranks.resume_sharded, "micro_2"),
    ],
    ids=["DeepSpeed", "verl", "DCP", "sharded"],
)
def test_a_trainer_of_two_ranks(tmp_path, save_job, resume_job, name):
    expected = run_ranks(2, save_job, tmp_path / "run")
    saves = offered(tmp_path / "run" / name, tmp_path / "copies")
    states = run_ranks(2, resuming_ranks.resume_each, resume_job, list(saves.values()))
    assert dict(zip(saves, states, strict=True)) == dict.fromkeys(saves, expected)
