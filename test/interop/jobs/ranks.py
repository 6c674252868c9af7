"""Runs a function on several gloo ranks of this machine."""

import multiprocessing
import os
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

# Ranks fork from a server that has done the slow imports once.
multiprocessing.set_forkserver_preload(["jobs.fsdp", "torch._dynamo"])


def run_ranks(world_size, job, *arguments, **options):
    """Call `job` on every rank, and return what rank 0 returned."""
    return run_all_ranks(world_size, job, *arguments, **options)[0]


def run_all_ranks(world_size, job, *arguments, **options):
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.start_processes(
            _run_rank,
            (world_size, Path(scratch), job, arguments, options),
            nprocs=world_size,
            start_method="forkserver",
        )
        results = [Path(scratch, str(rank)) for rank in range(world_size)]
        return [torch.load(result, weights_only=False) for result in results]


def _run_rank(rank, world_size, scratch, job, arguments, options):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(world_size))
    os.environ.update(LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE=str(world_size))
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo",
        init_method=(scratch / "store").as_uri(),
        rank=rank,
        world_size=world_size,
        timeout=timedelta(minutes=10),
    )
    torch.save(job(*arguments, **options), scratch / str(rank))
    dist.barrier()
    dist.destroy_process_group()
