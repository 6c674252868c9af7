"""FSDP2 jobs, and the ways in which they save."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import sharded_checkpoint
from jobs import models
from jobs.state import gather


def trained(*, steps=2, layout="fsdp", **model_options):
    """A sharded model and its AdamW, after some steps."""
    model = shard(models.build(**model_options), layout)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, foreach=False)
    models.train(model, optimizer, steps)
    return model, optimizer


def shard(model, layout):
    size = dist.get_world_size()
    if layout == "plain":
        return model
    # As verl builds it for fsdp_size=2, which on two ranks gives a 1-D mesh.
    if layout == "hsdp" and size > 2:
        mesh = init_device_mesh("cpu", (size // 2, 2), mesh_dim_names=("ddp", "fsdp"))
    elif layout == "tp":
        grid = init_device_mesh("cpu", (size // 2, 2), mesh_dim_names=("dp", "tp"))
        parallelize_module(model, grid["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
        mesh = grid["dp"]
    else:
        mesh = init_device_mesh("cpu", (size,), mesh_dim_names=("fsdp",))
    return fully_shard(model, mesh=mesh)


def save_config(model, directory):
    if hasattr(model, "config") and dist.get_rank() == 0:
        model.config.save_pretrained(directory)
        model.generation_config.save_pretrained(directory)


def save_sharded(directory, *, steps=2, **options):
    model, optimizer = trained(steps=steps, **options)
    save_config(model, directory)
    metrics = {"loss": models.loss_of(model, steps).item()}
    model.reshard()
    family = options.get("family", "llama")
    sharded_checkpoint.save(directory, model, optimizer, step=steps, metrics=metrics, family=family)
    return gather(model, optimizer)


def load_sharded(directory, **options):
    """The state as the example loads it, once a step has shown that it can be trained."""
    model, optimizer = trained(steps=0, seed=1, **options)
    sharded_checkpoint.load(directory, model, optimizer)
    loaded = gather(model, optimizer)
    models.train(model, optimizer, 1)
    return loaded


def save_dcp(directory, *, with_optimizer=True, flatten=False, steps=2, **options):
    model, optimizer = trained(steps=steps, **options)
    flattening = StateDictOptions(flatten_optimizer_state_dict=flatten)
    weights, moments = get_state_dict(model, optimizer, options=flattening)

    # torchtitan, which flattens its optimizer, also keeps the weights at the top level.
    state = {**weights, "train_state": {"step": steps}} if flatten else {"model": weights}
    if with_optimizer:
        state["optimizer"] = moments
    dcp.save(state, checkpoint_id=directory)
    return gather(model, optimizer if with_optimizer else None)


def save_dcp_safetensors(directory, **options):
    model, _ = trained(**options)
    writer = dcp.HuggingFaceStorageWriter(str(directory), save_distributed=True)
    dcp.save(model.state_dict(), storage_writer=writer)
    return gather(model)


def save_with_accelerate(directory, **options):
    from accelerate import Accelerator, FullyShardedDataParallelPlugin
    from accelerate.utils import save_fsdp_model, save_fsdp_optimizer

    # Accelerator.prepare will not shard on CPU, so these are the two calls that save_state makes.
    model, optimizer = trained(**options)
    accelerator = Accelerator(cpu=True)
    plugin = FullyShardedDataParallelPlugin(fsdp_version=2, state_dict_type="SHARDED_STATE_DICT")
    save_fsdp_model(plugin, accelerator, model, directory)
    save_fsdp_optimizer(plugin, accelerator, optimizer, model, directory)
    return gather(model, optimizer)
