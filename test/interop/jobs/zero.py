"""DeepSpeed ZeRO jobs on CPU."""

from unittest import mock

import deepspeed
import torch
from deepspeed.checkpoint import ds_to_universal
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

from jobs import models
from jobs.state import State, whole


def save(directory, *, steps=2, **options):
    engine = start(**options)
    train(engine, steps)
    engine.save_checkpoint(str(directory))
    return masters(engine)


def save_and_go_on(directory, **options):
    """The state that was saved after two steps, and the losses of the next ones."""
    engine = start(**options)
    train(engine, 2)
    engine.save_checkpoint(str(directory))
    return masters(engine), train(engine, 3, first=2)


def resume_as_told(told, **options):
    """The state as loaded, and the losses of the next steps."""
    config = dict(told.deepspeed_config)
    zero = {**options.pop("zero", {}), **config.pop("zero_optimization")}
    engine = start(seed=1, settings=config, zero=zero, **options)
    exec(told.python, {"engine": engine})
    return masters(engine), train(engine, 3, first=engine.global_steps)


def resume_universal(directory, **options):
    """The state as loaded, the step count, and the state after one more step."""
    engine = start(seed=1, settings={"checkpoint": {"load_universal": True}}, **options)
    engine.load_checkpoint(str(directory))
    loaded, steps = masters(engine), engine.global_steps
    train(engine, 1, first=steps)
    return loaded, steps, masters(engine)


def resume_weights(directory, **options):
    """The trained weights and the buffers as loaded, and the loss scale."""
    settings = {"checkpoint": {"load_universal": True}, **options.pop("settings", {})}
    engine = start(seed=1, settings=settings, **options)
    engine.load_checkpoint(str(directory))
    buffers = {name: buffer.float() for name, buffer in engine.module.named_buffers()}
    return {**masters(engine).weights, **buffers}, engine.optimizer.loss_scaler.cur_scale


def to_universal(tag, out):
    """Runs DeepSpeed's own ds_to_universal.py."""
    words = ["--input_folder", tag, "--output_folder", out, "--inject_missing_state"]
    workers = ["--num_extract_workers", 1, "--num_merge_workers", 1]
    with mock.patch("sys.argv", ["ds_to_universal", *map(str, words + workers)]):
        ds_to_universal.main(ds_to_universal.parse_arguments())


def converted(directory):
    """The weights according to DeepSpeed's own converter."""
    return get_fp32_state_dict_from_zero_checkpoint(str(directory))


def start(
    *, stage, bf16=False, two_groups=False, fused=None, settings=None, zero=None, **model_options
):
    """`zero` adds to the config's zero_optimization, and `settings` to its top level."""
    model = models.build(**model_options)
    options = {"bf16": bf16, "two_groups": two_groups, "settings": settings, **(zero or {})}
    return engine_for(model, stage=stage, fused=fused, **options)


def engine_for(model, *, bf16=False, two_groups=False, fused=None, settings=None, **zero_settings):
    # Without this DeepSpeed compiles a shared-memory backend, which gloo makes needless.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    # It refuses fp16 on a CPU without instructions for it, where torch computes it all the same.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True

    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = models.decay_groups(model) if two_groups else trainable
    optimizer = torch.optim.AdamW(groups, lr=1e-2, fused=fused)
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "bf16": {"enabled": bf16},
        "zero_optimization": {
            "stage3_param_persistence_threshold": 0,
            "stage3_max_reuse_distance": 0,
            "reduce_bucket_size": 1_000_000,
            **zero_settings,
        },
        **(settings or {}),
    }
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def train(engine, steps, first=0):
    losses = []
    for step in range(first, first + steps):
        loss = models.loss_of(engine, step)
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    return losses


def masters(engine):
    # Stages 1 and 2 index the moments for these getters when only the first group has any.
    if engine.zero_optimization_stage() < 3:
        engine.optimizer._hp_optimizer_states_linked = False
        engine.optimizer._lazy_init_hp_params_optimizer_state()

    state = State({})
    for name, parameter in engine.module.named_parameters():
        if parameter.requires_grad:
            state.weights[name] = whole(safe_get_full_fp32_param(parameter))
            state.optimizer[name] = {
                slot: whole(safe_get_full_optimizer_state(parameter, slot))
                for slot in ("exp_avg", "exp_avg_sq")
            }
    return state
