"""A Llama with a tokenizer in the style of Gemma's, which has two merges for each token."""

import itertools
import json

from transformers import AutoModelForCausalLM

import llama

LETTERS = "▁etaoinsrhldcumfpgwybvkéß世界"


def write(directory, size, vocabulary=None):
    """With a `vocabulary`, the head is tied to an embedding of that many rows."""
    model = llama.skeleton(size)
    if vocabulary:
        model.config.update({"vocab_size": vocabulary, "tie_word_embeddings": True})
        with model.device:
            model = AutoModelForCausalLM.from_config(model.config, dtype=model.dtype)
    weights = {name: each.contiguous().clone() for name, each in llama.weights(model).items()}
    model.load_state_dict(weights, assign=True)
    model.tie_weights()
    model.save_pretrained(directory)
    _write_tokenizer(directory, model.config.vocab_size)


def _write_tokenizer(directory, size):
    added = ["<unk>", "<s>", "</s>", *(f"<unused{index}>" for index in range(size // 40))]
    # Each letter stands for a syllable, which makes the tokens as long as real ones.
    spellings = (itertools.product(LETTERS, repeat=length) for length in range(1, 6))
    words = [
        [letter + "x" for letter in word]
        for word in itertools.islice(itertools.chain(*spellings), size - len(added) - 256)
    ]
    tokens = [*added, *(f"<0x{byte:02X}>" for byte in range(256)), *map("".join, words)]
    merges = [
        ["".join(word[:cut]), "".join(word[cut:])]
        for word in words
        for cut in sorted({1, len(word) - 1})
        if len(word) > 1
    ]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    described = [{"content": text, **flags, "special": True} for text in added]
    files = {
        "tokenizer.json": {
            "added_tokens": [{"id": index, **each} for index, each in enumerate(described)],
            "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
            "model": {
                "type": "BPE",
                "byte_fallback": True,
                "vocab": {text: index for index, text in enumerate(tokens)},
                "merges": merges,
            },
        },
        "tokenizer_config.json": {
            "added_tokens_decoder": dict(enumerate(described)),
            "bos_token": "<s>",
            "eos_token": "</s>",
            "pad_token": "<unk>",
            "chat_template": "{% for message in messages %}{{ message.content }}</s>{% endfor %}",
        },
    }
    for name, content in files.items():
        (directory / name).write_text(json.dumps(content, indent=2, ensure_ascii=False))
