"""Open any language model as a meter, and score a user's texts and probes with it, in bits."""

import importlib.util
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

import t5_load
from data import PAD
from model import Model
from nanocogs import fast, hub, runs
from nanocogs.cli import UserError, notice
from nanocogs.files import read_json
from nanocogs.parsers import cbr, word_level
from nanocogs.probes import MASK, Probe
from nanocogs.surprisal import gpt2, text
from nanocogs.surprisal.causal import CausalMeter
from nanocogs.surprisal.masked import MaskedMeter, T5Meter

AnyMeter = CausalMeter | MaskedMeter
BERT_TOKENS = {f"{name}_token": f"[{name.upper()}]" for name in ("cls", "sep", "mask", "unk")}
CBR_TOKENS = {"bos_token": "<pad>", "unk_token": "<unk>"}


def open_model(source: str, device: Any, window: int | None = None, correct_boundaries: bool = False) -> AnyMeter:
    """`source` is a run of train_mlm.py, a model's folder or its name on the hub."""
    folder = Path(source)
    if (folder / "run.json").exists() or (folder.is_dir() and not (folder / "config.json").exists()):
        run = runs.open_finished(folder, "mlm")
        if run.settings.arch in ("t5", "gpt2"):  # it was only measured, so the run holds no copy
            return open_model(run.settings.model, device, window, correct_boundaries)
    meter = _load(source)
    fast.accelerate(meter.model).to(device)
    meter.tokenizer.encode_special_tokens = True  # a user's text that looks like one is only text
    if window is not None:
        if not isinstance(window, int) or not 4 <= window <= meter.window:
            raise UserError(f"the window must have between 4 tokens and the model's {meter.window}")
        meter.window = window
    if correct_boundaries:
        if not isinstance(meter, CausalMeter) or not meter.space:
            raise UserError("boundaries need correcting only under a causal model whose tokens begin with their space")
        meter.corrects = True
    return meter


def meter_of(model: Model, tokenizer: Tokenizer, masked: bool, special: dict[str, Any]) -> AnyMeter:
    """`special` has the special tokens by their names, such as bos_token."""
    ids = {name: tokenizer.token_to_id(token) for name, token in special.items() if isinstance(token, str)}
    known = {name: number for name, number in ids.items() if number is not None}
    return MaskedMeter(model, tokenizer, known) if masked else CausalMeter(model, tokenizer, known)


def _load(source: str) -> AnyMeter:
    """T5, BERT, GPT-2 and the cue-based model go through our own code, and any other through `transformers`."""
    kind = t5_load.type_of(read_json(hub.fetch(source, "config.json")))
    if kind in ("t5", "mt5"):
        return T5Meter(t5_load.load_t5(source), t5_load.load_tokenizer(source))
    if kind == "cbr":
        network = word_level.load(source, t5_load.WEIGHTS, cbr.Config, cbr.LanguageModel)
        return meter_of(network, t5_load.load_tokenizer(source), False, CBR_TOKENS)
    fault = f"{source} is a model of type {kind!r}"
    try:
        if kind == "gpt2":
            return meter_of(gpt2.load(source), t5_load.load_tokenizer(source), False, gpt2.special_tokens(source))
        if kind == "bert":
            tokenizer = t5_load.load_tokenizer(source)
            if tokenizer.token_to_id("[PAD]") != PAD:
                raise UserError(f"{source}: [PAD] is not token {PAD}")
            return meter_of(t5_load.load_bert(source), tokenizer, True, BERT_TOKENS)
    except UserError as error:
        fault = str(error)
    if not importlib.util.find_spec("transformers"):
        raise UserError(f'{fault}; beyond a plain BERT, GPT-2 or T5, surprisal needs: pip install "transformers>=5,<6"')
    if kind in ("bert", "gpt2"):
        notice(f"{fault}; so it is left to transformers")
    from nanocogs.surprisal import pretrained

    adapter, tokenizer, special = pretrained.load(source)
    return meter_of(adapter, tokenizer, adapter.masked, special)


def check_text(meter: AnyMeter, sentence: str) -> None:
    """Refuse what `score` cannot take."""
    if not sentence.strip() or MASK in sentence.upper():
        raise UserError(f"{MASK} is for probes" if sentence.strip() else "the sentence is empty")
    if len(sentence) > text.MAX_CHARACTERS:
        raise UserError(f"the text is longer than the limit of {text.MAX_CHARACTERS:,} characters")
    encoding = meter.tokenizer.encode(" ".join(sentence.split()), add_special_tokens=False)
    if max(encoding.ids, default=0) >= meter.model.config.vocab_size:
        raise UserError("the text has a token that the model lacks: the tokenizer does not fit it")
    if isinstance(meter, MaskedMeter):
        if reserved := {PAD if isinstance(meter, T5Meter) else meter.start, meter.end, meter.mask} & set(encoding.ids):
            raise UserError(f"the model would read {meter.tokenizer.id_to_token(min(reserved))} as a special token")
        if max(Counter(encoding.word_ids).values(), default=0) > meter.window - 2:
            raise UserError(f"a word takes more than the model's {meter.window} positions")


def score(meter: AnyMeter, texts: Sequence[Sequence[str]], also_corrected: bool = False) -> list[list[list[float]]]:
    """For each part of each text: [its surprisal], and if asked for, the same with boundaries corrected.

    A token that spans two parts, as ." does, counts for the first. A part that the model reads as unknown gets NaN.
    """
    corrects = isinstance(meter, CausalMeter) and meter.corrects
    distinct = list(dict.fromkeys(map(tuple, texts)))
    encodings = meter.tokenizer.encode_batch(["".join(parts) for parts in distinct], add_special_tokens=False)
    all_bits = meter.token_bits(encodings, corrects or also_corrected)
    found: dict[tuple[str, ...], list[list[float]]] = {}
    for parts, encoding, bits in zip(distinct, encodings, all_bits, strict=True):
        columns = [bits[-1] if corrects else bits[0]]
        if also_corrected:
            columns.append(bits[-1])
        ids = encoding.ids
        found[parts] = []
        for places in text.by_part(parts, encoding.offsets, range(len(ids))):
            unknown = any(ids[i] == meter.unknown for i in places)
            found[parts].append([math.nan if unknown else math.fsum(column[i] for i in places) for column in columns])
    return [found[tuple(parts)] for parts in texts]


def checked_probe(meter: AnyMeter, sentence: str, target: str, shift: int = 0) -> Probe:
    """A user's, for `meter.word`."""
    probe = Probe(text.one_mask(sentence), target, "", 0, shift)
    if not target.strip():
        raise UserError("no target")
    check_text(meter, probe.whole)
    before, word, after = text.around_mask(probe.sentence, target)
    for edge in before[-1:] + word[:1], word[-1:] + after[:1]:
        if len(edge) == 2 and " " not in edge and len(text.spaced_words(edge)) == 1:
            raise UserError(f"{MASK} must stand for whole words: put all of the word in the target")
    if meter.pieces(before + word)[: len(meter.pieces(before))] != meter.pieces(before):
        raise UserError("the tokenizer joins the target to what comes before it: put both in the target")
    if not meter.target(probe) or meter.unknown in meter.target(probe):
        raise UserError(f"the tokenizer cannot spell the target {target!r}")
    if isinstance(meter, MaskedMeter):
        meter.queries(probe)  # refuses one that is too long
    return probe
