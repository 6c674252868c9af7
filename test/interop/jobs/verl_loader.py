"""Resumes an FSDP2 job through the installed verl's own FSDPCheckpointManager."""

import contextlib
import functools
import importlib
import importlib.util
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
