"""Released models keep the names of older code, which a fine-tune's save_pretrained gives back."""

import filecmp
import os

import pytest
import torch.distributed.checkpoint as dcp
import transformers
from huggingface_hub import snapshot_download

from harness import ckptop

MODELS = {
    # Its files lack the prefix `transformer.`, and its head is tied.
    "distilbert/distilgpt2": "GPT2LMHeadModel",
    # Its files say LayerNorm.gamma, and a bias is tied too.
    "google-bert/bert-base-cased": "BertForMaskedLM",
    # Its attention has other names in memory.
    "facebook/dinov2-small": "Dinov2Model",
}


def download(name):
    try:
        return snapshot_download(name, allow_patterns=["config.json", "model.safetensors"])
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("name", MODELS)
def test_a_dcp_save_of_a_public_model_is_exported_as_it_saves_itself(name, tmp_path):
    base = download(name)
    model = getattr(transformers, MODELS[name]).from_pretrained(base)
    dcp.save({"model": model.state_dict()}, checkpoint_id=tmp_path / "run/step_1")
    model.save_pretrained(tmp_path / "expected")

    result = ckptop("export", tmp_path / "run/step_1", tmp_path / "out", "--config", base)
    assert "warning" not in result.stderr
    ours, theirs = (tmp_path / each / "model.safetensors" for each in ("out", "expected"))
    assert filecmp.cmp(ours, theirs, shallow=False)
    ckptop("diff", tmp_path / "run/step_1", tmp_path / "out")
