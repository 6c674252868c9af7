"""A real Trainer keeps two saves while its watcher is killed. Run it under test/s3/with-s3."""

import contextlib
import json
import os
import random
import shlex
import signal
import subprocess
import time
import uuid
from pathlib import Path

import pytest
import torch
from transformers import TrainerCallback

from harness import COMMAND, assert_same_bits, ckptop, ckptop_json, exported
from jobs import trainer
from jobs.state import gather

pytestmark = pytest.mark.skipif(
    "CKPTOP_TEST_MINIO_PORT" not in os.environ and "CI" not in os.environ,
    reason="It needs MinIO: run it under test/s3/with-s3.",
)

SEED = int(os.environ.get("CKPTOP_TEST_SEED", "1"))
STEPS, MILESTONE, AVERAGED = 7, 3, 3

# It is slower than the saves: it reads its own once the trainer has deleted that, or has finished.
# The lock fails it if another evaluation is running.
EVALUATION = """
set -e
exec 9> lock; flock -n 9
echo $PPID > hook.pid
until [ ! -e "$CKPTOP_RUN/$CKPTOP_NAME" ] || [ -e finished ]; do sleep 0.1; done
ls -i "$CKPTOP_EXPORT/model.safetensors" >> exports.seen
score=$(wc -c < "$CKPTOP_PATH/trainer_state.json")
{ckptop} metric "$CKPTOP_PATH" "score=$score"
"""


class Chaos(TrainerCallback):
    """Keeps a watcher running, and kills it at seeded moments, at times with its hook."""

    def __init__(self, home, arguments):
        self.home, self.arguments, self.events = home, arguments, home / "events.jsonl"
        self.random = random.Random(SEED)
        self.weights, self.scores = {}, {}
        self.start()

    def start(self, *flags):
        with self.events.open("a") as events:
            self.watcher = subprocess.Popen([*COMMAND, *self.arguments, *flags], stdout=events)

    def kill(self):
        self.watcher.kill()
        self.watcher.wait()

    def kill_hook(self):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, ValueError):
            group = int((self.home / "hook.pid").read_text())
            # The hook may have ended, and another process have its number.
            if Path(f"/proc/{group}/cwd").readlink() == self.home:
                os.killpg(group, signal.SIGKILL)

    def restart(self, *flags):
        self.kill()
        if self.random.random() < 0.4:
            self.kill_hook()
        self.start(*flags)

    def await_jobs(self, count):
        """Waits for so many more jobs to begin, so that a kill meets work on any machine."""

        def begun():
            return self.events.read_text().count('"state":"running"')

        goal, deadline = begun() + count, time.monotonic() + 300
        while begun() < goal and self.watcher.poll() is None:
            assert time.monotonic() < deadline, "The watcher does nothing."
            time.sleep(0.05)

    def on_save(self, args, state, control, model, **_):
        step = state.global_step
        save = self.home / "run" / f"checkpoint-{step}"
        self.weights[step] = gather(model).weights
        self.scores[step] = (save / "trainer_state.json").stat().st_size
        time.sleep(self.random.uniform(0, 1))
        if self.random.random() < 0.6:
            self.restart()
        # Real saves are far enough apart for a watcher to start again.
        deadline = time.monotonic() + 120
        while not list((self.home / "run-held").glob(f"*.??????/{save.name}")):
            assert time.monotonic() < deadline, f"{save.name} was never held."
            time.sleep(0.05)


def test_nothing_is_skipped_or_done_twice_however_the_watcher_is_killed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, kept = tmp_path / "run", f"s3://test/{uuid.uuid4()}/kept"
    arguments = [
        *("watch", str(run), "--json", "--memory-floor", "0", "--jobs", "1", "--dtype", "float32"),
        *("--auto-export", "exports", "--on-ok", EVALUATION.format(ckptop=shlex.join(COMMAND))),
        *("--pin-every", str(MILESTONE), "--kept-dir", kept),
        *("--auto-average", "average", "--average-last", str(AVERAGED)),
    ]
    chaos = Chaos(tmp_path, arguments)
    try:
        trainer.run(run, steps=STEPS, save_steps=1, save_total_limit=2, callbacks=[chaos])
        (tmp_path / "finished").touch()
        for _ in range(5):
            chaos.restart("--once")
            chaos.await_jobs(chaos.random.randint(2, 5))
            time.sleep(chaos.random.uniform(0, 0.5))
    finally:
        (tmp_path / "finished").touch()
        chaos.kill()
    last = ckptop(*arguments, "--once").stdout

    steps = range(1, STEPS + 1)
    assert sorted(path.name for path in run.iterdir()) == [
        f"checkpoint-{step}" for step in steps[-2:]
    ]
    events = [json.loads(line) for line in (chaos.events.read_text() + last).splitlines()]
    assert [event["message"] for event in events if event.get("kind") in ("skipped", "hold")] == []

    # Every hook saw the very file that is there now, and no export was finished twice.
    files = [tmp_path / "exports" / f"checkpoint-{step}" / "model.safetensors" for step in steps]
    seen = {
        tuple(line.split(maxsplit=1))
        for line in (tmp_path / "exports.seen").read_text().splitlines()
    }
    assert seen == {(str(file.stat().st_ino), str(file)) for file in files}
    done = [
        event["name"]
        for event in events
        if event.get("kind") == "export" and event["state"] == "done"
    ]
    assert len(done) == len(set(done))
    for step, file in zip(steps, files, strict=True):
        assert_same_bits(exported(file.parent), chaos.weights[step])

    assert ckptop_json("history", run)["curves"]["score"] == [
        [step, chaos.scores[step]] for step in steps
    ]

    inputs = [chaos.weights[step] for step in steps[-AVERAGED:]]
    mean = {
        name: torch.stack([each[name].double() for each in inputs]).mean(0).float()
        for name in inputs[0]
    }
    torch.testing.assert_close(exported(tmp_path / "average"), mean, rtol=1e-6, atol=1e-8)

    milestones = [step for step in steps if step % MILESTONE == 0]
    for step in milestones:
        assert ckptop_json("verify", f"{kept}/checkpoint-{step}")["evidence"] == "sha256"
    pins = ckptop_json("list", run, "--pins", "--kept-dir", kept)
    assert (pins[0]["step"], pins[0]["metrics"]["score"]) == (MILESTONE, chaos.scores[MILESTONE])

    # No hold is left, so the trainer's rotation frees its space again.
    assert list((tmp_path / "run-held").rglob(".ckptop-hold.json")) == []
    assert all(file.stat().st_nlink == 1 for file in run.glob("*/*"))

    ckptop("restore", f"{kept}/checkpoint-{MILESTONE}", "again")
    restored = tmp_path / "again" / f"checkpoint-{MILESTONE}"
    resumed = trainer.run(restored.parent, steps=STEPS, save_strategy="no", resume_from=restored)
    assert_same_bits(gather(resumed.model).weights, chaos.weights[STEPS])
