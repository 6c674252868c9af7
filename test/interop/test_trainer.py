"""A real Trainer that saves while ckptop watches, exports and prunes its checkpoints."""

import json
import subprocess
import time

from transformers import TrainerCallback

from harness import COMMAND, assert_same_bits, ckptop, exported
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


class Watcher:
    """`ckptop watch --auto-export` on a run, for the length of a `with`."""

    def __init__(self, run, exports):
        self.run, self.exports, self.log = run, exports, run.with_name("events")

    def __enter__(self):
        self.run.mkdir()
        command = [*COMMAND, "watch", self.run, "--json", "--auto-export", self.exports]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(PATIENCE)

    def wait_for(self, **wanted):
        deadline = time.monotonic() + PATIENCE
        while not self.events(**wanted):
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)

    def wait_for_export(self, step):
        """A real step takes long enough for the export; here the Trainer has to wait for it."""
        self.wait_for(event="job", kind="export", name=f"checkpoint-{step}", state="done")

    def events(self, **wanted):
        whole_lines = self.log.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, whole_lines) if wanted.items() <= event.items()]


def test_the_trainer_keeps_the_same_checkpoints_as_it_does_alone(tmp_path):
    alone = Witness(tmp_path / "alone")
    trainer.run(alone.run, callbacks=[alone], **SETTINGS)

    run, exports = tmp_path / "watched", tmp_path / "exports"
    with Watcher(run, exports) as watcher:
        watched = Witness(run, watcher.wait_for_export)
        trainer.run(run, callbacks=[watched], **SETTINGS)

    assert watched.listings == alone.listings
    assert sorted(path.name for path in run.iterdir()) == ["checkpoint-6", "checkpoint-8"]
    assert list(watched.weights) == [2, 4, 6, 8]
    for step, weights in watched.weights.items():
        assert_same_bits(exported(exports / f"checkpoint-{step}"), weights)


def test_a_run_is_watched_verified_exported_and_pruned_while_it_trains(tmp_path):
    run, exports = tmp_path / "run", tmp_path / "exports"
    weights, listings = {}, {}

    class Pruner(TrainerCallback):
        def on_save(self, args, state, control, model, **_):
            step = state.global_step
            weights[step] = gather(model).weights
            watcher.wait_for_export(step)
            # The saves are seconds apart, and one that has only just landed is left alone.
            time.sleep(1)
            ckptop("prune", run, "--keep-last", 2, "--stall-after", 1, "--yes")
            listings[step] = sorted(int(path.name.split("-")[1]) for path in run.iterdir())

    with Watcher(run, exports) as watcher:
        trainer.run(run, callbacks=[Pruner()], steps=8, save_steps=2)
        watcher.wait_for(event="removed", name="checkpoint-4")

    assert listings == {2: [2], 4: [2, 4], 6: [4, 6], 8: [6, 8]}
    assert watcher.events(event="alert") == []
    for step, trained in weights.items():
        assert watcher.events(event="checkpoint", name=f"checkpoint-{step}", status="ok")
        assert_same_bits(exported(exports / f"checkpoint-{step}"), trained)

    resumed = trainer.run(tmp_path / "resumed", steps=8, resume_from=run / "checkpoint-6")
    assert_same_bits(gather(resumed.model).weights, weights[8])


def snapshot(run):
    return {str(path.relative_to(run)): path.stat().st_mtime_ns for path in [run, *run.rglob("*")]}
