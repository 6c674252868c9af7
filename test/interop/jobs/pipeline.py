"""DeepSpeed's PipelineModule, with a stage on each rank."""

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.pipe import PipelineModule
from torch import nn

from jobs.state import describe

WIDTH = 4


def start(seed=0):
    # Without this DeepSpeed compiles a shared-memory backend, which gloo makes needless.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed("gloo")
    torch.manual_seed(seed)
    # A function gets no file, so the layers' numbers have a gap.
    layers = [nn.Linear(WIDTH, WIDTH), torch.tanh, nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)]
    model = PipelineModule(
        layers, num_stages=dist.get_world_size(), loss_fn=nn.MSELoss(), partition_method="uniform"
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    config = {"train_batch_size": 2, "train_micro_batch_size_per_gpu": 2}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def train(engine, step):
    batch = torch.randn(2, WIDTH, generator=torch.Generator().manual_seed(step))
    engine.train_batch(iter([(batch, batch)]))


def from_all_stages(tensors):
    stages = [None] * dist.get_world_size()
    dist.all_gather_object(stages, describe(tensors))
    return {name: tensor for stage in stages for name, tensor in stage.items()}


def describe_stages(engine):
    moments = {
        f"{name}.{slot}": value
        for name, parameter in engine.module.named_parameters()
        for slot, value in engine.optimizer.state[parameter].items()
    }
    return from_all_stages(engine.module.state_dict() | moments)
