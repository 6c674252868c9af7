"""Checkpoints of more ranks than one machine can start, written rank by rank."""

import hashlib
import json
import pickle

import torch
from safetensors.torch import save_file
from torch.distributed.checkpoint import DefaultSavePlanner, FileSystemWriter, SavePlan, WriteItem
from torch.distributed.checkpoint.default_planner import create_default_global_save_plan
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType

import llama

TENSORS = 1000
ROWS_PER_RANK, COLUMNS = 2, 16


def write(directory, ranks):
    """The same weights as `sharded`, as DCP, and whole."""
    weights = _weights(ranks, TENSORS)
    for name in ("whole", "sharded", "dcp"):
        (directory / name).mkdir(parents=True)

    save_file(weights, directory / "whole/model.safetensors")
    _write_sharded(directory / "sharded", weights, ranks)
    _write_dcp(directory / "dcp", weights, ranks)


def write_dcp(directory, ranks, tensors):
    """The same weights as DCP, and whole."""
    weights = _weights(ranks, tensors)
    for name in ("whole", "dcp"):
        (directory / name).mkdir(parents=True)

    save_file(weights, directory / "whole/model.safetensors")
    _write_dcp(directory / "dcp", weights, ranks)


def _weights(ranks, tensors):
    shape = (ranks * ROWS_PER_RANK, COLUMNS)
    names = [f"layers.{index}.weight" for index in range(tensors)]
    return {name: llama.values(name, shape).contiguous() for name in names}


def _write_sharded(directory, weights, ranks):
    files = {}
    for rank in range(ranks):
        file = directory / f"weights_rank{rank}.safetensors"
        save_file({name: _rows(each, rank * ROWS_PER_RANK) for name, each in weights.items()}, file)
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        files[file.name] = {"rank": rank, "bytes": file.stat().st_size, "sha256": digest}

    tensors = {
        name: {"dtype": "BF16", "shape": each.shape, "placement": "rows"}
        for name, each in weights.items()
    }
    header = {"format": "sharded", "version": 1, "step": 1, "world_size": ranks}
    manifest = {**header, "tensors": tensors, "files": files}
    (directory / "manifest.json").write_text(json.dumps(manifest, indent=2))


def _write_dcp(directory, weights, ranks):
    """The steps of dcp.save, with each rank's turn taken by this process."""

    class Planner(DefaultSavePlanner):
        def resolve_data(self, item):
            return _rows(weights[item.index.fqn], item.index.offset[0])

    plans = [
        SavePlan([_item(name, each, rank) for name, each in weights.items()])
        for rank in range(ranks)
    ]
    plans, metadata = create_default_global_save_plan(plans)
    metadata.planner_data = {name: (name,) for name in weights}
    writer = FileSystemWriter(directory, sync_files=False)
    plans = writer.prepare_global_plan(plans)
    results = [_gathered(writer.write_data(plan, Planner()).wait()) for plan in plans]
    writer.finish(metadata, results)


def _gathered(value):
    """What rank 0 receives. It shares no object with the metadata, which changes their pickle."""
    return pickle.loads(pickle.dumps(value))


def _item(name, tensor, rank):
    offsets = torch.Size([rank * ROWS_PER_RANK, 0])
    chunk = ChunkStorageMetadata(offsets, torch.Size([ROWS_PER_RANK, COLUMNS]))
    data = TensorWriteData(chunk, TensorProperties.create_from_tensor(tensor), tensor.shape)
    return WriteItem(MetadataIndex(name, offsets), WriteItemType.SHARD, tensor_data=data)


def _rows(tensor, start):
    return tensor[start : start + ROWS_PER_RANK].clone()
