"""A real Trainer that loads its best model at the end, and is pruned after every save."""

import os
import time

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

from harness import assert_same_bits, ckptop
from jobs import models
from jobs.state import gather

# The second evaluation is the best, so the best checkpoint is soon an old one.
SCORES = [0.1, 0.9, 0.3, 0.2, 0.4]


class Pruner(TrainerCallback):
    def __init__(self, run):
        self.run, self.weights = run, {}

    def on_save(self, args, state, control, model, **_):
        self.weights[state.global_step] = gather(model).weights
        # Real saves are minutes apart, and one that has only just landed is left alone.
        age = time.time() - 3600 + 60 * state.global_step
        for file in (self.run / f"checkpoint-{state.global_step}").iterdir():
            os.utime(file, (age, age))
        ckptop("prune", self.run, "--keep-last", 1, "--yes")


def test_the_best_model_is_loaded_at_the_end_of_a_pruned_run(tmp_path):
    scores = iter(SCORES)
    arguments = TrainingArguments(
        output_dir=str(tmp_path / "run"),
        max_steps=len(SCORES),
        learning_rate=1e-2,
        per_device_train_batch_size=2,
        eval_strategy="steps",
        eval_steps=1,
        save_steps=1,
        load_best_model_at_end=True,
        metric_for_best_model="score",
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
    )
    rows = [{"input_ids": row, "labels": row} for row in torch.cat([models.tokens(0)] * 4)]
    pruner = Pruner(tmp_path / "run")
    trainer = Trainer(
        models.build(),
        arguments,
        train_dataset=rows,
        eval_dataset=rows[:2],
        compute_metrics=lambda _: {"score": next(scores)},
        callbacks=[pruner],
    )
    trainer.train()

    assert sorted(path.name for path in pruner.run.iterdir()) == ["checkpoint-2", "checkpoint-5"]
    assert_same_bits(gather(trainer.model).weights, pruner.weights[2])
