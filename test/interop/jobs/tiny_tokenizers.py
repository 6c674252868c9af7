"""Small trained tokenizers, with the steps of released ones."""

import json

from tokenizers import Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import PreTrainedTokenizerFast

TEXT = (
    "It's 12345 o'clock, and they'RE parsing   camelCaseWords in 2024/25...\n\n"
    "\tGrüße, 世界! \ufeffusing नमस्ते x=3.14159; //comment\r\n  the end of the constructor"
)

_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN2 = _LLAMA3.replace("{1,3}", "")
_QWEN35 = _QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
_GPT4O = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_TEKKEN = _GPT4O.replace("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "").replace("{1,3}", "")


def _split(pattern, behavior="isolated"):
    split = pre.Split(Regex(pattern), behavior, invert=behavior == "removed")
    return pre.Sequence([split, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


_BYTE_LEVEL = {
    "llama3": _split(_LLAMA3),
    "early-llama3": _split(_LLAMA3),
    "olmo2": _split(_LLAMA3, "removed"),
    "qwen2": _split(_QWEN2),
    "qwen3.5": _split(_QWEN35),
    "tekken": _split(_TEKKEN),
    "phi4-mini": _split(_GPT4O, "removed"),
    "smollm": pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=False)]),
    "gpt2": pre.ByteLevel(add_prefix_space=False),
}
_SPACES = normalizers.Replace(" ", "▁")
_SENTENCEPIECE = {
    "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), _SPACES]), None),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False)),
    "gemma": (_SPACES, pre.Split(" ", "merged_with_previous")),
}
_SPECIAL = ["<unk>", "<s>", "</s>"]


def build(kind):
    tokenizer = _byte_level(kind) if kind in _BYTE_LEVEL else _sentencepiece(kind)
    if kind in {"llama3", "tekken", *_SENTENCEPIECE}:
        first = [("<s>", tokenizer.token_to_id("<s>"))]
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=first)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, unk_token="<unk>", bos_token="<s>", eos_token="</s>"
    )


def _byte_level(kind):
    # Trained on whole lines, it has merges that only the right pre-tokenizer keeps from applying.
    tokenizer = Tokenizer(models.BPE(ignore_merges=kind in {"llama3", "tekken"}))
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    _train(tokenizer, 340, pre.ByteLevel.alphabet())
    tokenizer.pre_tokenizer = _BYTE_LEVEL[kind]
    if kind.startswith("qwen"):
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def _sentencepiece(kind):
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre.Metaspace()
    _train(learner, 100, [], TEXT.replace("世界", ""))
    model = json.loads(learner.to_str())["model"]
    # Reversed, the ids say nothing of the order of the merges.
    pieces = [piece for piece in reversed(model["vocab"]) if piece not in _SPECIAL]
    tokens = [*_SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    normalizer, pre_tokenizer = _SENTENCEPIECE[kind]
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    return tokenizer


def _train(tokenizer, size, alphabet, text=TEXT):
    trainer = trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=alphabet, special_tokens=_SPECIAL, show_progress=False
    )
    tokenizer.train_from_iterator([text], trainer)
