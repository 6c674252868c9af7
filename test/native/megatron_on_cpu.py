"""Lets Megatron run on CPU.

It redirects devices, silences CUDA bookkeeping, and bridges old releases to today's torch and
numpy. What the model computes and what a checkpoint holds are left to Megatron.
"""

import contextlib
import multiprocessing
import queue
import types
import warnings

import numpy
import torch
from torch.overrides import TorchFunctionMode


class _Inert:
    """A CUDA stream or event."""

    def __init__(self, *_, **__):
        pass

    def __getattr__(self, _):
        return _Inert


def _nothing(*_, **__):
    return None


def _as_cpu(device):
    is_cuda = isinstance(device, (str, torch.device)) and str(device).startswith("cuda")
    return "cpu" if is_cuda or type(device) is int else device


class _OnCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function is torch.device and args and _as_cpu(args[0]) == "cpu":
            return function("cpu")
        if "device" in kwargs:
            kwargs["device"] = _as_cpu(kwargs["device"])
        kwargs.pop("pin_memory", None)
        if function is torch.Tensor.to:
            args = [_as_cpu(value) for value in args]
        return function(*args, **kwargs)


def install(version):
    """Call it in each rank."""
    _stub_cuda()
    _patch_megatron(version)
    _OnCpu().__enter__()


def _stub_cuda():
    cuda = torch.cuda
    properties = types.SimpleNamespace(major=8, minor=0, name="cpu", total_memory=1 << 30)
    cuda.current_device = lambda: 0
    cuda.device_count = lambda: 1
    cuda.get_rng_state = lambda *_, **__: torch.get_rng_state()
    cuda.get_device_properties = lambda *_: properties
    cuda.get_device_capability = lambda *_: (8, 0)
    cuda.Stream = cuda.Event = cuda.current_stream = cuda.default_stream = _Inert
    cuda.stream = lambda *_: contextlib.nullcontext()
    cuda.is_current_stream_capturing = lambda: False
    for name in ("synchronize", "set_device", "set_rng_state", "manual_seed", "empty_cache"):
        setattr(cuda, name, _nothing)
    cuda.nvtx.range_push = cuda.nvtx.range_pop = torch.Tensor.record_stream = _nothing
    torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *_, **__: self

    # Split sizes become arrays as they leave the GPU. On CPU they would stay tensors.
    exchange = torch.distributed.all_to_all_single

    def all_to_all_single(output, input, output_split_sizes=None, input_split_sizes=None, **rest):
        splits = (output_split_sizes, input_split_sizes)
        lists = [sizes if sizes is None else list(map(int, sizes)) for sizes in splits]
        return exchange(output, input, *lists, **rest)

    torch.distributed.all_to_all_single = all_to_all_single

    # Megatron asserts that parameters are of a torch.cuda.* type.
    plain_type = torch.Tensor.type

    def cuda_type(self, *arguments, **options):
        result = plain_type(self, *arguments, **options)
        return f"torch.cuda.{result.split('.')[-1]}" if isinstance(result, str) else result

    torch.Tensor.type = cuda_type


def _patch_megatron(version):
    from megatron.core.tensor_parallel import random

    random._set_cuda_rng_state = _nothing
    random._get_cuda_rng_state = lambda *_, **__: torch.get_rng_state()
    if version == "0.21":
        from megatron.core.safe_globals import SafeDCPUnpickler

        # Its allow-list for .metadata lacks Python 3.13's name for PosixPath.
        SafeDCPUnpickler._SAFE_CLASSES |= {("pathlib._local", "PosixPath")}
        return

    from megatron.core.dist_checkpointing.strategies import filesystem_async

    # Megatron's own queue is served by a spawned interpreter, which imports everything again.
    # 0.12 saves in a child, and joins it. 0.15 saves in this process, and then takes the results
    # without waiting, when a multiprocessing queue may not have delivered them yet.
    forked_queue = multiprocessing.get_context("fork").Queue
    filesystem_async._get_write_results_queue = queue.Queue if version == "0.15" else forked_queue
    if version == "0.15":
        from megatron.core import model_parallel_config
        from megatron.core.transformer.moe import moe_utils

        # It uses these two names without defining them.
        model_parallel_config.warnings, moe_utils.te_general_gemm = warnings, None
    else:
        from torch.distributed.checkpoint.filesystem import SerializationFormat, _write_item

        # It is written for numpy 1, and for a torch whose _write_item had one argument fewer.
        numpy.product = numpy.prod
        filesystem_async._write_item = lambda *rest: _write_item(
            *rest, SerializationFormat.TORCH_SAVE
        )
