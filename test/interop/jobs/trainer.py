"""A run of transformers' Trainer."""

import torch
from transformers import Trainer, TrainingArguments

from jobs import models


def run(directory, *, steps, callbacks=(), resume_from=None, **settings):
    arguments = TrainingArguments(
        output_dir=str(directory),
        max_steps=steps,
        learning_rate=1e-2,
        per_device_train_batch_size=2,
        logging_steps=1,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
        **settings,
    )
    rows = torch.cat([models.tokens(seed) for seed in range(8)])
    dataset = [{"input_ids": row, "labels": row} for row in rows]
    trainer = Trainer(models.build(), arguments, train_dataset=dataset, callbacks=list(callbacks))
    trainer.train(resume_from and str(resume_from))
    return trainer
