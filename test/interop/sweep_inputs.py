"""Makes the inputs of sweep.js: a tiny random model of each class, saved in both ways.

    sweep_inputs.py CACHE [--sample N] [--seed N] [--only NAME ...]

It prints the chosen classes as JSON. Each has a folder in CACHE, which is kept for later runs:

    checkpoint/   the state dict, saved by torch.save, and config.json
    reference/    what save_pretrained writes
    sharded/      the index that save_pretrained writes with shards of SHARD_BYTES
    unbuilt.txt   in place of those, why transformers could not make or save the model
"""

import argparse
import json
import os
import random
import shutil
import sys
import zlib
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).parents[2] / "scripts/transformers"))

import torch
import transformers
from tiny_models import one_line, silence_transformers, tiny_model
from transformers.models.auto import modeling_auto

SHARD_BYTES = 20_000
MAPPINGS = [
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
]
VISION_AND_AUDIO = [
    "ViTForImageClassification",
    "SwinForImageClassification",
    "Dinov2Model",
    "ConvNextForImageClassification",
    "ResNetForImageClassification",
    "CLIPModel",
    "SiglipModel",
    "WhisperForConditionalGeneration",
    "Wav2Vec2ForCTC",
    "HubertForCTC",
]


def all_classes() -> list[str]:
    choices = [names for mapping in MAPPINGS for names in mapping.values()]
    return sorted(
        {names if isinstance(names, str) else names[0] for names in choices} | set(VISION_AND_AUDIO)
    )


def random_model(name: str) -> Any:
    model_class = getattr(transformers, name)
    config, _ = tiny_model(model_class)
    torch.manual_seed(zlib.crc32(name.encode()))
    model = model_class(config).float().eval()
    with torch.no_grad():
        for tensor in model.state_dict().values():
            if tensor.is_floating_point():
                tensor.copy_(torch.randn(tensor.shape) * 0.1)
    model.config.architectures = [name]
    return model


def save_inputs(name: str, folder: Path) -> None:
    model = random_model(name)
    model.config.save_pretrained(folder / "checkpoint")
    torch.save(model.state_dict(), folder / "checkpoint/pytorch_model.bin")
    model.save_pretrained(folder / "reference")
    model.save_pretrained(folder / "sharded", max_shard_size=SHARD_BYTES)
    for shard in (folder / "sharded").glob("*.safetensors"):
        shard.unlink()


def build(name: str, cache: Path) -> None:
    """A folder gets its name once it is complete, so an interrupted run leaves none half made."""
    staging = cache / f".{name}"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        save_inputs(name, staging)
    except Exception as error:  # Each family fails in its own way.
        (staging / "unbuilt.txt").write_text(one_line(error))
    staging.rename(cache / name)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cache", type=Path)
    parser.add_argument("--sample", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*")
    options = parser.parse_args()
    silence_transformers()
    names = options.only or all_classes()
    if options.sample:
        names = sorted(random.Random(options.seed).sample(names, options.sample))
    cache = options.cache / transformers.__version__
    for name in names:
        if not (cache / name).exists():
            build(name, cache)
    print(json.dumps({"shardBytes": SHARD_BYTES, "folders": [str(cache / name) for name in names]}))


if __name__ == "__main__":
    main()
