"""Load and save T5 and BERT, with their tokenizers, in the layout that `transformers` uses.

    model = load_t5("google-t5/t5-base")
    tokenizer = load_tokenizer("google-t5/t5-base")

A model is three files: config.json has its sizes, model.safetensors its weights by name, and tokenizer.json its tokens.
Read `load_t5` and `fill` first. The tables of names can be skipped.
"""

import dataclasses
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load, load_file, save_file
from tokenizers import BertWordPieceTokenizer, Tokenizer, models
from torch import Tensor

from data import EOS, MAX_TARGET, PAD, Codec, Row, Target
from model import T5, Bert, BertConfig, Model, T5Config
from nanocogs import hub
from nanocogs.cli import UserError
from nanocogs.files import Record, atomic, read_json, write_json, write_text
from nanocogs.settings import Recipe

T5_NAMES = {size: f"google-t5/t5-{size}" for size in ("small", "base", "large")}
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
WEIGHTS = "model.safetensors"

# Our parameter names to the hub's; every rule that fits is applied, in order.
T5_RENAMES = [
    (r"^embedding", "shared"),
    (r"^head", "lm_head"),
    (r"\.position", ".block.0.layer.0.SelfAttention.relative_attention_bias"),
    (r"\.norm", ".final_layer_norm"),
    (r"\.attention_norm", ".layer.0.layer_norm"),
    (r"\.attention\.", ".layer.0.SelfAttention."),
    (r"\.cross_norm", ".layer.1.layer_norm"),
    (r"\.cross\.", ".layer.1.EncDecAttention."),
    (r"^(encoder.*)\.feed_forward", r"\1.layer.1.feed_forward"),
    (r"^(decoder.*)\.feed_forward", r"\1.layer.2.feed_forward"),
    (r"feed_forward_norm", "layer_norm"),
    (r"feed_forward\.gate", "DenseReluDense.wi_0"),
    (r"feed_forward\.up", "DenseReluDense.wi"),  # wi_1 where there is a gate
    (r"feed_forward\.down", "DenseReluDense.wo"),
    (r"\.blocks", ".block"),
]
BERT_RENAMES = [
    (r"^embedding\.", "bert.embeddings.word_embeddings."),
    (r"^position", "bert.embeddings.position_embeddings"),
    (r"^segment", "bert.embeddings.token_type_embeddings"),
    (r"^embedding_norm", "bert.embeddings.LayerNorm"),
    (r"^blocks", "bert.encoder.layer"),
    (r"attention\.q\.", "attention.self.query."),
    (r"attention\.k\.", "attention.self.key."),
    (r"attention\.v\.", "attention.self.value."),
    (r"attention\.o\.", "attention.output.dense."),
    (r"attention_norm", "attention.output.LayerNorm"),
    (r"\.up", ".intermediate.dense"),
    (r"\.down", ".output.dense"),
    (r"feed_forward_norm", "output.LayerNorm"),
    (r"^transform\.", "cls.predictions.transform.dense."),
    (r"^transform_norm", "cls.predictions.transform.LayerNorm"),
    (r"^head_bias", "cls.predictions.bias"),
]
# A file may hold a tied weight under any of its names, or under several. We use the first.
T5_EMBEDDING = "shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
BERT_EMBEDDING = "bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"
BERT_HEAD_BIAS = "cls.predictions.bias", "cls.predictions.decoder.bias"
# Parts that no forward pass reads. Any other stray tensor is an error.
UNUSED = re.compile(r"EncDecAttention\.relative_attention_bias|pooler|seq_relationship|position_ids")
# What a config.json means by leaving a field out, where our config has another default.
BERT_BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
MT5 = {"vocab_size": 250112, "d_ff": 1024, "num_layers": 8, "num_heads": 6, "feed_forward_proj": "gated-gelu"}

# ---------------------------------------------------------------- loading a model


def load_t5(source: str, weights: str = WEIGHTS, **changes: Any) -> T5:
    """`source` is a hub name or a folder. `changes` override config.json."""
    config = t5_config(source, **changes)
    if config.num_tags:
        raise UserError(f"{source} is a tagger, which has no decoder")
    tensors = read_t5_weights(source, weights)
    with torch.device("meta"):  # shapes alone: no time or memory goes into random weights
        model = T5(dataclasses.replace(config, tie_word_embeddings="lm_head.weight" not in tensors))
    return fill(model, tensors, source)


def load_bert(source: str, **changes: Any) -> Bert:
    with torch.device("meta"):
        model = Bert(bert_config(source, **changes))
    tensors = {}
    for key, tensor in read_weights(source).items():  # old files call a norm's parameters gamma and beta
        tensors[key.replace(".gamma", ".weight").replace(".beta", ".bias")] = tensor
    keep_one(tensors, BERT_EMBEDDING, source)
    keep_one(tensors, BERT_HEAD_BIAS, source)
    return fill(model, tensors, source)


def fill(model: Model, tensors: dict[str, Tensor], source: str) -> Model:
    """Give a model its weights. Each parameter needs a tensor, and each tensor a place."""
    state = {}
    for name, slot in model.state_dict().items():
        key = hub_name(name, model.config)
        tensor = tensors.pop(key, None)
        if tensor is None or tensor.shape != slot.shape:
            raise UserError(f"{source}: the weights do not fit config.json: no {key} of shape {tuple(slot.shape)}")
        state[name] = tensor.to(torch.float32, copy=True)  # the file is memory-mapped: own the weights
    for key in tensors:
        if not UNUSED.search(key):
            raise UserError(f"{source}: the weights do not fit config.json: {key} has no place in the model")
    model.load_state_dict(state, assign=True)
    return model.eval()


def hub_name(name: str, config: object) -> str:
    """What the hub's files call this parameter of ours."""
    renames = {BertConfig: BERT_RENAMES, T5Config: T5_RENAMES}.get(type(config), [])
    for pattern, replacement in renames:
        name = re.sub(pattern, replacement, name)
    gated = isinstance(config, T5Config) and config.feed_forward_proj == "gated-gelu"
    return name.replace(".wi.", ".wi_1.") if gated else name


def keep_one(tensors: dict[str, Tensor], names: tuple[str, ...], source: str) -> None:
    """Leave a tied weight under the first of its names alone."""
    copies = {name: tensors.pop(name) for name in names if name in tensors}
    for name, tensor in copies.items():
        first = next(iter(copies))
        if not torch.equal(tensor, copies[first]):
            raise UserError(f"{source}: {name} differs from {first}, and only tied ones can be loaded")
        tensors[names[0]] = tensor


def read_t5_weights(source: str, name: str = WEIGHTS) -> dict[str, Tensor]:
    """With a head only if that differs from the embedding. The weights tell, as config.json may be wrong."""
    tensors = read_weights(source, name)
    keep_one(tensors, T5_EMBEDDING, source)
    if "lm_head.weight" in tensors:
        tensors.setdefault("shared.weight", tensors["lm_head.weight"])
        if torch.equal(tensors["lm_head.weight"], tensors["shared.weight"]):
            del tensors["lm_head.weight"]
    return tensors


def read_weights(source: str, name: str = WEIGHTS) -> dict[str, Tensor]:
    """From one file, or from the shards that its index lists."""
    path = hub.fetch(source, name, f"{name}.index.json")
    if path.name == name:
        return read_tensors(path)
    tensors: dict[str, Tensor] = {}
    for shard in set(map(str, read_json(path, {"weight_map": dict})["weight_map"].values())):
        tensors |= read_tensors(hub.fetch(source, shard))
    return tensors


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        if path.name.startswith("unfinished-"):  # training will truncate this file, so it must not be memory-mapped
            return load(path.read_bytes())
        return load_file(path)
    except SafetensorError as error:
        raise UserError(f"{path} is corrupt: {error}") from error


def t5_config(source: str, **changes: Any) -> T5Config:
    raw = read_json(hub.fetch(source, "config.json"))
    if raw.get("model_type") == "mt5":  # T5 v1.1 under another name, whose head never scales its input
        raw = MT5 | raw | {"model_type": "t5", "scale_decoder_outputs": False}
    raw["num_decoder_layers"] = raw.get("num_decoder_layers") or raw.get("num_layers")
    raw.setdefault("scale_decoder_outputs", raw.get("tie_word_embeddings", True))
    gated = raw.get("feed_forward_proj") == "gated-gelu"
    supported = {
        "feed_forward_proj": ["relu", "gated-gelu"],
        "dense_act_fn": ["gelu_new", "gelu_pytorch_tanh"] if gated else ["relu"],
        "is_gated_act": [gated],
        "decoder_start_token_id": [PAD],
    }
    return T5Config(**checked(raw, "t5", T5Config(), supported, source) | changes)


def bert_config(source: str, **changes: Any) -> BertConfig:
    raw = read_json(hub.fetch(source, "config.json"))
    supported = {
        "hidden_act": ["gelu"],
        "position_embedding_type": ["absolute"],
        "add_cross_attention": [False],
        "tie_word_embeddings": [True],
    }
    fields = checked(raw, "bert", BertConfig(), supported, source)
    config = BertConfig(**BERT_BASE | fields | changes)
    if config.hidden_size % max(1, config.num_attention_heads):
        raise UserError(f"{source}: hidden_size is no multiple of num_attention_heads, {config.num_attention_heads}")
    return config


def checked(raw: Record, model_type: str, defaults: Any, supported: Record, source: str) -> Record:
    """The fields of a config.json that our config has. Weights that would fit, but mean something else, are refused."""
    if type_of(raw) != model_type:
        raise UserError(f"{source} is not a {model_type.upper()} model: its type is {type_of(raw)!r}")
    for key, values in (supported | {"is_decoder": [False]}).items():
        if raw.get(key) not in (*values, None):
            raise UserError(f"{source}: {key} is {raw[key]!r}; only {' and '.join(map(str, values))} can be loaded")
    fields = {key: raw[key] for key in dataclasses.asdict(defaults) if raw.get(key) is not None}
    for key, value in fields.items():
        negative = isinstance(value, int | float) and value < 0
        if negative or not isinstance(value, type(getattr(defaults, key)) | int):
            raise UserError(f"{source}: config.json has {key} = {value!r}")
    return fields


def type_of(raw: Record) -> str | None:
    """The kind of model that a config.json describes. Some old ones do not say, but their fields show it."""
    by_field = {"d_model": "t5", "hidden_size": "bert", "n_embd": "gpt2"}
    return raw.get("model_type") or next((name for field, name in by_field.items() if field in raw), None)


# ---------------------------------------------------------------- saving one


def save(folder: Path, model: Model, tokenizer: Tokenizer) -> None:
    """Write a folder that our loaders open, and for BERT and T5, `transformers` too."""
    save_config(folder, model, tokenizer)
    save_weights(folder / WEIGHTS, model)


def save_config(folder: Path, model: Model, tokenizer: Tokenizer) -> None:
    """Everything that opening the model needs, but for its weights."""
    config = dataclasses.asdict(model.config)
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    ids = {"pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": PAD}
    if isinstance(model, Bert):
        config |= {"model_type": "bert", "pad_token_id": PAD}
        special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    if isinstance(model.config, T5Config):
        config |= {"model_type": "t5", **ids}
    if isinstance(model, T5):
        config["architectures"] = ["T5ForConditionalGeneration"]
        write_json(folder / "generation_config.json", ids | {"max_length": MAX_TARGET + 1})  # or else it stops at 20
    write_json(folder / "config.json", config)
    write_text(folder / "tokenizer.json", tokenizer.to_str())
    # Without this, AutoTokenizer would go by the model's type, and build another tokenizer than ours.
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
    write_json(folder / "tokenizer_config.json", settings | special)


def save_weights(path: Path, model: Model) -> None:
    write_tensors(path, {hub_name(name, model.config): tensor for name, tensor in model.state_dict().items()})


def write_tensors(path: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    with atomic(path) as scratch:
        try:
            save_file({name: tensor.cpu() for name, tensor in tensors.items()}, scratch, {"format": "pt", **metadata})
            scratch.chmod(path.parent.stat().st_mode & 0o666)  # safetensors would let only the owner read it
        except SafetensorError as error:  # how a full disk arrives
            raise OSError(str(error)) from error


# ---------------------------------------------------------------- tokenizers


def load_tokenizer(source: str) -> Tokenizer:
    """From tokenizer.json, or from an older BERT's list of word pieces. It never truncates or pads."""
    path = hub.fetch(source, "tokenizer.json", "vocab.txt")
    try:
        if path.name == "vocab.txt":
            word_pieces = BertWordPieceTokenizer(str(path), lowercase=is_uncased(source, path))
            tokenizer = Tokenizer.from_str(word_pieces.to_str())
        else:
            tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise UserError(f"{path} is not a valid tokenizer: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def is_uncased(source: str, vocabulary: Path) -> bool:
    """As tokenizer_config.json says, or else as the vocabulary shows."""
    with suppress(UserError):  # there may be no such file
        said = read_json(hub.fetch(source, "tokenizer_config.json")).get("do_lower_case")
        if said is not None:
            return bool(said)
    return not re.search(rb"^[A-Z][a-z]", vocabulary.read_bytes(), re.M)


def with_characters(tokenizer: Tokenizer, inputs: set[str], outputs: set[str]) -> Tokenizer:
    """T5's tokenizer, changed as far as it must be to read these words and to write those. New tokens come last.

    It needs no change for COGS or ReCOGS.
    """
    codec = Codec(tokenizer)
    unread = [word for word in inputs if not codec.can_read(word)]
    unwritten = [word for word in outputs if not codec.can_write(word)]
    if not (unread or unwritten) or not isinstance(tokenizer.model, models.Unigram):
        return tokenizer
    layout = json.loads(tokenizer.to_str())
    normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
    if any(normalize(word) != word for word in unwritten):  # it would write ² as 2
        layout["normalizer"] = None
        return with_characters(Tokenizer.from_str(json.dumps(layout)), inputs, outputs)

    # An added token loses the spaces around it. As an ordinary piece, and the likeliest, it keeps them.
    pieces = layout["model"]["vocab"]  # pairs of a token and its log probability
    rarest = min(score for _, score in pieces)
    pieces += [[tokenizer.id_to_token(i), 0.0] for i in range(len(pieces), tokenizer.get_vocab_size())]
    text = " ".join(unwritten)
    layout["added_tokens"] = [added for added in layout["added_tokens"] if added["content"] not in text]

    # Each character that T5 lacks, such as { or 문, becomes a piece.
    lacking = set(text + "".join(map(normalize, unread))) - tokenizer.get_vocab().keys() - {" "}
    pieces += [[character, rarest] for character in sorted(lacking)]
    return Tokenizer.from_str(json.dumps(layout))


def embed_new_tokens(model: Model, old_size: int, new_size: int) -> None:
    """Give tokens old_size..new_size random embeddings, spread like the others. The tables grow if they must.

    T5's 28 spare rows will not do as they are: pretraining left them all alike, so { could not be told from }.
    """
    if new_size == old_size:
        return
    for table in model.children():
        if isinstance(table, torch.nn.Embedding):  # the embedding, and a head that is not tied to it
            weight = table.weight.detach()
            std, mean = torch.std_mean(weight[:old_size], dim=0)
            new = mean + std * torch.randn(new_size - old_size, len(mean))
            table.weight = torch.nn.Parameter(torch.cat([weight[:old_size], new, weight[new_size:]]))
            table.num_embeddings = len(table.weight)
    model.config = dataclasses.replace(model.config, vocab_size=model.embedding.num_embeddings)


# ---------------------------------------------------------------- the paper's architecture: a pretrained T5


class Architecture(NamedTuple):
    """How to get a kind of network. The paper's is PRETRAINED_T5, below."""

    tokenizer: Callable[[Target, list[Row], set[str], set[str]], Tokenizer]  # as `tokenizer_for`
    build: Callable[[Target, Tokenizer], Model]  # a network to train
    load: Callable[[str, str], Model]  # a trained one, from a folder and the name of its weights
    recipe: Recipe | None = None  # its own, if the target's does not suit it


def tokenizer_for(target: Target, rows: list[Row], inputs: set[str], outputs: set[str]) -> Tokenizer:
    """The tokenizer of --model, made able to read the words of `inputs` and to write those of `outputs`."""
    source = target.settings.model
    config = t5_config(source)
    tokenizer = load_tokenizer(source)
    special = tokenizer.token_to_id("<pad>"), tokenizer.token_to_id("</s>")
    if special != (PAD, EOS) or tokenizer.get_vocab_size() > config.vocab_size:
        raise UserError(f"the tokenizer of {source} does not fit a T5 of its config.json")
    return with_characters(tokenizer, inputs, outputs)


def build_t5(target: Target, tokenizer: Tokenizer) -> T5:
    source = target.settings.model
    model = load_t5(source, dropout_rate=target.settings.recipe.dropout)
    embed_new_tokens(model, load_tokenizer(source).get_vocab_size(), tokenizer.get_vocab_size())
    return model


PRETRAINED_T5 = Architecture(tokenizer_for, build_t5, load_t5)
