"""A run of transformers' Trainer."""

import torch
from transformers import HfArgumentParser, Trainer, TrainingArguments

from jobs import models


def run(directory, *, steps, callbacks=(), resume_from=None, **settings):
    arguments = TrainingArguments(
        output_dir=str(directory),
        max_steps=steps,
        learning_rate=1e-2,
        logging_steps=1,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
        **{"per_device_train_batch_size": 2, **settings},
    )
    rows = torch.cat([models.tokens(seed) for seed in range(8)])
    dataset = [{"input_ids": row, "labels": row} for row in rows]
    trainer = Trainer(models.build(), arguments, train_dataset=dataset, callbacks=list(callbacks))
    trainer.train(resume_from and str(resume_from))
    return trainer


def losses_with(flags, directory, steps):
    """Runs a script that takes the training arguments on its command line."""
    parsed = vars(HfArgumentParser(TrainingArguments).parse_args(flags))
    given = {word[2:]: parsed[word[2:]] for word in flags if word.startswith("--")}
    save = given.pop("resume_from_checkpoint", None)
    log = run(directory, steps=steps, resume_from=save, save_steps=2, **given).state.log_history
    return [row["loss"] for row in log if "loss" in row]
