"""Saves and loads a model under FSDP2 with torchtitan's CheckpointManager."""

import importlib
import os
import tempfile
import types

import torch
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import torchtitan_on_cpu
from jobs.state import describe, whole
from models import TOKENS, randomize
from torchtitan_models import VERSION, build

torchtitan_on_cpu.install(VERSION)

for package in ("llama3", "qwen3", "deepseek_v3"):  # Once, before the ranks are forked.
    importlib.import_module(f"torchtitan.models.{package}")

if VERSION == "0.2":
    from torchtitan.components.checkpoint import CheckpointManager
    from torchtitan.config import Checkpoint as CheckpointConfig
else:
    from torchtitan.components.checkpointer import CheckpointManager

    CheckpointConfig = CheckpointManager.Config

if VERSION == "0.4":
    from torch_checkpointing.storage.filesystem import LocalFileSystemStorageConfig
    from torchtitan.components.checkpointer.torch_checkpointing import TorchCheckpointingManager
    from torchtitan.components.data.loader import GrainDataLoader
    from torchtitan.config.loader import ConfigLoader


def train_and_save(config, run, seed, *, has_expert_bias=False):
    """Saves `run`/checkpoint/step-20 as the last step, which holds only the weights."""
    model = _new_model(config)
    randomize(model.named_parameters(), seed)
    if has_expert_bias:
        randomize([each for each in model.named_buffers() if "expert_bias" in each[0]], seed)
    _manager(_sharded(model), run, _checkpoint_config(enable=True)).save(20, last_step=True)
    return _logits(model)


def start_run(config, result):
    """Loads a checkpoint in the way that ckptop's JSON `result` says to."""
    return _logits(_loaded(config, result))


def load_and_save(config, result, run):
    """Saves what `result` names as `run`/checkpoint/step-20, in the config's dtype."""
    settings = _checkpoint_config(enable=True, export_dtype=config["dtype"])
    _manager(_loaded(config, result), run, settings).save(20, last_step=True)


def save_two_steps(config, run, *, has_rank_files):
    """Saves steps 1 and 2 in `run`/checkpoint. Returns the second's state, and the next loss."""
    training = _Training(config, seed=0)
    for step in (1, 2):
        training.take_step()
        training.manager(run, has_rank_files).save(step, last_step=True)
    return training.describe(), training.next_loss()


def resume_as_told(config, told, *, has_rank_files):
    """The state as loaded, and the next loss."""
    training = _Training(config, seed=1)
    kind = TorchCheckpointingManager if has_rank_files else CheckpointManager
    recipe = types.SimpleNamespace(checkpointer=kind.Config())
    exec(told.python, {"config": recipe})
    launch = ConfigLoader._parser().parse_args(["--module", "m", "--config", "c", *told.flags])
    settings = recipe.checkpointer
    manager = training.manager("elsewhere", has_rank_files, settings.folder)
    manager.exclude_from_loading = settings.exclude_from_loading
    assert manager.load(launch.resume_step)
    return training.describe(), training.next_loss()


def resume_each(config, saves, *, has_rank_files):
    states = []
    for save in saves:
        training = _Training(config, seed=1)
        assert training.manager(save.parent.parent, has_rank_files, save.parent.name).load(2)
        states.append(training.describe())
    return states


class _Stateful:
    def __init__(self, state_dict, load_state_dict):
        self.state_dict, self.load_state_dict = state_dict, load_state_dict


def _dataloader():
    """The real loader's saving and loading, around an iterator that stands in for Grain's."""
    loader = object.__new__(GrainDataLoader)
    loader._dp_world_size = torch.distributed.get_world_size()
    loader._rank_id = f"dp_rank_{torch.distributed.get_rank()}"
    loader._iterator = types.SimpleNamespace(get_state=lambda: b"place", set_state=len)
    return loader


class _Training:
    """What the trainer of 0.4 hands to its checkpoint manager, without the trainer."""

    def __init__(self, config, seed):
        self.model = _new_model(config)
        randomize(self.model.named_parameters(), seed)
        self.optimizer = torch.optim.AdamW(_sharded(self.model).parameters())
        self.scheduler = torch.optim.lr_scheduler.LinearLR(self.optimizer)
        self.progress = {"step": 0}

    def take_step(self):
        for parameter in self.model.parameters():
            parameter.grad = parameter.detach().clone()
        self.optimizer.step()
        self.scheduler.step()
        self.progress["step"] += 1

    def next_loss(self):
        self.take_step()
        return torch.nn.functional.cross_entropy(_logits(self.model), TOKENS[0]).item()

    def manager(self, run, has_rank_files, folder="checkpoint"):
        kind = TorchCheckpointingManager if has_rank_files else CheckpointManager
        # Not every filesystem takes direct I/O of such small files.
        storage = {"storage_config": LocalFileSystemStorageConfig(use_direct_io=False)}
        flat = StateDictOptions(flatten_optimizer_state_dict=True)
        pair = self.model, self.optimizer
        optimizers = _Stateful(
            lambda: get_optimizer_state_dict(*pair, options=flat),
            lambda state: set_optimizer_state_dict(*pair, state, options=flat),
        )
        return kind(
            kind.Config(folder=folder, keep_latest_k=0, last_save_model_only=False),
            model_parts=[self.model],
            optimizers=optimizers,
            lr_schedulers=self.scheduler,
            ema=None,
            extra_states={
                "train_state": _Stateful(self.progress.copy, self.progress.update),
                "dataloader": _dataloader(),
            },
            sd_adapter=None,
            base_folder=str(run),
            **(storage if has_rank_files else {}),
        )

    def describe(self):
        moments = {
            f"{name}.{slot}": whole(value)
            for name, parameter in self.model.named_parameters()
            for slot, value in self.optimizer.state[parameter].items()
        }
        weights = {name: whole(tensor) for name, tensor in self.model.state_dict().items()}
        counters = self.progress["step"], self.scheduler.last_epoch
        return {"weights": describe(weights), "moments": describe(moments), "counters": counters}


def _loaded(config, result):
    model = _sharded(_new_model(config))
    with tempfile.TemporaryDirectory() as run:
        assert _manager(model, run, _as_told(result)).load()
    return model


def _as_told(result):
    if VERSION == "0.4":
        recipe = types.SimpleNamespace()
        exec(result["load_python"], {"config": recipe, "CheckpointManager": CheckpointManager})
        return recipe.checkpointer
    # tyro makes a flag `--checkpoint.NAME` of each field of the config.
    switch, setting, path = (word.removeprefix("--checkpoint.") for word in result["load_flags"])
    return _checkpoint_config(**{switch: True, setting: path})


def _checkpoint_config(enable, **settings):
    return CheckpointConfig(**settings, **({} if VERSION == "0.4" else {"enable": enable}))


def _new_model(config):
    model = build(config)
    # The releases' defaults differ, and their flavours do not all pass the epsilon on.
    for module in model.modules():
        if isinstance(module, torch.nn.RMSNorm):
            module.eps = config["rms_norm_eps"]
    return model


def _sharded(model):
    mesh = init_device_mesh("cpu", (int(os.environ["WORLD_SIZE"]),))
    for module in (*model.layers.values(), model):
        fully_shard(module, mesh=mesh)
    return model


def _manager(model, run, config):
    parts = {"model_parts": [model], "optimizers": None, "lr_schedulers": None}
    parts |= {"sd_adapter": None, "base_folder": str(run)}
    config.keep_latest_k = 0
    if VERSION == "0.4":
        return CheckpointManager(config, **parts, ema=None, extra_states={})
    parts |= {"dataloader": None, "states": {}}
    if VERSION == "0.2":
        return CheckpointManager(checkpoint_config=config, **parts)
    return CheckpointManager(config, **parts)


def _logits(model):
    with torch.no_grad():
        # 0.4 takes one sequence, without a batch axis.
        return model.eval()(TOKENS[0]) if VERSION == "0.4" else model.eval()(TOKENS)[0]
