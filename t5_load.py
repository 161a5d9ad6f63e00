"""Load and save T5 and BERT, with their tokenizers, in the layout that `transformers` uses.

    model, tokenizer = load_t5("google-t5/t5-base"), load_tokenizer("google-t5/t5-base")
    save(folder, model, tokenizer)

A model is three files: config.json has its sizes, model.safetensors its weights by name, and tokenizer.json its tokens.
Read `load_t5` and `fill` first. The tables of names can be skipped.
"""

import dataclasses
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tokenizers import BertWordPieceTokenizer, Tokenizer, models, pre_tokenizers, processors
from torch import Tensor

from cli import UserError, atomic, read_json, write_json, write_text
from hub import fetch
from model import EOS, PAD, T5, Bert, BertConfig, Model, T5Config, Tagger
from run_folder import shaped

T5_NAMES = {size: f"google-t5/t5-{size}" for size in ("small", "base", "large")}
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
TINY = T5Config(d_model=300, d_kv=75, d_ff=512, num_layers=2, num_decoder_layers=2, num_heads=4)
SENTINELS = [f"<extra_id_{i}>" for i in range(100)]  # T5's spare tokens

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
# Copies of tied weights, and parts that no forward pass reads. Any other stray tensor is an error.
UNUSED = re.compile(
    r"embed_tokens|lm_head|EncDecAttention\.relative_attention_bias"
    r"|pooler|seq_relationship|position_ids|predictions\.decoder"
)
BERT_TIES = {  # a copy that a file may hold, and what it must equal
    "cls.predictions.decoder.weight": "bert.embeddings.word_embeddings.weight",
    "cls.predictions.decoder.bias": "cls.predictions.bias",
}
# What a config.json means by leaving a field out, where our config has another default.
BERT_BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
# The values that we compute as `transformers` does. A config.json with any other is refused.
KNOWN = {
    "feed_forward_proj": ("relu", "gated-gelu"),
    "hidden_act": ("gelu",),
    "position_embedding_type": ("absolute",),
    "is_decoder": (False,),
    "add_cross_attention": (False,),
}
M = TypeVar("M", bound=torch.nn.Module)

# ---------------------------------------------------------------- loading a model


def load_t5(source: str, weights: str = "model.safetensors", **changes: Any) -> T5 | Tagger:
    """`source` is a hub name or a folder. `changes` override config.json; num_tags makes a Tagger of the encoder."""
    fields = read_config(source, "t5")
    tensors = read_weights(source, weights)
    head = tensors.get("lm_head.weight")  # whether it is tied is told by the weights, as config.json may be wrong
    fields["tie_word_embeddings"] = head is None or torch.equal(head, tensors.get("shared.weight", head))
    config = T5Config(**fields | changes)
    if changes.get("num_tags"):
        tensors = {key: tensor for key, tensor in tensors.items() if not key.startswith("decoder.")}
        tensors |= torch.nn.Linear(config.d_model, config.num_tags).state_dict(prefix="classifier.")
    with torch.device("meta"):  # shapes alone: no time or memory goes into random weights
        model = Tagger(config) if config.num_tags else T5(config)
    return fill(model, tensors, source)


def load_bert(source: str) -> Bert:
    with torch.device("meta"):
        model = Bert(BertConfig(**read_config(source, "bert")))
    tensors = {}
    for key, tensor in read_weights(source).items():  # old files call a norm's parameters gamma and beta
        tensors[key.replace(".gamma", ".weight").replace(".beta", ".bias")] = tensor
    for copy, original in BERT_TIES.items():
        if copy in tensors:
            tensors.setdefault(original, tensors[copy])
            if not torch.equal(tensors[copy], tensors[original]):
                raise UserError(f"{source}: its head is not tied to its embedding, and only a tied one can be loaded")
    return fill(model, tensors, source)


def load_own(folder: Path, weights: str, config: Callable[..., Any], build: Callable[[Any], Any]) -> Any:
    """A model that `save` wrote and that the hub has no layout for."""
    try:
        with torch.device("meta"):
            model = build(config(**read_json(folder / "config.json")))
    except (TypeError, RuntimeError) as error:
        raise UserError(f"{folder / 'config.json'} is damaged") from error
    return fill(model, read_weights(str(folder), weights), str(folder))


def fill(model: M, tensors: dict[str, Tensor], source: str) -> M:
    """Give a model built on the meta device its weights. Each parameter needs a tensor, and each tensor a place."""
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
    model.eval()
    return model


def hub_name(name: str, config: object) -> str:
    """What the hub's files call this parameter of ours."""
    if not isinstance(config, T5Config | BertConfig):  # the hub has no such model
        return name
    renames = BERT_RENAMES if isinstance(config, BertConfig) else T5_RENAMES
    for pattern, replacement in renames:
        name = re.sub(pattern, replacement, name)
    gated = isinstance(config, T5Config) and config.feed_forward_proj == "gated-gelu"
    return name.replace(".wi.", ".wi_1.") if gated else name


def read_weights(source: str, name: str = "model.safetensors") -> dict[str, Tensor]:
    """From one file, or from the shards that its index lists."""
    path = fetch(source, name, f"{name}.index.json")
    if path.name == name:
        return read_tensors(path)
    index = shaped(read_json(path), {"weight_map": dict}, path)
    tensors: dict[str, Tensor] = {}
    for shard in sorted({str(shard) for shard in index["weight_map"].values()}):
        tensors |= read_tensors(fetch(source, shard))
    return tensors


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise UserError(f"{path} is corrupt: {error}") from error


def read_config(source: str, model_type: str) -> dict[str, Any]:
    """The fields of config.json that our config has, checked. `model_type` is "t5" or "bert"."""
    raw = read_json(fetch(source, "config.json"))
    if type_of(raw) != model_type:
        raise UserError(f"{source} is not a {model_type.upper()} model: its type is {type_of(raw)!r}")
    _refuse_variants(raw, source)
    if model_type == "t5":
        raw["num_decoder_layers"] = raw.get("num_decoder_layers") or raw.get("num_layers")
        raw.setdefault("scale_decoder_outputs", raw.get("tie_word_embeddings", True))
    else:
        raw = BERT_BASE | raw
    defaults = dataclasses.asdict(T5Config() if model_type == "t5" else BertConfig())
    fields = {key: raw[key] for key in defaults if raw.get(key) is not None}
    for key, value in fields.items():
        negative = isinstance(value, int | float) and value < 0
        if negative or not isinstance(value, type(defaults[key]) | int):
            raise UserError(f"{source}: config.json has {key} = {value!r}")
    if model_type == "bert" and fields["hidden_size"] % max(1, fields["num_attention_heads"]):
        raise UserError(f"{source}: hidden_size is no multiple of num_attention_heads, {fields['num_attention_heads']}")
    return fields


def type_of(raw: dict[str, Any]) -> str | None:
    """The kind of model that a config.json describes. Some old ones do not say, but their fields show it."""
    by_field = {"d_model": "t5", "hidden_size": "bert", "n_embd": "gpt2"}
    return raw.get("model_type") or next((name for field, name in by_field.items() if field in raw), None)


def _refuse_variants(raw: dict[str, Any], source: str) -> None:
    """Stop at a config.json whose weights would fit our model, but mean another computation."""
    allowed: dict[str, tuple[object, ...]] = dict(KNOWN)
    if type_of(raw) == "t5":
        gated = raw.get("feed_forward_proj") == "gated-gelu"
        allowed["dense_act_fn"] = ("gelu_new", "gelu_pytorch_tanh") if gated else ("relu",)
        allowed["is_gated_act"] = (gated,)
    else:
        allowed["tie_word_embeddings"] = (True,)
    for key, values in allowed.items():
        if raw.get(key) not in (*values, None):
            raise UserError(f"{source}: {key} is {raw[key]!r}; only {' and '.join(map(str, values))} can be loaded")


# ---------------------------------------------------------------- saving one


def save(folder: Path, model: Model, tokenizer: Tokenizer) -> None:
    """Write a folder that our loaders open, and for BERT and T5, `transformers` too."""
    save_config(folder, model, tokenizer)
    save_weights(folder / "model.safetensors", model)


def save_config(folder: Path, model: Model, tokenizer: Tokenizer) -> None:
    """Everything that opening the model needs, but for its weights."""
    config = dataclasses.asdict(model.config)
    special = {"pad": "<pad>", "eos": "</s>", "unk": "<unk>"}
    if isinstance(model, Bert):
        config |= {"model_type": "bert", "pad_token_id": PAD}
        special = {name: f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    if isinstance(model, T5 | Tagger):
        config |= {"model_type": "t5", "pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": PAD}
    if isinstance(model, T5):
        config["architectures"] = ["T5ForConditionalGeneration"]
    write_json(folder / "config.json", config)
    write_text(folder / "tokenizer.json", tokenizer.to_str())
    # Without this, AutoTokenizer would go by the model's type, and build another tokenizer than ours.
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
    tokens = {f"{name}_token": token for name, token in special.items()}
    write_json(folder / "tokenizer_config.json", settings | tokens)


def save_weights(path: Path, model: Model) -> None:
    write_tensors(path, {hub_name(name, model.config): tensor for name, tensor in model.state_dict().items()})


def write_tensors(path: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    with atomic(path) as scratch:
        try:
            save_file(tensors, scratch, {"format": "pt", **metadata})
            scratch.chmod(path.parent.stat().st_mode & 0o666)  # safetensors would let only the owner read it
        except SafetensorError as error:  # how a full disk arrives
            raise OSError(str(error)) from error


# ---------------------------------------------------------------- tokenizers


def load_tokenizer(source: str) -> Tokenizer:
    """From tokenizer.json, or from an older BERT's list of word pieces. It never truncates or pads."""
    path = fetch(source, "tokenizer.json", "vocab.txt")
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
        said = read_json(fetch(source, "tokenizer_config.json")).get("do_lower_case")
        if said is not None:
            return bool(said)
    return not re.search(rb"^[A-Z][a-z]", vocabulary.read_bytes(), re.M)


def word_tokenizer(texts: Iterable[str]) -> Tokenizer:
    """One token a word, with T5's special tokens, for a model that has no pretrained vocabulary."""
    special = ["<pad>", "</s>", "<unk>", *SENTINELS]
    words = sorted({word for text in texts for word in text.split()} - set(special))
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(special + words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", EOS)])
    return tokenizer


def with_characters(tokenizer: Tokenizer, texts: Iterable[str]) -> Tokenizer:
    """T5's tokenizer with a new token for each character of `texts` that it lacks, such as { and <.

    If it can already write all of them, it is returned itself. New tokens come last: see `embed_new_tokens`.
    """
    words = {word for text in texts for word in text.split()}
    lost = [word for word in words if tokenizer.decode(tokenizer.encode(word).ids) != word]
    if not lost or not isinstance(tokenizer.model, models.Unigram):
        return tokenizer
    layout = json.loads(tokenizer.to_str())
    if tokenizer.normalizer and any(tokenizer.normalizer.normalize_str(word) != word for word in lost):
        layout["normalizer"] = None  # it would write ² as 2
    vocabulary = layout["model"]["vocab"]  # pairs of a token and its log probability
    rarest = min(score for _, score in vocabulary)
    added_before = [tokenizer.id_to_token(i) for i in range(len(vocabulary), tokenizer.get_vocab_size())]
    lacking = sorted(set("".join(lost)) - tokenizer.get_vocab().keys())
    vocabulary += [[token, rarest] for token in added_before + lacking]
    return Tokenizer.from_str(json.dumps(layout))


def embed_new_tokens(model: T5 | Tagger, old_size: int, new_size: int) -> None:
    """Give tokens old_size..new_size random embeddings, spread like the others. The tables grow if they must.

    T5's 28 spare rows will not do as they are: pretraining left them all alike, so { could not be told from }.
    """
    if new_size == old_size:
        return
    for table in model.children():
        if isinstance(table, torch.nn.Embedding):  # the embedding, and a head that is not tied to it
            weight = table.weight.detach()
            std, mean = torch.std_mean(weight[:old_size], dim=0)
            new = mean + std * torch.randn(new_size - old_size, len(mean)).to(weight)
            table.weight = torch.nn.Parameter(torch.cat([weight[:old_size], new, weight[new_size:]]))
            table.num_embeddings = len(table.weight)
    model.config = dataclasses.replace(model.config, vocab_size=model.embedding.num_embeddings)
