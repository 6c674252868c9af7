"""A merged model computes what the model in training did. That is the judge, not peft's merge."""

import datasets
import diffusers
import peft
import pytest
import sentence_transformers
import tokenizers
import torch
import transformers
import trl
from diffusers.utils import convert_state_dict_to_diffusers
from sentence_transformers.sentence_transformer import losses, modules

from harness import ckptop_json, exported

WORDS = ["<pad>", "<unk>", "<s>", "</s>", "user", "assistant", "ping", "pong", *"abcdefgh"]
SIZES = {
    "vocab_size": len(WORDS),
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 2,
    "eos_token_id": 3,
    "initializer_range": 0.2,
}
TRAINING = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "learning_rate": 2e-2}
IDS = torch.tensor([[2, 3, 5, 7, 9, 11]])


def save_base(path, model_class, **settings):
    torch.manual_seed(0)
    model_class(model_class.config_class(**SIZES, **settings)).save_pretrained(path)
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    special = dict(zip(["pad_token", "unk_token", "bos_token", "eos_token"], WORDS, strict=False))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(path)
    return str(path)


def merge(source, *options):
    out = source.parent.with_name("merged")
    return out, ckptop_json("export", source, out, "--merge-lora", *options)


def randomise(model):
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.normal_(std=0.2)


def assert_same_logits(auto_class, path, trained):
    merged, report = auto_class.from_pretrained(path, output_loading_info=True)
    assert not any(report.values())
    with torch.no_grad():
        expected = trained.eval()(input_ids=IDS).logits
        torch.testing.assert_close(merged(input_ids=IDS).logits, expected, rtol=1e-4, atol=1e-4)
    return merged


def test_a_chat_model_with_a_new_end_token_stops(tmp_path):
    base = save_base(tmp_path / "base", transformers.LlamaForCausalLM)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_special_tokens({"eos_token": "<|end|>"})
    tokenizer.chat_template = (
        "{% for turn in messages %}{{ turn.role }} {{ turn.content }} <|end|> {% endfor %}"
        "{% if add_generation_prompt %}assistant {% endif %}"
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    chat = [{"role": "user", "content": "ping"}, {"role": "assistant", "content": "pong"}]
    trainer = trl.SFTTrainer(
        model,
        trl.SFTConfig(str(tmp_path / "run"), max_steps=30, save_steps=30, bf16=False, **TRAINING),
        train_dataset=datasets.Dataset.from_list([{"messages": chat}]),
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(
            task_type="CAUSAL_LM",
            target_modules="all-linear",
            modules_to_save=["embed_tokens", "lm_head"],
        ),
    )
    trainer.train()

    out, result = merge(tmp_path / "run/checkpoint-30")
    merged = assert_same_logits(transformers.AutoModelForCausalLM, out, trainer.model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    prompt = tokenizer.apply_chat_template(
        chat[:1], add_generation_prompt=True, return_tensors="pt"
    )
    answer = merged.generate(prompt.input_ids, max_new_tokens=20)[0, prompt.input_ids.shape[1] :]
    assert tokenizer.convert_ids_to_tokens(answer) == ["pong", "<|end|>"]
    assert result["warnings"] == []


@pytest.mark.parametrize(
    "model_class",
    [
        transformers.ModernBertForMaskedLM,
        transformers.RobertaForMaskedLM,
        transformers.LlamaForCausalLM,
    ],
)
def test_a_classifier_with_more_labels_than_it_is_wide(tmp_path, model_class):
    base = save_base(tmp_path / "base", model_class)
    auto_class = transformers.AutoModelForSequenceClassification
    config = peft.LoraConfig(task_type="SEQ_CLS", target_modules=["Wqkv", "value", "v_proj"])
    model = peft.get_peft_model(auto_class.from_pretrained(base, num_labels=20), config)
    arguments = transformers.TrainingArguments(
        tmp_path / "run", max_steps=3, save_steps=3, **TRAINING
    )
    dataset = [{"input_ids": IDS[0], "labels": 19}]
    transformers.Trainer(model, arguments, train_dataset=dataset).train()

    out, result = merge(tmp_path / "run/checkpoint-3")
    assert_same_logits(auto_class, out, model)
    assert result["warnings"] == []


def test_sentence_transformers_keeps_its_trained_modules(tmp_path):
    body = modules.Transformer(save_base(tmp_path / "bert", transformers.BertModel))
    layers = [body, modules.Pooling(16), modules.Dense(16, 4)]
    base = str(tmp_path / "base")
    sentence_transformers.SentenceTransformer(modules=layers).save(base, create_model_card=False)
    model = sentence_transformers.SentenceTransformer(base)
    model.add_adapter(peft.LoraConfig(task_type="FEATURE_EXTRACTION"))
    pairs = {"anchor": ["a b", "c d"], "positive": ["e f", "g h"]}
    sentence_transformers.SentenceTransformerTrainer(
        model,
        sentence_transformers.SentenceTransformerTrainingArguments(
            str(tmp_path / "run"), max_steps=3, save_steps=3, **TRAINING
        ),
        train_dataset=datasets.Dataset.from_dict(pairs),
        loss=losses.MultipleNegativesRankingLoss(model),
    ).train()

    out, _ = merge(tmp_path / "run/checkpoint-3")
    merged = sentence_transformers.SentenceTransformer(str(out))
    torch.testing.assert_close(merged.encode(pairs["anchor"]), model.encode(pairs["anchor"]))


@pytest.mark.parametrize(
    ("settings", "stays_tied"),
    [
        ({"target_modules": ["embed_tokens"], "ensure_weight_tying": True}, True),
        ({"target_modules": ["embed_tokens"]}, False),
        ({"target_modules": ["lm_head"]}, False),
        ({"trainable_token_indices": {"embed_tokens": [3, 5], "lm_head": [3, 5]}}, True),
        ({"trainable_token_indices": {"embed_tokens": [3, 5], "lm_head": [7, 9]}}, False),
        ({"trainable_token_indices": {"lm_head": [7, 9]}}, False),
    ],
)
def test_an_adapter_on_tied_weights(tmp_path, settings, stays_tied):
    base = save_base(tmp_path / "base", transformers.LlamaForCausalLM, tie_word_embeddings=True)
    auto_class = transformers.AutoModelForCausalLM
    model = peft.get_peft_model(auto_class.from_pretrained(base), peft.LoraConfig(**settings))
    randomise(model)
    model.save_pretrained(tmp_path / "run/adapter")

    out, result = merge(tmp_path / "run/adapter")
    assert assert_same_logits(auto_class, out, model).config.tie_word_embeddings == stays_tied
    assert result["warnings"] == []


def test_the_value_head_that_trl_saves_beside_an_adapter_is_kept(tmp_path):
    base = save_base(tmp_path / "base", transformers.LlamaForCausalLM)
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    model = peft.get_peft_model(model, peft.LoraConfig())
    randomise(model)
    save = tmp_path / "run/adapter"
    model.save_pretrained(save)
    head = {"v_head.summary.weight": torch.randn(1, 16)}
    torch.save(head, save / "pytorch_model.bin")

    out, _ = merge(save)
    torch.testing.assert_close({name: exported(out)[name] for name in head}, head)


def test_peft_loads_a_mean_of_adapters_with_the_mean_of_their_updates(tmp_path):
    base = save_base(tmp_path / "base", transformers.LlamaForCausalLM)
    load = transformers.AutoModelForCausalLM.from_pretrained
    config = peft.LoraConfig(r=2, use_rslora=True, rank_pattern={"v_proj": 3})
    states = []
    for name in "abc":
        model = peft.get_peft_model(load(base), config)
        randomise(model)
        model.save_pretrained(tmp_path / name)
        states.append(model.merge_and_unload().state_dict())

    ckptop_json("average", *(tmp_path / name for name in "abc"), "--output", tmp_path / "mean")
    mean = peft.PeftModel.from_pretrained(load(base), tmp_path / "mean").merge_and_unload()
    expected = {name: sum(state[name] for state in states) / 3 for name in states[0]}
    torch.testing.assert_close(mean.state_dict(), expected)


@pytest.mark.parametrize("alpha", [None, 6])
def test_a_lora_of_diffusers_is_merged_and_averaged(tmp_path, alpha):
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=[8],
        down_block_types=["CrossAttnDownBlock2D"],
        up_block_types=["CrossAttnUpBlock2D"],
        layers_per_block=1,
        norm_num_groups=2,
        attention_head_dim=2,
        cross_attention_dim=4,
    )
    unet.save_pretrained(tmp_path / "pipeline/unet")
    config = peft.LoraConfig(r=2, lora_alpha=alpha or 2, target_modules=["to_k", "to_out.0"])
    unet.add_adapter(config)
    randomise(unet)
    for name in "ab":
        diffusers.StableDiffusionPipeline.save_lora_weights(
            tmp_path / "run" / name,
            convert_state_dict_to_diffusers(peft.get_peft_model_state_dict(unet)),
            unet_lora_adapter_metadata=alpha and config.to_dict(),
        )

    ckptop_json("average", *(tmp_path / "run").iterdir(), "--output", tmp_path / "run/mean")
    inputs = (torch.randn(1, 4, 4, 4), 1, torch.randn(1, 2, 4))
    for name in ["a", "mean"]:
        out, _ = merge(tmp_path / "run" / name, "--base", tmp_path / "pipeline", "--overwrite")
        merged = diffusers.UNet2DConditionModel.from_pretrained(out)
        torch.testing.assert_close(merged(*inputs).sample, unet(*inputs).sample)
