"""Exits 1 unless two directories hold the same tensors: agree.py ACTUAL EXPECTED [--close].

Each is `sharded` or plain safetensors. Optimizer state is compared if both have it. `--close`
allows the last bit of a bf16 to differ, for a peer that adds in another order.
"""

import hashlib
import sys
from collections import defaultdict
from pathlib import Path

import torch
from safetensors import safe_open


def main(actual, expected, *flags):
    actual, expected = _read(Path(actual)), _read(Path(expected))
    same = _close if "--close" in flags else _equal
    for component in actual.keys() & expected.keys():
        ours, theirs = actual[component], expected[component]
        if ours.keys() != theirs.keys():
            sys.exit(
                f"The {component} differ in their names: {list(ours.keys() ^ theirs.keys())[:5]}"
            )
        for name in theirs:
            if _layout(ours[name]) != _layout(theirs[name]) or not same(ours[name], theirs[name]):
                sys.exit(f"{name} differs.")


def _read(directory):
    """Each tensor as a list of mapped row slices, in rank order."""
    components = defaultdict(lambda: defaultdict(list))
    for file in _in_order(directory.glob("*.safetensors")):
        with safe_open(file, "pt") as tensors:
            for name in tensors.offset_keys():
                components["weights"][name].append(tensors.get_tensor(name))
    if not components:
        sys.exit(f"{directory} holds no weights.")

    for file in _in_order(directory.glob("optimizer_rank*.pt")):
        for name, slots in torch.load(file, mmap=True)["state"].items():
            for slot, value in slots.items():
                parts = components["moments"][f"{name}.{slot}"]
                if value.dim() > 0 or not parts:
                    parts.append(torch.atleast_1d(value))
    return components


def _in_order(files):
    return sorted(files, key=lambda file: (len(file.name), file.name))


def _layout(parts):
    return {(part.dtype, part.shape[1:]) for part in parts}, sum(len(part) for part in parts)


def _equal(left, right):
    return _digest(left) == _digest(right)


def _digest(parts):
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.flatten().view(torch.uint8).numpy())
    return digest.digest()


def _close(left, right):
    return torch.allclose(torch.cat(left).float(), torch.cat(right).float(), rtol=2**-7, atol=1e-8)


if __name__ == "__main__":
    main(*sys.argv[1:])
