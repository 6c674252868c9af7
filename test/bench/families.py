"""Writes an input of family-rows.js: families.py KIND DIRECTORY SIZE.

DIRECTORY gets `dcp`, a save from 4 ranks of a bf16 model with 128 experts, and `expected`, which is
what its export must hold. That also serves as the base whose names the export follows.
"""

import sys
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
import transformers
from safetensors.torch import load_file, save_file

from jobs import fsdp
from jobs.ranks import run_ranks
from make_data import RANKS, _distribute

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts/transformers"))
from tiny_models import on_meta_device, tiny_model

EXPERTS = 128

# By what the export does to the experts.
CLASSES = {
    "split": "Qwen3MoeForCausalLM",
    "permuted": "Inkling2ForCausalLM",
    "transposed": "Nemotron3_5TranscribeForConditionalGeneration",
}


def skeleton(kind, size):
    """A model of at least `size` bytes on the meta device, nearly all of them in its experts."""
    model_class = getattr(transformers, CLASSES[kind])
    config, _ = tiny_model(model_class)
    config.architectures = [model_class.__name__]
    text = config.get_text_config()
    for key in ("num_experts", "num_local_experts", "n_routed_experts"):
        if hasattr(text, key):
            setattr(text, key, EXPERTS)
    text.hidden_size = 1024 if size >= 1 << 30 else 128
    text.moe_intermediate_size = 0
    while True:
        text.moe_intermediate_size += 64
        model = on_meta_device(model_class, config).to(torch.bfloat16)
        if 2 * model.num_parameters() >= size:
            return model


def weights(model):
    """Random values that depend only on the size, so that all processes and tied pairs agree."""
    for name, tensor in model.state_dict().items():
        generator = torch.Generator().manual_seed(tensor.numel())
        noise = torch.randn(1_000_003, generator=generator).to(tensor.dtype)
        copies = -(-tensor.numel() // noise.numel())
        yield name, noise.repeat(copies)[: tensor.numel()].reshape(tensor.shape)


def save_dcp(directory, kind, size):
    model = skeleton(kind, size)
    state = {}
    for name, tensor in weights(model):
        state |= _distribute({name: tensor}) if tensor.dim() > 0 else {name: tensor}
    dcp.save({"model": state}, checkpoint_id=directory)
    fsdp.save_config(model, directory)


def transpose_experts(file):
    """Gives the file the layout of this family's released models: fused, as [experts, in, out]."""
    tensors = load_file(file)
    for first in [name for name in tensors if ".experts.0." in name]:
        experts = [
            tensors.pop(first.replace(".experts.0.", f".experts.{n}.")) for n in range(EXPERTS)
        ]
        fused = "gate_and_up_projs" if "up_proj" in first else "down_projs"
        name = f"{first.partition('.experts.0.')[0]}.experts.{fused}"
        tensors[name] = torch.stack(experts).transpose(1, 2).contiguous()
    save_file(tensors, file.with_suffix(".new"), {"format": "pt"})
    file.with_suffix(".new").replace(file)


def main(kind, directory, size):
    run_ranks(RANKS, save_dcp, directory / "dcp", kind, size)
    model = skeleton(kind, size)
    model.load_state_dict({name: each.clone() for name, each in weights(model)}, assign=True)
    model.tie_weights()
    model.save_pretrained(directory / "expected")
    if kind == "transposed":
        del model
        transpose_experts(directory / "expected/model.safetensors")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
