"""What a job held when it saved: the truth that ckptop's reading is held against."""

import hashlib
from dataclasses import dataclass, field

import safetensors
import safetensors.torch
import torch
from torch.distributed.tensor import DTensor


@dataclass
class State:
    weights: dict
    optimizer: dict = field(default_factory=dict)

    def describe(self):
        optimizer = {name: describe(slots) for name, slots in self.optimizer.items()}
        return {"weights": describe(self.weights), "optimizer": optimizer}


def gather(model, optimizer=None):
    """Whole copies of the weights, and of the optimizer's state by parameter name."""
    state = State({name: whole(tensor) for name, tensor in model.state_dict().items()})
    for name, parameter in model.named_parameters():
        if optimizer and parameter in optimizer.state:
            slots = optimizer.state[parameter]
            state.optimizer[name] = {slot: whole(value) for slot, value in slots.items()}
    return state


def whole(tensor):
    tensor = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def describe(tensors):
    """Each tensor's dtype, shape and digest, as the safetensors library lays it out."""
    return {name: _describe(tensor) for name, tensor in tensors.items()}


def _describe(tensor):
    [(_, entry)] = safetensors.deserialize(safetensors.torch.save({"tensor": whole(tensor)}))
    digest = hashlib.sha256(entry["data"]).hexdigest()
    return {"dtype": entry["dtype"], "shape": entry["shape"], "sha256": digest}
