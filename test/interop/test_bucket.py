"""Torch saves into a bucket while ckptop watches. It needs test/s3/with-s3 around it."""

import json
import os
import queue
import subprocess
import threading
import uuid

import pytest
import s3fs
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load
from torch.distributed.checkpoint._fsspec_filesystem import FsspecWriter

from harness import COMMAND, assert_same_bits, ckptop

pytestmark = pytest.mark.skipif(
    "CKPTOP_TEST_MINIO_PORT" not in os.environ and "CI" not in os.environ,
    reason="It needs MinIO: run it under test/s3/with-s3.",
)


def save(model, optimizer, url):
    model(torch.randn(4, 64)).square().mean().backward()
    optimizer.step()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    dcp.save(state, storage_writer=FsspecWriter(url), no_dist=True)


def wait_until_ok(events, name):
    while True:
        event = events.get(timeout=120)
        assert event.get("status") not in ("corrupt", "non-finite"), event
        if event.get("name") == name and event.get("status") == "ok":
            return event


def test_saves_in_a_bucket_are_verified_as_they_land_and_exported():
    assert "CKPTOP_TEST_MINIO_PORT" in os.environ, "Run this under test/s3/with-s3."
    run = f"s3://test/{uuid.uuid4()}/run"
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.Linear(32, 8))
    optimizer = torch.optim.AdamW(model.parameters())
    events = queue.Queue()
    command = [*COMMAND, "watch", run, "--json", "--verify", "full"]

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:

        def follow():
            for line in watcher.stdout:
                events.put(json.loads(line))

        threading.Thread(target=follow, daemon=True).start()
        try:
            for name in ("step-1", "step-2"):
                save(model, optimizer, f"{run}/{name}")
                assert wait_until_ok(events, name)["evidence"] == "crc32"
        finally:
            watcher.terminate()

    ckptop("export", f"{run}/step-2", f"{run}-export")
    exported = s3fs.S3FileSystem().cat(f"{run}-export/model.safetensors")
    assert_same_bits(load(exported), model.state_dict())
