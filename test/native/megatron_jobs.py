"""Saves and loads a GPTModel with Megatron's own code, and returns its logits.

0.21 goes through `megatron.training` with command-line flags. The older wheels have only the core.
"""

import os
import sys
import zlib
from pathlib import Path

import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing, parallel_state, tensor_parallel
from megatron.core.enums import ModelType
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer import TransformerConfig

import megatron_on_cpu
from models import TOKENS, randomize

VERSION = os.environ["TRAINER_VERSION"]

if VERSION == "0.21":
    from megatron.core.utils import unwrap_model
    from megatron.training import argument_utils, arguments, checkpointing, global_vars, training
    from megatron.training.initialize import initialize_megatron

CPU_FLAGS = """
    --transformer-impl local --use-cpu-initialization --distributed-backend gloo
    --tokenizer-type NullTokenizer --mock-data --no-persist-layer-norm --no-masked-softmax-fusion
    --no-bias-swiglu-fusion --no-bias-dropout-fusion --no-rope-fusion
    --no-gradient-accumulation-fusion --make-vocab-size-divisible-by 8 --seq-length 8
    --micro-batch-size 1 --train-iters 100 --lr 1e-3 --eval-interval 100 --eval-iters 0
    --attention-dropout 0 --hidden-dropout 0
""".split()  # noqa: SIM905


def train_and_save(flags, run, seed):
    """Saves `run`/iter_0000020, with the optimizer and the RNG state."""
    chunks, optimizer, scheduler = _set_up([*flags, "--save", run, "--save-interval", 20])
    [model] = unwrap_model(chunks)
    optimizer.step()  # This creates the optimizer's state.
    _randomize(model, seed)
    global_vars.get_train_state().iteration = 20
    checkpointing.save_checkpoint(20, chunks, optimizer, scheduler, 0)
    return _logits(model)


def start_run(flags):
    """Starts a run as pretrain_gpt.py does, which loads what `--load` names."""
    chunks, _, _ = _set_up(flags)
    return _logits(*unwrap_model(chunks))


def save_two_steps(flags, run):
    """Saves iterations 1 and 2 in `run`. Returns the state of the second, and the next loss."""
    chunks, optimizer, scheduler = _set_up([*flags, "--save", run, "--save-interval", 1])
    for step in (1, 2):
        _take_step(chunks, optimizer, scheduler)
        checkpointing.save_checkpoint(step, chunks, optimizer, scheduler, 0)
    return _training_state(chunks, optimizer), _next_loss(chunks, optimizer, scheduler)


def next_loss(flags):
    load = training.load_checkpoint

    # Without Apex, the distributed optimizer can ask for its saved state only once it has stepped.
    def step_and_load(model, optimizer, *rest, **options):
        optimizer.step()
        return load(model, optimizer, *rest, **options)

    training.load_checkpoint = step_and_load
    chunks, optimizer, scheduler = _set_up(flags)
    # Without Apex it also gives all parameters one step tensor, which each of them would advance.
    for part in optimizer.chained_optimizers:
        for state in part.optimizer.state.values():
            state["step"] = state["step"].clone()
    return _next_loss(chunks, optimizer, scheduler)


def _take_step(chunks, optimizer, scheduler):
    """The gradients depend only on the step and the weights, however those are cut."""
    state = global_vars.get_train_state()
    state.iteration += 1
    for parameter in chunks[0].parameters():
        parameter.main_grad.copy_((parameter.detach() * 50 + state.iteration).sin())
    optimizer.step()
    scheduler.step(global_vars.get_args().global_batch_size)


def _next_loss(chunks, optimizer, scheduler):
    """Only the last stage of a pipeline has one."""
    _take_step(chunks, optimizer, scheduler)
    [model] = unwrap_model(chunks)
    logits = _logits(model)
    return (
        torch.nn.functional.cross_entropy(logits, TOKENS[0]).item() if model.post_process else None
    )


def resume(flags, save):
    chunks, optimizer, _ = _set_up([*flags, "--load", save.parent])
    return _training_state(chunks, optimizer)


def _training_state(chunks, optimizer):
    [model] = unwrap_model(chunks)
    moments = [
        state[slot].tolist()
        for part in optimizer.chained_optimizers
        for state in part.optimizer.state.values()
        for slot in ("exp_avg", "exp_avg_sq")
    ]
    assert moments
    weights = {name: parameter.tolist() for name, parameter in model.named_parameters()}
    return global_vars.get_train_state().iteration, weights, moments


def load_and_save(flags, run):
    """Saves the weights that `--load` names as `run`/iter_0000020."""
    saving = ["--save", run, "--save-interval", 20, "--no-save-optim", "--no-save-rng"]
    chunks, _, _ = _set_up([*flags, *saving, "--skip-train", "--no-initialization"])
    global_vars.get_train_state().iteration = 20
    checkpointing.save_checkpoint(20, chunks, None, None, 0)


def _set_up(flags):
    megatron_on_cpu.install(VERSION)
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    sys.argv = ["pretrain_gpt.py", *CPU_FLAGS, *map(str, flags)]
    args = arguments.parse_and_validate_args()
    model = argument_utils.gpt_config_from_args(args)
    container = argument_utils.pretrain_cfg_container_from_args(args, model)
    global_vars.set_run_config(container)
    groups = initialize_megatron(
        allow_no_cuda=True, training=True, skip_dependency_compilation=True
    )
    return training.setup_model_and_optimizer(
        ModelType.encoder_or_decoder, cfg_container=container, pg_collection=groups
    )


def save_with_core(config, directory, seed, **parallel_sizes):
    model = _core_model(config, **parallel_sizes)
    _randomize(model, seed)
    Path(directory).mkdir(parents=True, exist_ok=True)
    state = {"model": model.sharded_state_dict(), "iteration": 20, "checkpoint_version": 3.0}
    dist.barrier()
    dist_checkpointing.save(state, str(directory))
    return _logits(model)


def load_with_core(config, directory, **parallel_sizes):
    model = _core_model(config, **parallel_sizes)
    state = dist_checkpointing.load({"model": model.sharded_state_dict()}, str(directory))
    model.load_state_dict(state["model"])
    return _logits(model)


def _core_model(config, **parallel_sizes):
    megatron_on_cpu.install(VERSION)
    parallel_state.initialize_model_parallel(**parallel_sizes)
    tensor_parallel.model_parallel_cuda_manual_seed(0)
    family, experts = config["model_type"], config.get("num_local_experts")
    transformer = TransformerConfig(
        num_layers=config["num_hidden_layers"],
        hidden_size=config["hidden_size"],
        ffn_hidden_size=config["intermediate_size"],
        num_attention_heads=config["num_attention_heads"],
        num_query_groups=config["num_key_value_heads"],
        kv_channels=config["head_dim"],
        layernorm_epsilon=config["rms_norm_eps"],
        normalization="RMSNorm",
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        add_bias_linear=False,
        add_qkv_bias=family == "qwen2",
        qk_layernorm=family.startswith("qwen3"),
        num_moe_experts=experts,
        moe_ffn_hidden_size=config.get("moe_intermediate_size"),
        moe_token_dispatcher_type="alltoall",
        use_cpu_initialization=True,
        pipeline_dtype=torch.float32,
        **parallel_sizes,
    )
    spec = get_gpt_layer_local_spec(
        experts, qk_layernorm=transformer.qk_layernorm, normalization="RMSNorm"
    )
    rope = config["rope_parameters"]
    return GPTModel(
        transformer,
        spec,
        vocab_size=-(-config["vocab_size"] // 16) * 16,
        max_sequence_length=config["max_position_embeddings"],
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
        share_embeddings_and_output_weights=config["tie_word_embeddings"],
        position_embedding_type="rope",
        rotary_base=rope["rope_theta"],
        rope_scaling=rope["rope_type"] == "llama3",
    )


def _randomize(model, seed):
    """Ranks that hold one value get the same, and ranks that hold different parts do not."""
    stage = parallel_state.get_pipeline_model_parallel_rank()
    for name, parameter in model.named_parameters():
        is_cut = getattr(parameter, "tensor_model_parallel", False)
        place = (
            parallel_state.get_tensor_model_parallel_rank() if is_cut else 0,
            parallel_state.get_expert_model_parallel_rank() if ".experts." in name else 0,
        )
        is_tied = model.share_embeddings_and_output_weights and "decoder" not in name
        identity = "embedding" if is_tied else f"{stage} {name}"
        randomize([(name, parameter)], zlib.crc32(f"{seed} {identity} {place}".encode()))


def _logits(model):
    """One forward pass through every stage. The last stage returns the logits."""
    length = TOKENS.shape[1]
    if not model.pre_process:
        hidden = torch.empty(length, 1, model.config.hidden_size)
        dist.recv(hidden, parallel_state.get_pipeline_model_parallel_prev_rank())
        model.set_input_tensor(hidden)
    future = torch.ones(1, 1, length, length, dtype=torch.bool).triu(1)
    with torch.no_grad():
        output = model.eval()(
            TOKENS, torch.arange(length)[None], future, runtime_gather_output=True
        )
    if not model.post_process:
        dist.send(output.contiguous(), parallel_state.get_pipeline_model_parallel_next_rank())
    return output[0]
