"""Experiment 1 with other models than BERT: train_mlm.py --arch t5, gpt2 and cbr."""

import random
from dataclasses import replace
from pathlib import Path

from tokenizers import Regex, normalizers, pre_tokenizers

import data
import t5_load
from data import IGNORE, PAD, Example, Row
from nanocogs.cli import Given, UserError, refuse
from nanocogs.parsers import cbr, tags, word_level
from nanocogs.probes import Probe
from nanocogs.settings import Recipe, Settings
from nanocogs.surprisal.causal import CausalMeter
from nanocogs.surprisal.masked import T5Meter
from nanocogs.surprisal.models import open_model
from train_mlm import Query, Task, as_normally_written

CBR_RECIPE = Recipe(epochs=6, lr=2e-3, batch_size=128, warmup=0.04, like_lengths=True, title="converged")
DEFAULT_MODELS = {"t5": t5_load.T5_NAMES["small"], "gpt2": "distilbert/distilgpt2"}


def settings_of(given: Given, titles: list[str]) -> Settings:
    """`titles` are those of --recipe."""
    arch = given["arch"]
    recipe = CBR_RECIPE if arch == "cbr" else Recipe(from_pretrained=True, title="pretrained")
    if set(titles) - {recipe.title}:
        raise UserError(f"--arch {arch} has only the recipe `{recipe.title}`")
    if arch != "cbr":
        model = given.get("model", DEFAULT_MODELS[arch])
        return Settings.of(given, kind="mlm", model=model, stem=f"mlm-{Path(model).name}").with_recipe(recipe)
    refuse(given, "--model", "is of no use to --arch cbr")
    stem = f"mlm-cbr-{given['attention']}" if "attention" in given else "mlm-cbr"
    if "alpha" in given:
        stem += f"-alpha{given['alpha']:g}"
    return Settings.of(given, kind="mlm", stem=stem).with_recipe(recipe)


def alpha(settings: Settings, dataset: data.Dataset) -> float:
    """The weight of the supertag loss."""
    has_lfs = data.has_lfs(dataset.rows("train", bare=True))
    if settings.alpha and not has_lfs:
        raise UserError("--alpha: supertags come from logical forms, and this data has none")
    return float(has_lfs) if settings.alpha is None else settings.alpha


def untrained(meter: CausalMeter | T5Meter, dev: list[Example]) -> Task:
    return Task(meter, [], dev, [token for example in dev for token in example.target if token != IGNORE])


class NormallyWritten(T5Meter):
    """T5 sees the full stop after the word, and would be surprised by the space that COGS puts before it."""

    def queries(self, probe: Probe) -> list[Query]:
        return super().queries(probe._replace(sentence=as_normally_written(probe.sentence)))


def infilling(settings: Settings, rows: list[Row], dev_rows: list[Row]) -> Task:
    """A pretrained T5. Dev loss is of one word of each sentence, which is drawn alike for every run."""
    meter = NormallyWritten(t5_load.load_t5(settings.model), t5_load.load_tokenizer(settings.model))
    meter.tokenizer.encode_special_tokens = True
    rng = random.Random(0)
    dev = []
    for row in dev_rows:
        encoding = meter.tokenizer.encode(as_normally_written(row.sentence), add_special_tokens=False)
        before, word, after = rng.choice(list(meter.gaps(encoding)))
        dev.append(Example([*before, meter.mask, *after, meter.end], word))
    return untrained(meter, dev)


def left_to_right(settings: Settings, rows: list[Row], dev_rows: list[Row]) -> Task:
    """Any pretrained causal model. Dev loss is of every token."""
    meter = open_model(settings.model, "cpu")
    if not isinstance(meter, CausalMeter):
        raise UserError(f"{settings.model} is masked, and --arch gpt2 is for models that read from left to right")
    sentences = [meter.pieces(as_normally_written(row.sentence)) for row in dev_rows]
    return untrained(meter, [example for tokens in sentences for example in meter.windows(tokens)])


def cue_based(settings: Settings, rows: list[Row], dev_rows: list[Row]) -> Task:
    """It learns to predict each word, and the supertag of each: its tag in the frames target."""
    # Its tokenizer is uncased, as BERT-tiny's is, and splits typed text as the data sets are split.
    tokenizer = word_level.word_tokenizer(" ".join(data.words(row.sentence.lower())) for row in rows)
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(data.WORD.pattern), "removed", invert=True)

    supertags: list[list[int]] = [[] for _ in rows]  # numbered from 1
    if settings.alpha:
        frames, tagged = tags.Frames.fit(rows)
        numbers = {tag: i for i, tag in enumerate(frames.tags, 1)}
        supertags = [[numbers.get(tag, 0) for tag in row or []] for row in tagged]
    count = 1 + max((tag for row in supertags for tag in row), default=0)
    config = cbr.Config(tokenizer.get_vocab_size(), settings.recipe.dropout, tags=count, alpha=settings.alpha or 0.0)
    config = replace(config, attention=settings.attention or "learnt")
    meter = CausalMeter(cbr.LanguageModel(config), tokenizer, {"bos_token": PAD})

    def encode(row: Row, its_tags: list[int]) -> Example:
        source = meter.pieces(row.sentence)
        if len(source) > config.n_positions:
            raise UserError(f"{row.sentence[:40]!r}... is longer than the limit of {config.n_positions} words")
        return Example(source, its_tags if len(its_tags) == len(source) else [0] * len(source))

    dev = [encode(row, []) for row in dev_rows]
    return Task(meter, list(map(encode, rows, supertags)), dev, [token for example in dev for token in example.source])


TASKS = {"t5": infilling, "gpt2": left_to_right, "cbr": cue_based}
