"""Train a tiny Llama with FSDP2 on CPU, saving `sharded` checkpoints.

    torchrun --standalone --nproc-per-node 4 train.py run --steps 10
    ckptop reshard run/checkpoints/micro_10 resharded/micro_10 --world-size 3
    torchrun --standalone --nproc-per-node 3 train.py run --steps 20 --resume resharded/micro_10

The data depends only on the step, so every world size that divides 12 sees the same batches.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

import sharded_checkpoint

GLOBAL_BATCH = 12
VOCABULARY = 101


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a tiny Llama with FSDP2 on CPU.")
    parser.add_argument("run", type=Path, help="checkpoints go to RUN/checkpoints/micro_N")
    parser.add_argument("--steps", type=int, default=10, help="the step to stop at")
    parser.add_argument("--save-every", type=int, default=5)
    parser.add_argument("--resume", type=Path, help="a checkpoint of this world size")
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    try:
        train(arguments.run, arguments.steps, arguments.save_every, arguments.resume)
    except sharded_checkpoint.CheckpointError as error:
        # Every rank prints this at once, so it ends its own line, or two would run together.
        raise SystemExit(f"{error}\n") from None
    finally:
        dist.destroy_process_group()


def train(run: Path, steps: int, save_every: int, resume: Path | None = None) -> dict[int, float]:
    """Return the loss of each step taken."""
    if GLOBAL_BATCH % dist.get_world_size():
        raise SystemExit(f"The world size must divide the global batch of {GLOBAL_BATCH}.")

    model = build_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    done = sharded_checkpoint.load(resume, model, optimizer) if resume else None

    losses = {}
    for step in range((done or 0) + 1, steps + 1):
        tokens = batch(step)
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

        total = loss.detach().clone()
        dist.all_reduce(total)
        losses[step] = total.item() / dist.get_world_size()
        if dist.get_rank() == 0:
            print(f"step {step} loss {losses[step]:.6f}", flush=True)

        if step % save_every == 0:
            directory = run / "checkpoints" / f"micro_{step}"
            if dist.get_rank() == 0:
                model.config.save_pretrained(directory)
            metrics = {"loss": losses[step]}
            sharded_checkpoint.save(
                directory, model, optimizer, step=step, metrics=metrics, family="llama"
            )
    return losses


def build_model() -> LlamaForCausalLM:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    config = LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=50,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    model = LlamaForCausalLM(config)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    fully_shard(model, mesh=mesh)
    return model


def batch(step: int) -> torch.Tensor:
    """This rank's share of sequences that count upwards, which the model can learn."""
    generator = torch.Generator().manual_seed(step)
    starts = torch.randint(VOCABULARY, (GLOBAL_BATCH, 1), generator=generator)
    tokens = (starts + torch.arange(16)) % VOCABULARY
    return tokens.chunk(dist.get_world_size())[dist.get_rank()]


if __name__ == "__main__":
    main()
