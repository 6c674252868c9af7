"""What the tests of both trainers compare."""

import json

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

from models import TOKENS, randomize


def write_config(config, directory):
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(config))
    return directory


def new_pretrained(config, directory):
    """Saves a random transformers model, and returns its logits."""
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config))
    randomize([*model.named_parameters(), *_router_biases(model)], seed=7)
    model.save_pretrained(directory)
    return _logits(model)


def _router_biases(model):
    return [(name, bias) for name, bias in model.named_buffers() if "correction_bias" in name]


def pretrained_logits(directory):
    model, report = AutoModelForCausalLM.from_pretrained(directory, output_loading_info=True)
    assert not any(report.values()), report
    return _logits(model)


def logits_of_mean(first, second):
    """Of the mean of two models, as torch computes it. The mean replaces `second`'s weights."""
    a, b = (load_file(directory / "model.safetensors") for directory in (first, second))
    mean = {name: (a[name] + b[name]) / 2 for name in a}
    save_file(mean, second / "model.safetensors", {"format": "pt"})
    return pretrained_logits(second)


def _logits(model):
    with torch.no_grad():
        return model.eval()(TOKENS).logits[0]


def assert_same_logits(trainer_logits, expected):
    """Megatron's logits go on over its padded vocabulary."""
    assert expected.std() > 0.1
    torch.testing.assert_close(trainer_logits[:, : expected.shape[1]], expected, rtol=0, atol=1e-5)
