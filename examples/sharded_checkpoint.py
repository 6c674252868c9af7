"""Save and load ckptop's `sharded` checkpoints in an FSDP2 trainer.

Copy this file into your project. Every rank calls `save` and `load`, and reads or writes only its
own rows: no tensor crosses the network. The directory must be on a filesystem that all ranks share.
"""

import hashlib
import json
import os
import re
import shlex
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, Shard
from torch.optim import Optimizer

VERSION = 1
WRAPPERS = re.compile(r"(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")

T = TypeVar("T")


class CheckpointError(RuntimeError):
    """The checkpoint cannot be saved or loaded by this job. It is raised on every rank."""


def save(
    directory: Path,
    model: nn.Module,
    optimizer: Optimizer | None = None,
    *,
    step: int,
    metrics: Mapping[str, float] | None = None,
    family: str | None = None,
) -> None:
    """Write this rank's files, then the manifest. Put config.json and the like there first."""
    rank = dist.get_rank()
    weights = _weights(model)
    placements = {name: _placement(name, tensor) for name, tensor in weights.items()}

    # An older manifest must not vouch for files that are being replaced.
    directory.mkdir(parents=True, exist_ok=True)
    if rank == 0:
        (directory / "manifest.json").unlink(missing_ok=True)
    dist.barrier()

    weights_file = directory / f"weights_rank{rank}.safetensors"
    save_file({name: _own_copy(tensor) for name, tensor in weights.items()}, weights_file)
    files = _from_all_ranks(_seal(weights_file))

    optimizer_files = None
    if optimizer is not None:
        optimizer_file = directory / f"optimizer_rank{rank}.pt"
        torch.save(_named_state(model, optimizer), optimizer_file)
        optimizer_files = dict(_from_all_ranks(_seal(optimizer_file)))

    if rank == 0:
        with safe_open(weights_file, "pt") as written:
            dtypes = {name: written.get_slice(name).get_dtype() for name in weights}
        manifest = {
            "format": "sharded",
            "version": VERSION,
            "step": step,
            "world_size": dist.get_world_size(),
            "tensors": {
                name: {"dtype": dtypes[name], "shape": tensor.shape, "placement": placements[name]}
                for name, tensor in weights.items()
            },
            "files": dict(files),
            "optimizer_files": optimizer_files,
            "export": {"family": family} if family else None,
            "metrics": dict(metrics) if metrics else None,
        }
        _publish(directory, manifest)
    dist.barrier()


def load(directory: Path, model: nn.Module, optimizer: Optimizer | None = None) -> int | None:
    """Restore the model and the optimizer in place, and return the step that was saved."""
    rank = dist.get_rank()
    weights = _weights(model)
    manifest = _read_manifest(directory)
    _check_layout(manifest, weights)

    weights_file = directory / f"weights_rank{rank}.safetensors"
    optimizer_file = directory / f"optimizer_rank{rank}.pt"
    entries = {weights_file: manifest["files"]}
    if optimizer is not None and manifest.get("optimizer_files"):
        entries[optimizer_file] = manifest["optimizer_files"]
    _check_files({file: table[file.name]["sha256"] for file, table in entries.items()})

    for name, saved in load_file(weights_file).items():
        rows = manifest["tensors"][name]["placement"] == "rows"
        _restore(weights[name], saved, saved_as_rows=rows)

    if optimizer is not None and optimizer_file in entries:
        state = torch.load(optimizer_file, map_location="cpu", weights_only=True)
        optimizer.load_state_dict(_numbered_state(model, optimizer, state))
    elif optimizer is not None and rank == 0:
        warnings.warn(f"{directory} has no optimizer state: the moments start fresh.", stacklevel=2)

    step: int | None = manifest["step"]
    return step


def _weights(model: nn.Module) -> dict[str, Tensor]:
    return {WRAPPERS.sub("", name): tensor for name, tensor in model.state_dict().items()}


def _placement(name: str, tensor: Tensor) -> str:
    if not isinstance(tensor, DTensor):
        return "replicated"
    if tensor.placements != (Shard(0),) or tensor.device_mesh.size() != dist.get_world_size():
        raise CheckpointError(
            f"{name} is placed as {tensor.placements}, not by rows over all ranks. "
            "Save it with torch.distributed.checkpoint."
        )
    return "rows"


def _own_copy(value: T) -> T | Tensor:
    # A copy drops FSDP2's padding, and parts tied weights, which safetensors would refuse.
    if not isinstance(value, Tensor):
        return value
    local = value.to_local() if isinstance(value, DTensor) else value
    return local.detach().to("cpu", copy=True).contiguous()


def _restore(target: Tensor, saved: Tensor, *, saved_as_rows: bool) -> None:
    # A converted checkpoint cannot know which tensors this trainer splits and which it keeps whole.
    if isinstance(target, DTensor):
        if not saved_as_rows:
            rows = -(-len(saved) // dist.get_world_size())
            saved = saved[dist.get_rank() * rows :][:rows]
        target = target.to_local()
    elif saved_as_rows:
        saved = torch.cat(_from_all_ranks(saved))
    target.copy_(saved)


def _parameter_names(model: nn.Module) -> dict[Tensor, str]:
    return {parameter: WRAPPERS.sub("", name) for name, parameter in model.named_parameters()}


def _named_state(model: nn.Module, optimizer: Optimizer) -> dict[str, Any]:
    names = _parameter_names(model)
    return {
        "state": {
            names[parameter]: {slot: _own_copy(value) for slot, value in slots.items()}
            for parameter, slots in optimizer.state.items()
        },
        "param_groups": [
            {**group, "params": [names[parameter] for parameter in group["params"]]}
            for group in optimizer.param_groups
        ],
    }


def _numbered_state(
    model: nn.Module, optimizer: Optimizer, saved: dict[str, Any]
) -> dict[str, Any]:
    names = _parameter_names(model)
    settings = {name: group for group in saved["param_groups"] for name in group["params"]}
    numbered = optimizer.state_dict()
    numbered["state"] = {}
    for live, group in zip(optimizer.param_groups, numbered["param_groups"], strict=True):
        for number, parameter in zip(group["params"], live["params"], strict=True):
            name = names[parameter]
            group.update(settings.get(name, {}), params=group["params"])
            if name in saved["state"]:
                slots = saved["state"][name].items()
                numbered["state"][number] = {slot: _like(parameter, value) for slot, value in slots}
    return numbered


def _like(parameter: Tensor, value: T) -> T | Tensor:
    if not (isinstance(parameter, DTensor) and isinstance(value, Tensor) and value.dim() > 0):
        return value
    slot = torch.empty_like(parameter, dtype=value.dtype, requires_grad=False)
    _restore(slot, value, saved_as_rows=True)
    return slot


def _seal(file: Path) -> tuple[str, dict[str, Any]]:
    _flush(file)
    entry = {"rank": dist.get_rank(), "bytes": file.stat().st_size, "sha256": _sha256(file)}
    return file.name, entry


def _publish(directory: Path, manifest: dict[str, Any]) -> None:
    # JSON has no NaN, and the checkpoint of a diverged run should still be readable.
    portable = json.loads(json.dumps(manifest), parse_constant=lambda _: None)
    draft = directory / "manifest.json.tmp"
    draft.write_text(json.dumps(portable, indent=2) + "\n")
    _flush(draft)
    draft.replace(directory / "manifest.json")
    _flush(directory)


def _read_manifest(directory: Path) -> dict[str, Any]:
    file = directory / "manifest.json"
    if not file.exists():
        raise CheckpointError(f"{directory} has no manifest.json: the save did not finish.")
    manifest: dict[str, Any] = json.loads(file.read_text())
    if manifest.get("format") != "sharded" or manifest["version"] > VERSION:
        raise CheckpointError(f"{file} is not a sharded manifest of version {VERSION} or lower.")

    # Rows cut for another world size can have the right shapes and still be the wrong rows.
    size = dist.get_world_size()
    if manifest["world_size"] != size:
        target = f"resharded/{directory.name}"
        command = ["ckptop", "reshard", str(directory), target, "--world-size", str(size)]
        raise CheckpointError(
            f"{directory} was saved by {manifest['world_size']} ranks, but this job has {size}. "
            f"Run this, then resume from its output:\n  {shlex.join(command)}"
        )
    return manifest


def _check_layout(manifest: dict[str, Any], weights: dict[str, Tensor]) -> None:
    saved = {(name, tuple(entry["shape"])) for name, entry in manifest["tensors"].items()}
    wanted = {(name, tuple(tensor.shape)) for name, tensor in weights.items()}
    if saved != wanted:
        raise CheckpointError(
            f"Only the checkpoint has {sorted(saved - wanted)}; "
            f"only the model has {sorted(wanted - saved)}."
        )
    for name, tensor in weights.items():
        _placement(name, tensor)


def _check_files(digests: dict[Path, str]) -> None:
    own = [file for file, digest in digests.items() if not file.exists() or _sha256(file) != digest]
    damaged = [str(file) for files in _from_all_ranks(own) for file in files]
    if damaged:
        raise CheckpointError(f"Missing, or not as manifest.json says: {', '.join(damaged)}.")


def _from_all_ranks(value: T) -> list[T]:
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def _sha256(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
