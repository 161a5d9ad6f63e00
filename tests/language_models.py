"""Tiny language models as `transformers` saves them, and plain computations of surprisal with those."""

import csv
import math

import torch
import transformers
from conftest import args
from tokenizers import ByteLevelBPETokenizer, processors

from nanocogs.surprisal.command import main

TEXT = "The heron near the kilns isn't hungry, is it?"
END = {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"}  # token 0


def tiny(kind, **changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"vocab_size": 280, "max_position_embeddings": 64, "initializer_range": 0.5, "bos_token_id": 0}
    return kind(kind.config_class(**sizes | changes)).eval()


def save(folder, model, frame=None, **special):
    """With a tokenizer of 275 tokens like GPT-2's, and then these special ones."""
    folder.mkdir(exist_ok=True)
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator([TEXT] * 2, 275, special_tokens=["<|endoftext|>"], show_progress=False)
    pieces.save(str(folder / "tokenizer.json"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), **special)
    if frame:
        ids = [(token, tokenizer.convert_tokens_to_ids(token)) for token in frame.split() if token != "$A"]
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(frame, special_tokens=ids)
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return str(folder)


def save_gpt2(folder):
    return save(folder, tiny(transformers.GPT2LMHeadModel), **END)


@torch.no_grad()
def token_bits(model, start, ids):
    log_p = model(torch.tensor([[start, *ids[:-1]]])).logits[0].log_softmax(-1)
    return [-log_p[i, token].item() / math.log(2) for i, token in enumerate(ids)]


def run(capsys, *flags):
    """The rows that the command writes, and its notices."""
    capsys.readouterr()
    main(args(*flags))
    out, err = capsys.readouterr()
    return list(csv.DictReader(out.splitlines(keepends=True), delimiter="\t")), err


def column(rows, name="surprisal_bits"):
    return [float(row[name]) for row in rows]


def values(parts):
    return [bits for _, bits in parts]
