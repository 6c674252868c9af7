"""For each distributed trainer, a job that writes two saves, and one that resumes from a save.

Each returns the weights and the optimizer's state, so that a resume which lost something shows.
"""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from jobs import fsdp, verl_layout, verl_loader
from jobs.state import gather

STEPS = (1, 2)


def sharded_state(model, optimizer):
    return gather(model, optimizer).describe()


def save_deepspeed(run):
    from jobs import zero  # Importing DeepSpeed takes seconds, which the other jobs are spared.

    engine = zero.start(stage=2, family="net")
    for step in STEPS:
        zero.train(engine, 1, first=step)
        engine.save_checkpoint(str(run))
    return zero.masters(engine).describe()


def resume_deepspeed(save):
    from jobs import zero

    engine = zero.start(stage=2, family="net", seed=1)
    engine.load_checkpoint(str(save.parent), save.name)
    return zero.masters(engine).describe()


def save_pipeline(run):
    from jobs import pipeline

    engine = pipeline.start()
    for step in STEPS:
        pipeline.train(engine, step)
        engine.save_checkpoint(str(run))
    return pipeline.describe_stages(engine)


def resume_pipeline(save):
    from jobs import pipeline

    engine = pipeline.start(seed=1)
    engine.load_checkpoint(str(save.parent), save.name)
    return pipeline.describe_stages(engine)


def save_verl(run):
    for step in STEPS:
        save = run / f"global_step_{step}"
        states = [
            verl_layout.save_role(save / role, steps=step, family=family).describe()
            for role, family in (("actor", "llama"), ("critic", "net"))
        ]
        if dist.get_rank() == 0:
            verl_layout.finish_step(run, step)
    return states


def resume_verl(save):
    """As the driver does: both roles, and then the dataloader if its file is there."""
    states = [
        verl_loader.resume(save / role, save.parent / f"next-{role}", family=family)[0].describe()
        for role, family in (("actor", "llama"), ("critic", "net"))
    ]
    if (save / "data.pt").exists():
        torch.load(save / "data.pt")
    return states


def save_dcp(run):
    for step in STEPS:
        model, optimizer = fsdp.trained(steps=step, family="net")
        weights, moments = get_state_dict(model, optimizer)
        dcp.save({"model": weights, "optimizer": moments}, checkpoint_id=run / f"step-{step}")
    return sharded_state(model, optimizer)


def resume_dcp(save):
    model, optimizer = fsdp.trained(steps=0, seed=1, family="net")
    weights, moments = get_state_dict(model, optimizer)
    dcp.load({"model": weights, "optimizer": moments}, checkpoint_id=save)
    set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
    return sharded_state(model, optimizer)


def save_sharded(run):
    return [fsdp.save_sharded(run / f"micro_{step}", steps=step) for step in STEPS][-1].describe()


def resume_sharded(save):
    return fsdp.load_sharded(save).describe()


def resume_each(resume, saves):
    return [resume(save) for save in saves]
