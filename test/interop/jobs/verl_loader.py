"""Resumes an FSDP2 job through the installed verl's own FSDPCheckpointManager."""

import ast
import contextlib
import functools
import importlib
import importlib.util
import os
import sys
import types
from pathlib import Path
from unittest import mock

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict

from jobs import fsdp, models
from jobs.state import gather


def resume(directory, dcp_directory, **options):
    """Load, step, and save with DCP. Returns the state before and after, and the scheduler's."""
    model, optimizer = fsdp.trained(steps=0, seed=1, **options)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1)
    _manager_class()(model, optimizer, scheduler).load_checkpoint(str(directory))
    loaded = gather(model, optimizer)

    models.train(model, optimizer, 1)
    weights, moments = get_state_dict(model, optimizer)
    dcp.save({"model": weights, "optimizer": moments}, checkpoint_id=dcp_directory)
    return loaded, gather(model, optimizer), scheduler.state_dict()


def resume_driver(flags, roles):
    """Resumes as the PPO driver does, given only Hydra's overrides. `roles` has each one's options.

    Returns the step, the dataloader's state, and for each role its state and its next losses.
    """
    settings = dict(flag.removeprefix("trainer.").split("=", 1) for flag in flags)
    defaults = {"default_hdfs_dir": None, "del_local_ckpt_after_load": False}
    jobs = {role: fsdp.trained(steps=0, seed=1, **options) for role, options in roles.items()}
    managers = {
        role: _manager_class()(*job, torch.optim.lr_scheduler.StepLR(job[1], step_size=1))
        for role, job in jobs.items()
    }
    driver = types.SimpleNamespace(
        config=types.SimpleNamespace(trainer=types.SimpleNamespace(**defaults, **settings)),
        actor_rollout_wg=managers["actor"],
        critic_wg=managers["critic"],
        use_critic=True,
        train_dataloader=mock.MagicMock(**{"__len__.return_value": 100}),
    )
    _driver_loader()(driver)
    (data,) = driver.train_dataloader.load_state_dict.call_args.args
    step = driver.global_steps
    return step, data, {role: (gather(*job), next_losses(*job, step)) for role, job in jobs.items()}


def next_losses(model, optimizer, first):
    losses = []
    for step in range(first, first + 3):
        loss = models.loss_of(model, step)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def _driver_loader():
    """The driver's own `_load_checkpoint`, cut out of a module that imports Ray."""
    tree = ast.parse(
        Path(sys.modules["verl"].__path__[0], "trainer/ppo/ray_trainer.py").read_text()
    )
    method = next(
        node for node in ast.walk(tree) if getattr(node, "name", "") == "_load_checkpoint"
    )
    tracker = importlib.import_module("verl.utils.checkpoint.checkpoint_manager")
    names = {"os": os, "torch": torch, "Role": types.SimpleNamespace(Critic="critic")}
    names["find_latest_ckpt_path"] = tracker.find_latest_ckpt_path
    exec(ast.unparse(method), names)
    return names["_load_checkpoint"]


@functools.cache
def _manager_class():
    """Imports verl's two checkpoint modules alone: the rest of it needs Ray, and much else."""
    root = Path(importlib.util.find_spec("verl").origin).parent
    for package in ("", "trainer", "utils", "utils.checkpoint"):
        module = types.ModuleType(f"verl.{package}".rstrip("."))
        module.__path__ = [str(root.joinpath(*package.split(".")))]
        sys.modules[module.__name__] = module

    # What these helpers do for FSDP2 on CPU, with the files on a local disk.
    helpers = {
        "omegaconf": {},
        "verl.trainer.config": {},
        "verl.utils.device": {"is_cuda_available": False, "is_device_available": lambda: False},
        "verl.utils.fs": {"copy_to_local": lambda path: path},
        "verl.utils.fsdp_utils": {"get_fsdp_state_ctx": lambda *_: contextlib.nullcontext()},
        "verl.utils.logger": {},
        "verl.utils.transformers_compat": {},
    }
    sys.modules.update({name: mock.MagicMock(**values) for name, values in helpers.items()})
    manager = importlib.import_module("verl.utils.checkpoint.fsdp_checkpoint_manager")
    return manager.FSDPCheckpointManager
