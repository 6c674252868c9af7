"""The watcher beside live runs that log to TensorBoard. They train in threads, and mostly sleep."""

import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from safetensors.torch import save_file
from torch.utils.tensorboard import SummaryWriter

from harness import COMMAND, ckptop_json

SAVE_EVERY = 40
TROUBLE_AT = 50
SECONDS_PER_STEP = 0.1
STALL_SECONDS = 15
PATIENCE_SECONDS = 120


def regression(weight, generator):
    inputs = torch.randn(64, 16, generator=generator)
    targets = inputs.sum(1, keepdim=True) / 4 + torch.randn(64, 1, generator=generator)
    return (inputs @ weight - targets).square().mean()


def classification(weight, generator):
    inputs = torch.randn(32, 16, generator=generator)
    return torch.nn.functional.cross_entropy(inputs @ weight, inputs[:, :4].argmax(1))


def reinforce(weight, generator):
    """A policy gradient on four samples. Its loss hovers about zero, and is noisy."""
    log_chances = (torch.randn(4, 16, generator=generator) @ weight).log_softmax(1)
    actions = torch.multinomial(log_chances.exp(), 1, generator=generator)
    rewards = (actions == 0) + torch.randn(4, 1, generator=generator)
    return -(log_chances.gather(1, actions) * (rewards - rewards.mean())).mean()


class Run:
    def __init__(self, directory, loss_of):
        self.directory, self.loss_of, self.step, self.learning_rate = directory, loss_of, 0, 0.02
        self.generator = torch.Generator().manual_seed(0)
        self.weight = (torch.randn(16, 4, generator=self.generator) / 2).requires_grad_()
        self.writer = SummaryWriter(directory / "tb", flush_secs=1)

    def take_step(self):
        loss = self.loss_of(self.weight, self.generator)
        [gradient] = torch.autograd.grad(loss, self.weight)
        self.weight.data -= self.learning_rate * gradient
        self.step += 1
        self.writer.add_scalar("train/loss", loss, self.step)
        self.writer.add_scalar("train/grad_norm", gradient.norm(), self.step)
        if self.step % SAVE_EVERY == 0:
            weights = {"weight": self.weight.detach()}
            save_file(weights, self.directory / f"model_step_{self.step}.safetensors")

    def train_until(self, is_done):
        while not is_done():
            self.take_step()
            time.sleep(SECONDS_PER_STEP)
        self.writer.flush()


def test_trouble_is_reported_before_the_next_save_and_healthy_runs_are_quiet(tmp_path):
    healthy = [
        Run(tmp_path / each.__name__, each) for each in (regression, classification, reinforce)
    ]
    diverging = Run(tmp_path / "diverging", regression)
    hanging = Run(tmp_path / "hanging", regression)
    for run in [*healthy, diverging, hanging]:
        while run.step < SAVE_EVERY:
            run.take_step()

    events, is_over = [], threading.Event()

    def alerts_of(run):
        return [each for each in events if each.get("run") == str(run.directory)]

    def wait_for(condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, events
            time.sleep(0.1)

    words = ["watch", tmp_path, "--json", "--stall-after", STALL_SECONDS, "--verify", "structure"]
    command = [*COMMAND, *map(str, words)]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as watcher,
        ThreadPoolExecutor(6) as pool,
    ):
        try:
            pool.submit(lambda: [events.append(json.loads(line)) for line in watcher.stdout])
            trainings = [pool.submit(run.train_until, is_over.is_set) for run in healthy]
            wait_for(
                lambda: any(str(hanging.directory) in str(each.get("path")) for each in events)
            )
            hanging.train_until(lambda: hanging.step == TROUBLE_AT)
            diverging.train_until(lambda: diverging.step == TROUBLE_AT)
            diverging.learning_rate = 5
            diverging.train_until(lambda: diverging.step == 2 * SAVE_EVERY - 1)
            wait_for(lambda: any(alert["kind"] == "diverged" for alert in alerts_of(diverging)))
            wait_for(lambda: alerts_of(hanging))
        finally:
            is_over.set()
            watcher.terminate()

    assert [training.result() for training in trainings] == [None] * 3
    assert [alert for run in healthy for alert in alerts_of(run)] == []
    assert [alert["kind"] for alert in alerts_of(hanging)] == ["silent"]
    for run in (diverging, hanging):
        last_good = run.directory / f"model_step_{SAVE_EVERY}.safetensors"
        assert {alert["last_good"] for alert in alerts_of(run)} == {str(last_good)}

    progress = ckptop_json("status", hanging.directory)["progress"]
    assert (progress["step"], progress["steps_at_risk"]) == (TROUBLE_AT, TROUBLE_AT - SAVE_EVERY)
