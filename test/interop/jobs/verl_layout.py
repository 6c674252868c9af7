"""FSDP2 jobs that save one file per rank, as verl's FSDPCheckpointManager does."""

import json
import random

import numpy as np
import torch
import torch.distributed as dist

from jobs import fsdp
from jobs.state import gather


def save_role(directory, *, with_optimizer=True, with_extra=True, **options):
    model, optimizer = fsdp.trained(**options)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=100)
    optimizer.step()  # There are no gradients, so only the scheduler moves.
    scheduler.step()
    size = dist.get_world_size()
    suffix = f"world_size_{size}_rank_{dist.get_rank()}.pt"

    directory.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), directory / f"model_{suffix}")
    if with_optimizer:
        torch.save(optimizer.state_dict(), directory / f"optim_{suffix}")
    if with_extra:
        extra = {"lr_scheduler": scheduler.state_dict(), "rng": _rng_state()}
        torch.save(extra, directory / f"extra_state_{suffix}")

    fsdp.save_config(model, directory / "huggingface")
    if dist.get_rank() == 0:
        settings = {"FSDP_version": 1 if options.get("layout") == "plain" else 2}
        text = json.dumps({**settings, "world_size": size}, indent=4)
        (directory / "fsdp_config.json").write_text(text)
    return gather(model, optimizer if with_optimizer else None)


def finish_step(run, step):
    """Write what verl's driver adds once every role has saved."""
    torch.save(
        {"_num_yielded": step, "_iterator_finished": False}, run / f"global_step_{step}/data.pt"
    )
    (run / "latest_checkpointed_iteration.txt").write_text(str(step))


def _rng_state():
    rank = dist.get_rank()
    return {
        "cpu": torch.manual_seed(rank).get_state(),
        "numpy": np.random.RandomState(rank).get_state(),
        "random": random.Random(rank).getstate(),
    }
