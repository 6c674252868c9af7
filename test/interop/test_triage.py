"""Healthy runs raise nothing, and in broken ones history names the first bad save."""

import json
import subprocess

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from transformers import TrainerCallback

from harness import COMMAND, ckptop, ckptop_json
from jobs import models, trainer


def train_with_trainer(directory):
    trainer.run(directory, steps=30, save_steps=5, warmup_steps=5)
    return directory


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(4, 16),
            torch.nn.BatchNorm1d(16),
            torch.nn.ReLU(),
            torch.nn.Linear(16, 1),
        )

    def loss(self, batch):
        return (self.net(batch) - batch.sum(1, keepdim=True)).square().mean()

    def training_step(self, batch):
        loss = self.loss(batch)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


def fit_with_lightning(directory):
    torch.manual_seed(0)
    train, validation = (
        torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=8) for _ in range(2)
    )
    callback = ModelCheckpoint(monitor="val_loss", save_top_k=-1, save_last=True)
    lightning.Trainer(
        max_epochs=6,
        accelerator="cpu",
        logger=CSVLogger(directory),
        log_every_n_steps=1,
        callbacks=[callback],
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Regression(), train, validation)
    return callback


def train_with_lightning(directory):
    fit_with_lightning(directory)
    return directory / "lightning_logs/version_0"


def train_experts(directory, *, starved_after=None):
    """A plain loop over a Mixtral, whose experts are fused into one tensor."""
    model = models.build("mixtral")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.1)
    gate = model.model.layers[0].mlp.gate
    directory.mkdir()

    def route_past_expert_1(_module, _inputs, output):
        logits, weights, chosen = output
        return logits, weights, torch.tensor([0, 2]).expand_as(chosen)

    for step in range(1, 501):
        tokens = models.tokens(step)
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == starved_after:
            gate.register_forward_hook(route_past_expert_1)
        if step % 100 == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, directory / f"step_{step}.pt")
    return directory


def alerts_of(run, saves):
    """The alerts that a watcher raises by the time it has found that many saves ok."""
    command = [*COMMAND, "watch", str(run), "--json", "--verify-all"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        events = []
        for line in watcher.stdout:
            events.append(json.loads(line))
            good = {event["name"] for event in events if event.get("status") == "ok"}
            if len(good) == saves or events[-1]["event"] == "alert":
                watcher.terminate()
    return [event["message"] for event in events if event["event"] == "alert"]


@pytest.mark.parametrize("train", [train_with_trainer, train_with_lightning, train_experts])
def test_a_healthy_run_raises_nothing(tmp_path, train):
    run = train(tmp_path / "run")
    history = ckptop_json("history", run)
    assert len(history["saves"]) >= 5
    assert history["findings"] == []

    rows = ckptop_json("list", run)
    assert [row["anomaly"] for row in rows] == [None] * len(rows)
    assert alerts_of(run, len(rows)) == []


def test_the_best_save_is_lightnings_own(tmp_path):
    callback = fit_with_lightning(tmp_path)
    assert ckptop("latest", callback.dirpath, "--best").stdout.strip() == callback.best_model_path


class RaiseLearningRate(TrainerCallback):
    def on_step_begin(self, args, state, control, optimizer, **_):
        if state.global_step >= 15:
            for group in optimizer.param_groups:
                group["lr"] = 3.0


def test_a_learning_rate_far_too_high_shows_in_the_next_save(tmp_path):
    trainer.run(tmp_path / "run", steps=30, save_steps=5, callbacks=[RaiseLearningRate()])
    history = ckptop_json("history", tmp_path / "run")
    assert (history["findings"][0]["kind"], history["findings"][0]["step"]) == ("jump", 20)
    assert history["last_good"]["name"] == "checkpoint-15"
    assert f'resume_from_checkpoint="{tmp_path}/run/checkpoint-15"' in history["resume"]


def test_a_starved_expert_is_named_although_weight_decay_still_moves_it(tmp_path):
    findings = ckptop_json("history", train_experts(tmp_path / "run", starved_after=100))[
        "findings"
    ]
    frozen = [finding for finding in findings if finding["kind"] == "frozen"]
    # Adam's momentum carries it a little further between steps 100 and 200.
    [tensors] = [finding["tensors"] for finding in frozen]
    assert {(each["expert"], each["step"]) for each in tensors} == {(1, 300)}
    assert {each["tensor"].split(".")[-1] for each in tensors} == {"gate_up_proj", "down_proj"}
