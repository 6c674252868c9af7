"""Writes one of the benchmark's inputs: make_data.py KIND DIRECTORY NUMBER..."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

import llama
import quantised
import sharded_checkpoint
import tokenized
import wide
from jobs import fsdp, models
from jobs.ranks import run_ranks

RANKS = 4


def hf(directory, size, seed):
    model = llama.skeleton(size)
    weights = {name: each.contiguous().clone() for name, each in llama.weights(model, seed).items()}
    model.load_state_dict(weights, assign=True)
    model.save_pretrained(directory)


def fine_tune(directory, size, seed):
    """The `hf` input of seed 0 with updates of a few percent, which are half in common."""
    model = llama.skeleton(size)
    shared, own = llama.weights(model, "shared"), llama.weights(model, seed)
    weights = {
        name: (each + 0.03 * (shared[name] + own[name])).contiguous()
        for name, each in llama.weights(model, 0).items()
    }
    model.load_state_dict(weights, assign=True)
    model.save_pretrained(directory)


def lora(directory, size, rank):
    """A float32 adapter on all linear layers of the `hf` input of that size."""
    import peft
    from safetensors.torch import save_file

    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    model = peft.get_peft_model(llama.skeleton(size), config)
    factors = {
        name: llama.values(name, each.shape).float().contiguous()
        for name, each in peft.get_peft_model_state_dict(model).items()
    }
    model.peft_config["default"].save_pretrained(directory)
    save_file(factors, directory / "adapter_model.safetensors", {"format": "pt"})


def dcp_rows(directory, size, dim=0):
    model = llama.skeleton(size)
    dcp.save({"model": _distribute(llama.weights(model), dim)}, checkpoint_id=directory)
    fsdp.save_config(model, directory)


def dcp_columns(directory, size):
    dcp_rows(directory, size, dim=-1)


def dcp_safetensors(directory, size):
    writer = dcp.HuggingFaceStorageWriter(str(directory), save_distributed=True)
    dcp.save(_distribute(llama.weights(llama.skeleton(size))), storage_writer=writer)


def sharded_adamw(directory, size):
    model = llama.skeleton(size)
    weights = llama.weights(model)
    gradients = _distribute(llama.weights(model, seed=1))
    model.load_state_dict(_distribute(weights), assign=True)
    for name, parameter in model.named_parameters():
        parameter.grad = gradients.pop(name)

    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    optimizer.step()
    optimizer.zero_grad()
    fsdp.save_config(model, directory)
    sharded_checkpoint.save(directory, model, optimizer, step=1, family="llama")


def sharded_weights(directory, size):
    model = llama.skeleton(size)
    model.load_state_dict(_distribute(llama.weights(model), copy=False), assign=True)
    fsdp.save_config(model, directory)
    sharded_checkpoint.save(directory, model, step=1, family="llama")


def sharded_one_tensor(directory, size):
    model = torch.nn.Linear(16384, size // 2 // 16384, bias=False, device="meta")
    model.load_state_dict(_distribute(llama.weights(model), copy=False), assign=True)
    sharded_checkpoint.save(directory, model, step=1)


def zero3(directory, size):
    """`size` counts the fp32 masters, which are the weights that a conversion writes."""
    from jobs import zero

    model = llama.skeleton(size // 2)
    weights = llama.weights(model)
    model.to_empty(device="cpu").load_state_dict(weights)
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config)
    engine = zero.engine_for(model, stage=3, bf16=True, sub_group_size=20_000_000)
    zero.train(engine, 1)
    engine.save_checkpoint(str(directory))


def experts(directory, layers):
    """Fused experts as DCP, and the 768 tensors a layer that transformers makes of them."""
    sizes = {"num_hidden_layers": layers, "num_experts": 256}
    model = models.build("qwen3_moe", dtype=torch.bfloat16, **sizes)
    dcp.save({"model": _distribute(model.state_dict())}, checkpoint_id=directory / "dcp")
    fsdp.save_config(model, directory / "dcp")
    if dist.get_rank() == 0:
        model.save_pretrained(directory / "hf")


def _distribute(tensors, dim=0, copy=True):
    mesh = init_device_mesh("cpu", (RANKS,))
    distributed = {}
    for name, tensor in tensors.items():
        axis = dim % tensor.dim()
        local = tensor.tensor_split(RANKS, axis)[dist.get_rank()]
        local = local.clone(memory_format=torch.contiguous_format) if copy else local
        stride = torch.empty(tensor.shape, device="meta").stride()
        distributed[name] = DTensor.from_local(
            local, mesh, [Shard(axis)], shape=tensor.shape, stride=stride
        )
    return distributed


ALONE = {
    "hf": hf,
    "fine-tune": fine_tune,
    "lora": lora,
    "wide": wide.write,
    "wide-dcp": wide.write_dcp,
    "tokenized": tokenized.write,
    "fp8": quantised.fp8,
    "nf4": quantised.nf4,
}
ON_RANKS = {
    "dcp-rows": dcp_rows,
    "dcp-columns": dcp_columns,
    "dcp-safetensors": dcp_safetensors,
    "sharded-adamw": sharded_adamw,
    "sharded-weights": sharded_weights,
    "sharded-one-tensor": sharded_one_tensor,
    "zero3": zero3,
    "experts": experts,
}

if __name__ == "__main__":
    kind, destination, *numbers = sys.argv[1:]
    arguments = [Path(destination), *map(int, numbers)]
    if kind in ALONE:
        ALONE[kind](*arguments)
    else:
        run_ranks(RANKS, ON_RANKS[kind], *arguments)
