"""A real Trainer that rotates its checkpoints while ckptop watches and exports them."""

import subprocess
import time

from transformers import TrainerCallback

from harness import COMMAND, assert_same_bits, exported
from jobs import trainer
from jobs.state import gather

SETTINGS = {"steps": 8, "save_steps": 2, "save_total_limit": 2}
PATIENCE = 120


class Witness(TrainerCallback):
    """Records the run's directory and the weights at each save."""

    def __init__(self, run, after_save=lambda step: None):
        self.run, self.after_save = run, after_save
        self.listings, self.weights = {}, {}

    def on_save(self, args, state, control, model, **_):
        step = state.global_step
        self.weights[step] = gather(model).weights
        before = snapshot(self.run)
        self.after_save(step)
        assert snapshot(self.run) == before
        self.listings[step] = sorted(before)


def test_the_trainer_keeps_the_same_checkpoints_as_it_does_alone(tmp_path):
    alone = Witness(tmp_path / "alone")
    trainer.run(alone.run, callbacks=[alone], **SETTINGS)

    run, exports, log = tmp_path / "watched", tmp_path / "exports", tmp_path / "events"
    run.mkdir()
    command = [*COMMAND, "watch", run, "--json", "--auto-export", exports]
    with log.open("w") as events:
        watcher = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=events, stderr=events)

    # A real step takes long enough for the export; here the Trainer has to wait for it.
    def wait_for_export(step):
        deadline = time.monotonic() + PATIENCE
        while not (exports / f"checkpoint-{step}/model.safetensors").exists():
            assert watcher.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)

    watched = Witness(run, wait_for_export)
    try:
        trainer.run(run, callbacks=[watched], **SETTINGS)
    finally:
        watcher.terminate()
        watcher.wait(PATIENCE)

    assert watched.listings == alone.listings
    assert sorted(path.name for path in run.iterdir()) == ["checkpoint-6", "checkpoint-8"]
    assert list(watched.weights) == [2, 4, 6, 8]
    for step, weights in watched.weights.items():
        assert_same_bits(exported(exports / f"checkpoint-{step}"), weights)


def snapshot(run):
    return {str(path.relative_to(run)): path.stat().st_mtime_ns for path in [run, *run.rglob("*")]}
