"""The tools that people use instead: peers.py NAME OUTPUT INPUT...

Each imports what it needs and nothing else, then says so, which lets the report show how much of
its time was imports.
"""

import shutil
import sys
import time
from pathlib import Path


def accelerate_merge(output, source):
    from accelerate.utils import merge_fsdp_weights

    _imported()
    merge_fsdp_weights(source, output)


def torch_consolidate(output, source):
    from safetensors import safe_open
    from torch.distributed.checkpoint._consolidate_hf_safetensors import (
        consolidate_safetensors_files,
    )

    _imported()
    with safe_open(next(Path(source).glob("*.safetensors")), "pt") as shard:
        file_numbers = dict.fromkeys(shard.keys(), 1)
    Path(output).mkdir()
    consolidate_safetensors_files(source, output, file_numbers, num_threads=2)


def zero_to_fp32(output, source):
    from deepspeed.utils.zero_to_fp32 import convert_zero_checkpoint_to_fp32_state_dict

    _imported()
    convert_zero_checkpoint_to_fp32_state_dict(source, output, safe_serialization=True)


def torch_average(output, *sources):
    from safetensors.torch import load_file, save_file

    _imported()
    first, *others = [load_file(Path(source, "model.safetensors")) for source in sources]
    mean = {}
    for name, tensor in first.items():
        total = tensor.float()
        for other in others:
            total += other[name].float()
        mean[name] = (total / len(sources)).bfloat16()

    Path(output).mkdir()
    save_file(mean, Path(output, "model.safetensors"), {"format": "pt"})
    shutil.copy(Path(sources[0], "config.json"), output)


def mergekit_linear(output, *sources):
    models = [{"model": source, "parameters": {"weight": 1.0}} for source in sources]
    _mergekit(output, merge_method="linear", models=models)


def mergekit_merge(output, method, base, *sources):
    """With the parameters of merge-rows.js. SLERP starts from `base`."""
    models = [
        {"model": source, "parameters": {"weight": weight, "density": 0.5}}
        for source, weight in zip(sources, [0.5, 0.3, 0.4], strict=False)
    ]
    name = method.replace("-", "_")
    _mergekit(output, merge_method=name, base_model=base, models=models, parameters={"t": 0.3})


def _mergekit(output, **recipe):
    from mergekit.config import MergeConfiguration
    from mergekit.merge import MergeOptions, run_merge

    _imported()
    recipe |= {"dtype": "float32", "out_dtype": "bfloat16"}
    options = MergeOptions(copy_tokenizer=False, write_model_card=False, quiet=True)
    run_merge(MergeConfiguration.model_validate(recipe), output, options)


def peft_merge(output, adapter, base):
    from peft import PeftModel
    from transformers import LlamaForCausalLM

    _imported()
    model = PeftModel.from_pretrained(LlamaForCausalLM.from_pretrained(base), adapter)
    model.merge_and_unload().save_pretrained(output)


def fp8_dequantizer(output, source):
    from compressed_tensors.entrypoints.convert import FP8BlockDequantizer, convert_checkpoint

    _imported()
    convert_checkpoint(source, output, FP8BlockDequantizer(targets=["re:.*_proj$"]), max_workers=2)


def bitsandbytes_decode(output, source):
    from transformers import LlamaForCausalLM

    _imported()
    LlamaForCausalLM.from_pretrained(source).dequantize().save_pretrained(output)


def peft_merge_decoded(output, adapter, base):
    from peft import PeftModel
    from transformers import LlamaForCausalLM

    _imported()
    decoded = LlamaForCausalLM.from_pretrained(base).dequantize()
    PeftModel.from_pretrained(decoded, adapter).merge_and_unload().save_pretrained(output)


def model_free_fp8(output, source):
    from llmcompressor import model_free_ptq

    _imported()
    ignore = ["lm_head", "model.embed_tokens"]
    model_free_ptq(source, output, "FP8_DYNAMIC", ignore=ignore, max_workers=2, device="cpu")


def _imported():
    print(f"imported at {time.time()}", flush=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
