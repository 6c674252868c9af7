"""The benchmark's Llama, quantised by the libraries themselves."""

import json

import torch
import transformers
from safetensors.torch import save_file

import llama


def fp8(directory, size):
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    config = transformers.FineGrainedFP8Config()
    quantise = Fp8Quantize(transformers.quantizers.AutoHfQuantizer.from_config(config))
    _write(directory, size, config, lambda name, weight: quantise.convert({name: weight}))


def nf4(directory, size):
    from bitsandbytes.functional import quantize_4bit

    def quantise(name, weight):
        codes, state = quantize_4bit(weight, compress_statistics=True, quant_type="nf4")
        parts = state.as_dict(packed=True)
        return {name: codes} | {f"{name}.{key}": part.clone() for key, part in parts.items()}

    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    _write(directory, size, config, quantise)


@torch.no_grad()
def _write(directory, size, quantisation, quantise):
    model = llama.skeleton(size)
    tensors = {}
    for name, view in llama.weights(model).items():
        weight = view.contiguous().clone()
        tensors |= quantise(name, weight) if "_proj" in name else {name: weight}

    directory.mkdir()
    save_file(tensors, directory / "model.safetensors", {"format": "pt"})
    config = model.config.to_dict() | {"quantization_config": quantisation.to_dict()}
    (directory / "config.json").write_text(json.dumps(config))
