"""Trainers of one process. Each job writes several saves, or resumes from one.

Each returns the weights and the optimizer's state, so that a resume which lost something shows.
"""

import lightning
import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration
from peft import LoraConfig, get_peft_model
from transformers import Trainer, TrainingArguments

from jobs import models


def plain_state(model, optimizer):
    moments = [slots["exp_avg"] for slots in optimizer.state_dict()["state"].values()]
    assert moments
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [tensor.tolist() for tensor in (*trained, *moments)]


def run_trainer(run, resume_from=None, *, lora=False):
    """Trains to step 3, from the start or from a save."""
    model = models.build()
    if lora:
        model = get_peft_model(model, LoraConfig(r=2, target_modules=["q_proj"]))
    arguments = TrainingArguments(
        output_dir=str(run),
        max_steps=3,
        save_steps=1,
        learning_rate=1e-2,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
    )
    dataset = [{"input_ids": row, "labels": row} for row in models.tokens(0)]
    trainer = Trainer(model, arguments, train_dataset=dataset)
    trainer.train(resume_from_checkpoint=resume_from and str(resume_from))
    return plain_state(model, trainer.optimizer)


def run_accelerate(run, resume_from=None):
    project = ProjectConfiguration(str(run), automatic_checkpoint_naming=True)
    accelerator = Accelerator(cpu=True, project_config=project)
    model = models.build("net", seed=1 if resume_from else 0)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1)
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
    if resume_from:
        accelerator.load_state(str(resume_from))
    else:
        for _ in range(2):
            models.train(model, optimizer, 1)
            accelerator.save_state()
    return plain_state(model, optimizer)


class Module(lightning.LightningModule):
    def __init__(self, seed):
        super().__init__()
        self.net = models.build("net", seed=seed)

    def training_step(self, batch):
        return self.net(batch, batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def run_lightning(run, resume_from=None):
    """Trains for three epochs of one step, from the start or from a save."""
    saving = lightning.pytorch.callbacks.ModelCheckpoint(run, save_top_k=-1)
    trainer = lightning.Trainer(
        max_epochs=3,
        accelerator="cpu",
        callbacks=[saving],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    module = Module(seed=1 if resume_from else 0)
    batches = torch.utils.data.DataLoader(models.tokens(0), batch_size=2)
    trainer.fit(module, batches, ckpt_path=resume_from)
    return plain_state(module, trainer.optimizers[0])
