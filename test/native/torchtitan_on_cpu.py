"""Lets torchtitan import and run on a CPU build of torch 2.14."""

import sys
from unittest import mock

import torch
import torch.distributed.pipelining
import transformers.modeling_utils  # noqa: F401  It must look for optional packages before the mocks.
from torch.nn.functional import scaled_dot_product_attention

# Imported for data loading, logging and the command line, which these tests do without.
_UNUSED_MODULES = (
    "datasets",
    "datasets.distributed",
    "grain",
    "grain.python",
    "renderers",
    "torch.utils.tensorboard",
    "torchdata",
    "torchdata.stateful_dataloader",
    "tyro",
    "wandb",
)


def _attend(self, q, k, v, *, scale=None, enable_gqa=False, **_):
    """Causal attention on (..., tokens, heads, width), in place of the compiled flex kernel."""
    q, k, v = (each.transpose(-3, -2) for each in (q, k, v))
    out = scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale, enable_gqa=enable_gqa)
    return out.transpose(-3, -2)


def _grouped_mm(rows, weights, offs):
    ends = offs.tolist()
    groups = zip([0, *ends], ends, weights, strict=False)
    return torch.cat([rows[start:end] @ weight for start, end, weight in groups])


def _gather_on_cpu(_, data, process_group=None):
    gathered = [None] * torch.distributed.get_world_size(process_group)
    torch.distributed.all_gather_object(gathered, data, process_group)
    return dict(enumerate(gathered))


def install(version):
    """Call it before importing torchtitan."""
    for name in _UNUSED_MODULES:
        sys.modules[name] = mock.MagicMock()
    sys.modules["torchdata.stateful_dataloader"].StatefulDataLoader = type("Loader", (), {})

    # The CPU kernel takes no integers.
    histc = torch.histc
    torch.histc = lambda values, **bounds: histc(values.float(), **bounds).to(values.dtype)
    if version == "0.2":
        return

    # The experts always compute in bfloat16, whose rounding would hide a small mistake.
    torch._grouped_mm, torch.Tensor.bfloat16 = _grouped_mm, lambda self: self
    if version == "0.3":
        from torchtitan.models.common.attention import FlexAttention

        FlexAttention.forward = _attend
    else:
        # 0.4 is written for torch 2.15.
        torch.distributed.pipelining.analyze_pipeline_activation_liveness = None
        torch.distributed.pipelining.PipelineStageInfo = object
        from torch_checkpointing.metadata_manager import DefaultMetadataManager
        from torchtitan.models.common.attention import FlexInnerAttention

        FlexInnerAttention.forward = _attend
        DefaultMetadataManager._all_gather_pickled_data = _gather_on_cpu
