"""Runs the built ckptop, and compares what it wrote with what the frameworks hold."""

import json
import struct
import subprocess
import zipfile
from pathlib import Path

import torch
from safetensors.torch import load_file

from jobs.state import describe

ROOT = Path(__file__).resolve().parents[2]
COMMAND = ["node", str(ROOT / "dist/cli.js")]


def ckptop(*arguments, status=0):
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def ckptop_json(*arguments):
    return json.loads(ckptop(*arguments, "--json").stdout)


def exported(directory):
    return load_file(directory / "model.safetensors")


def assert_same_bits(actual, expected):
    """Unlike torch.equal, this tells -0 from 0 and one dtype from another."""
    assert expected
    assert describe(actual) == describe(expected)


def assert_same_state(actual, expected):
    assert expected.optimizer
    assert actual.describe() == expected.describe()


def assert_sound_archives(files, *, weights_only=True):
    """Each file passes zipfile's CRC test, is aligned, and loads both mapped and unmapped."""
    files = list(files)
    assert files
    for file in files:
        with zipfile.ZipFile(file) as archive:
            assert archive.testzip() is None
            storages = [entry for entry in archive.infolist() if "/data/" in entry.filename]
        assert all(_data_offset(file, entry) % 64 == 0 for entry in storages)

        read = torch.load(file, weights_only=weights_only)
        mapped = torch.load(file, weights_only=weights_only, mmap=True)
        assert describe(dict(_tensors(mapped))) == describe(dict(_tensors(read)))


def _data_offset(file, entry):
    with file.open("rb") as stream:
        stream.seek(entry.header_offset + 26)
        return entry.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))


def _tensors(value, path=()):
    if isinstance(value, torch.Tensor):
        yield path, getattr(value, "_local_tensor", value)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _tensors(item, (*path, key))
