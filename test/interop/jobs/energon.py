"""Megatron-Energon loaders over a small dataset of numbered texts."""

import io
import tarfile

import torch
from megatron.energon import (
    BaseWebdatasetFactory,
    WorkerConfig,
    get_savable_loader,
    get_train_dataset,
)

# Energon's workers do not leave when asked, and torch would wait five seconds for each.
torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL = 0.1

BATCH_SIZE = 2
DESCRIPTION = """\
sample_type:
  __module__: megatron.energon
  __class__: TextSample
field_map:
  text: txt
"""


def make_dataset(directory, shards=4, samples=60):
    directory.mkdir(parents=True)
    names = [f"shard-{shard}.tar" for shard in range(shards)]
    for shard, name in enumerate(names):
        with tarfile.open(directory / name, "w") as archive:
            for number in range(shard * samples, (shard + 1) * samples):
                text = str(number).encode()
                member = tarfile.TarInfo(f"{number:06}.txt")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text))

    splits = [("train", 1.0)]
    BaseWebdatasetFactory.prepare_dataset(directory, names, split_parts_ratio=splits, workers=1)
    (directory / ".nv-meta/dataset.yaml").write_text(DESCRIPTION)
    return directory


def read(dataset, *, rank, world_size, workers, batches, state=None):
    """Some batches of one rank's loader, from the start or from `state`, and its state after."""
    config = WorkerConfig(rank=rank, world_size=world_size, num_workers=workers)
    samples = get_train_dataset(
        dataset,
        worker_config=config,
        batch_size=BATCH_SIZE,
        shuffle_buffer_size=4,
        max_samples_per_sequence=5,
    )
    loader = get_savable_loader(samples)
    if state is not None:
        loader.restore_state_rank(state)
    texts = [batch.text for _, batch in zip(range(batches), loader, strict=False)]
    return texts, loader.save_state_rank()


def states(dataset, *, world_size, workers, batches):
    options = {"world_size": world_size, "workers": workers, "batches": batches}
    return [read(dataset, rank=rank, **options)[1] for rank in range(world_size)]
