"""Writes an input of family-rows.js: families.py KIND DIRECTORY SIZE.

DIRECTORY gets `dcp`, a save from 4 ranks of a bf16 model with 128 experts, and `expected`, which is
what save_pretrained writes for it.
"""

import sys
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
import transformers

from jobs import fsdp
from jobs.ranks import run_ranks
from make_data import RANKS, _distribute

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts/transformers"))
from tiny_models import on_meta_device, tiny_model

EXPERTS = 128

# By what save_pretrained does to the experts.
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
    """Random values that depend only on the shape, so that every process and every tied pair agrees."""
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


def main(kind, directory, size):
    run_ranks(RANKS, save_dcp, directory / "dcp", kind, size)
    model = skeleton(kind, size)
    model.load_state_dict({name: each.clone() for name, each in weights(model)}, assign=True)
    model.tie_weights()
    model.save_pretrained(directory / "expected")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
