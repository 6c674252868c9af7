"""Tiny models, with sizes that no usual world size divides."""

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.llama import modeling_llama  # noqa: F401 (imported once for all ranks)

VOCABULARY = 19

DENSE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 8,
    "intermediate_size": 10,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "max_position_embeddings": 16,
    "tie_word_embeddings": False,
}
EXPERTS = {**DENSE, "num_experts": 3, "num_experts_per_tok": 2}
SIZES = {
    "llama": DENSE,
    "gpt2": {"vocab_size": VOCABULARY, "n_embd": 8, "n_head": 2, "n_positions": 16},
    "olmoe": EXPERTS,
    "qwen2_moe": {**EXPERTS, "moe_intermediate_size": 6, "shared_expert_intermediate_size": 10},
    "qwen3_moe": {**EXPERTS, "moe_intermediate_size": 6},
    "mixtral": {**DENSE, "num_local_experts": 3, "num_experts_per_tok": 2},
}


def build(family="llama", *, dtype=torch.float32, seed=0, **overrides):
    """A one-layer transformers model of that family, or a `Net` for "net"."""
    torch.manual_seed(seed)
    if family == "net":
        return Net(**overrides).to(dtype)

    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
    sizes = {"num_hidden_layers": 1, **tokens, **SIZES[family], **overrides}
    config = AutoConfig.for_model(family, **sizes)
    model = AutoModelForCausalLM.from_config(config, dtype=dtype, experts_implementation="eager")
    config.architectures = [type(model).__name__]
    return model


class Net(nn.Module):
    """Few tensors, for formats that spend a kilobyte or more on each."""

    def __init__(self, *, tied=False, frozen=False, buffer=False):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 6)
        self.up = nn.Linear(6, 10, bias=False)
        self.down = nn.Linear(10, 6)
        self.head = nn.Linear(6, VOCABULARY, bias=False) if tied else None
        if tied:
            self.head.weight = self.embed.weight
        self.up.weight.requires_grad_(not frozen)
        self.register_buffer("scale", torch.rand(6) + 0.5 if buffer else None)

    def forward(self, input_ids, labels):
        hidden = self.down(self.up(self.embed(input_ids)).tanh())
        hidden = hidden if self.scale is None else hidden * self.scale
        logits = self.head(hidden) if self.head else hidden
        targets = labels.flatten() % logits.shape[-1]
        return {"loss": nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets)}


def tokens(seed):
    return torch.randint(VOCABULARY, (2, 8), generator=torch.Generator().manual_seed(seed))


def loss_of(model, step):
    batch = tokens(step)
    return model(input_ids=batch, labels=batch)["loss"]


def train(model, optimizer, steps):
    for step in range(steps):
        loss_of(model, step).backward()
        optimizer.step()
        optimizer.zero_grad()


def decay_groups(model):
    """Matrices with weight decay, then the rest without, as most trainers have it."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [
        {"params": [each for each in trainable if each.dim() > 1], "weight_decay": 0.1},
        {"params": [each for each in trainable if each.dim() <= 1], "weight_decay": 0.0},
    ]
