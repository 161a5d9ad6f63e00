"""What the networks without a pretrained vocabulary share: a token for each word, and a way to load them."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import t5_load
from data import EOS, Row, Target
from model import Model
from nanocogs.cli import UserError
from nanocogs.files import read_json

SENTINELS = [f"<extra_id_{i}>" for i in range(100)]  # T5's spare tokens


def word_tokenizer(texts: Iterable[str]) -> Tokenizer:
    """One token a word, with T5's special tokens."""
    special = ["<pad>", "</s>", "<unk>", *SENTINELS]
    words = sorted({word for text in texts for word in text.split()} - set(special))
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(special + words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", EOS)])
    return tokenizer


def tokenizer_for(target: Target, rows: list[Row], inputs: set[str], outputs: set[str]) -> Tokenizer:
    """It has the LFs' words under every target, so that the targets' models are of one size."""
    lfs = [row.lf for row in rows] if target.notation.lfs else []
    return word_tokenizer([*inputs, *outputs, *lfs])


def load(folder: str, weights: str, config: Callable[..., Any], network: Callable[[Any], Model]) -> Model:
    """A network that t5_load.save wrote, and that the hub has no layout for."""
    path = Path(folder, "config.json")
    try:
        with torch.device("meta"):
            model = network(config(**read_json(path)))
    except (TypeError, RuntimeError) as error:
        raise UserError(f"{path} is damaged") from error
    return t5_load.fill(model, t5_load.read_weights(folder, weights), folder)
