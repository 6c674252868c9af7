"""Runs a job on several gloo ranks, under one release of a trainer.

Each release has a process of its own, which does the slow imports once and then forks the ranks.
"""

import contextlib
import importlib
import logging
import multiprocessing
import os
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist


class Release:
    """`name` is a directory that environment.js installed, such as `megatron-0.21`."""

    def __init__(self, name):
        self.name = name
        self.version = name.split("-")[1]
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.shutdown()

    def run(self, world_size, job, *arguments, **options):
        """Call one of the trainer's jobs on every rank, and return the last rank's result."""
        call = (job, arguments, options)
        return self._process.submit(_fork_ranks, self.name, world_size, call).result()


def use_release(release):
    """Makes it the one that this process imports."""
    os.environ["TRAINER_VERSION"] = release.split("-")[1]
    sys.path[:0] = [str(Path(os.environ["NATIVE_TRAINERS"], name)) for name in (release, "triton")]


def _fork_ranks(release, world_size, call):
    use_release(release)
    jobs = importlib.import_module(f"{release.split('-')[0]}_jobs")
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.start_processes(
            _run_rank, (world_size, Path(scratch), jobs, call), world_size, start_method="fork"
        )
        return torch.load(Path(scratch, f"result-{world_size - 1}"), weights_only=False)


def _run_rank(rank, world_size, scratch, jobs, call):
    job, arguments, options = call
    os.environ.update(RANK=str(rank), LOCAL_RANK="0", WORLD_SIZE=str(world_size))
    dist.init_process_group(
        "gloo",
        init_method=(scratch / "store").as_uri(),
        rank=rank,
        world_size=world_size,
        timeout=timedelta(minutes=10),
    )
    # Megatron prints each of its thousand arguments.
    logging.disable(logging.WARNING)
    with (scratch / f"log-{rank}").open("w") as log, contextlib.redirect_stdout(log):
        try:
            result = getattr(jobs, job)(*arguments, **options)
        except SystemExit as error:
            raise RuntimeError("".join(traceback.format_exception(error))) from None
    torch.save(result, scratch / f"result-{rank}")
    dist.barrier()
    dist.destroy_process_group()
