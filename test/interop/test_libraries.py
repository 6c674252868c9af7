"""Exports and averages open in the library that made their inputs, and compute the same."""

import json

import pytest
import torch
from diffusers import UNet2DModel
from peft import LoraConfig, PeftModel, get_peft_model
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModel, BertConfig, BertModel, BertTokenizer

from harness import ckptop
from jobs import models


def randomised(model, seed):
    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.normal_(std=0.2)
    return model.eval()


class Peft:
    def build(self, directory):
        config = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], modules_to_save=["norm"])
        return get_peft_model(models.build(), config)

    def save(self, model, directory):
        model.save_pretrained(directory)

    def load(self, directory):
        return PeftModel.from_pretrained(models.build(), directory)

    def run(self, model):
        return model(models.tokens(0)).logits


class Diffusers:
    def build(self, directory):
        return UNet2DModel(
            sample_size=4,
            block_out_channels=(4,),
            down_block_types=("DownBlock2D",),
            up_block_types=("UpBlock2D",),
            layers_per_block=1,
            norm_num_groups=2,
            attention_head_dim=4,
        )

    def save(self, model, directory):
        model.save_pretrained(directory, safe_serialization=False)

    def load(self, directory):
        return UNet2DModel.from_pretrained(directory, use_safetensors=True)

    def run(self, model):
        return model(torch.linspace(-1, 1, 48).reshape(1, 3, 4, 4), 3).sample


class Sentences:
    def build(self, directory):
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "save", "often"]
        BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(directory)
        sizes = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2}
        config = BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
        BertModel(config).save_pretrained(directory)
        parts = [modules.Transformer(str(directory)), modules.Pooling(8), modules.Dense(8, 4)]
        return SentenceTransformer(modules=parts, device="cpu")

    def save(self, model, directory):
        model.save(str(directory), create_model_card=False)

    def load(self, directory):
        return SentenceTransformer(str(directory), device="cpu")

    def run(self, model):
        return model.encode(["save often"], convert_to_tensor=True)


@pytest.fixture(scope="module", params=[Peft, Diffusers, Sentences])
def saved(request, tmp_path_factory):
    """The library, and two of its models by their directories."""
    library, home = request.param(), tmp_path_factory.mktemp("saved")
    trained = {home / str(seed): randomised(library.build(home / "base"), seed) for seed in (1, 2)}
    for directory, model in trained.items():
        library.save(model, directory)
    return library, trained


@pytest.mark.parametrize("flags", [[], ["--max-shard-size", "1KB"]], ids=["whole", "shards"])
def test_the_library_loads_an_export(saved, tmp_path, flags):
    library, trained = saved
    source, model = next(iter(trained.items()))
    ckptop("export", source, tmp_path / "out", *flags)
    assert torch.equal(library.run(library.load(tmp_path / "out").eval()), library.run(model))


def test_the_library_loads_an_average(saved, tmp_path):
    library, trained = saved
    # The exact mean of adapters has another rank, and test_trained.py checks it.
    options = ["--mean-of-factors"] if isinstance(library, Peft) else []
    ckptop("average", *trained, "--output", tmp_path / "out", *options)

    first, second = (model.state_dict() for model in trained.values())
    expected = library.build(tmp_path / "base").eval()
    expected.load_state_dict({name: (first[name] + second[name]) / 2 for name in first})
    assert torch.equal(library.run(library.load(tmp_path / "out").eval()), library.run(expected))


def test_sentence_transformers_runs_a_result_in_bfloat16(tmp_path):
    library = Sentences()
    model = randomised(library.build(tmp_path / "base"), 1)
    library.save(model, tmp_path / "one")
    sources = [tmp_path / "one", tmp_path / "one"]
    options = ("--allow", "duplicate-input", "--dtype", "bfloat16")
    ckptop("average", "--checkpoints", *sources, "--output", tmp_path / "mean", *options)
    ckptop("export", tmp_path / "one", tmp_path / "cast", "--dtype", "bfloat16")
    for name in ("mean", "cast"):
        embedding = library.run(library.load(tmp_path / name)).float()
        assert torch.allclose(embedding, library.run(model), atol=0.02)


CUSTOM_CODE = {
    "sizes.py": "WIDTH = 3\n",
    "modeling_mine.py": """
import torch
from transformers import PreTrainedConfig, PreTrainedModel
from .sizes import WIDTH

class MyConfig(PreTrainedConfig):
    model_type = "mine"

class MyModel(PreTrainedModel):
    config_class = MyConfig

    def __init__(self, config):
        super().__init__(config)
        self.linear = torch.nn.Linear(WIDTH, 1, bias=False)
        self.post_init()
""",
}


def test_custom_code_is_carried_with_its_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    source = tmp_path / "source"
    source.mkdir()
    for name, text in CUSTOM_CODE.items():
        (source / name).write_text(text)
    auto_map = {"AutoConfig": "modeling_mine.MyConfig", "AutoModel": "modeling_mine.MyModel"}
    config = {"model_type": "mine", "architectures": ["MyModel"], "auto_map": auto_map}
    (source / "config.json").write_text(json.dumps(config))
    weight = torch.tensor([[1.0, 2.0, 3.0]])
    torch.save({"linear.weight": weight}, source / "pytorch_model.bin")

    ckptop("export", source, tmp_path / "out")
    loaded = AutoModel.from_pretrained(tmp_path / "out", trust_remote_code=True)
    assert torch.equal(loaded.linear.weight, weight)
