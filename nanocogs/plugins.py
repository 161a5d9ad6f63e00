"""The one door to everything beyond the paper: its flags, what they refuse, and the files that they call on.

Each addition is imported here, and only when a flag, a run's record or the data asks for it. Most of them import the
scripts in turn. A new architecture or target is a file in nanocogs/parsers/: see `architecture` and `target`.
"""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nanocogs.cli import Flags, Given, UserError, number, refuse
from nanocogs.files import Format
from nanocogs.settings import Decoding, Metric, Options, Recipe, Settings

if TYPE_CHECKING:
    from data import Codec, Dataset, Example, Row, Source, Target
    from model import Model, Rule
    from nanocogs.parsing import AnyParser
    from nanocogs.runs import Run
    from nanocogs.scores import Score, Verdict
    from t5_load import Architecture

ATTENTIONS = "learnt", "uniform", "none"

# ---------------------------------------------------------------- data


def dataset(name: str, given: Format) -> Dataset:
    """A user's folder or file, SLOG, SCAN, or the builtin corpus."""
    from nanocogs.datasets import folders

    return folders.find(name, given)


def refuse_namesake(standard: Dataset) -> None:
    from nanocogs.datasets import folders

    folders.refuse_namesake(standard)


def gold_file(path: Path, given: Format) -> tuple[list[Row], Source]:
    from nanocogs.datasets import pairs

    return pairs.read_rows(path, given), pairs.describe_file(path, given)


def rewritten(rows: list[Row], settings: Settings, must_change: bool = False) -> list[Row]:
    """The rows as this run reads them, in training and in scoring. Only --nonce changes them."""
    if not settings.nonce:
        return rows
    from nanocogs.datasets import nonce

    return nonce.renamed(rows, must_change)


def with_data(settings: Settings, dataset: Dataset) -> Settings:
    """With the settings that follow from what the files hold."""
    if settings.expose:
        from nanocogs.parsers import exposure

        return replace(settings, expose_checksum=exposure.checksum(settings))
    if settings.kind == "mlm" and settings.arch == "cbr":
        from nanocogs.surprisal import architectures

        return replace(settings, alpha=architectures.alpha(settings, dataset))
    return settings


# ---------------------------------------------------------------- train_seq2seq.py


def add_parser_flags(flags: Flags) -> None:
    add = flags.add_argument_group("beyond the paper (docs/parsers.md)").add_argument
    add("--arch", help="the kind of model: t5, transformer, lstm, cbr or grammar (t5)")
    add("--target", help="what it writes: verbatim (the LF as given; the default), canonical, frames or your own")
    add("--head", choices=("decoder", "tagger"), help="a tagger gives each word a frame (decoder)")
    add("--init", choices=("pretrained", "random"), help="where T5's weights start (pretrained)")
    add("--position-lr", type=number(float, 1e-12), help="peak learning rate of T5's relative position tables")
    add("--attention", choices=ATTENTIONS, help="for cbr: the last two are ablations (learnt)")
    add("--trim-vocab", action=argparse.BooleanOptionalAction, help="train only the data's tokens (on for frames)")
    add("--nonce", action="store_true", help="replace the held-out words by made-up ones in every split")
    add("--expose", metavar="FILE", help="sentences without LFs, to be learnt as strings before the pairs")
    add("--expose-steps", type=number(int, 1), metavar="N", help="of that stage (as many as its recipe gives)")


def parser_settings(given: Given, t5_names: dict[str, str]) -> Settings:
    """With the defaults that depend on other flags. With none of the flags above, it is a pretrained T5."""
    defaults: Given = {"kind": "parser", "target": "frames" if given.get("head") == "tagger" else "verbatim"}
    if given.get("arch", "t5") == "t5":
        size = None if "model" in given else given.get("size", "small")
        defaults |= {"size": size, "model": t5_names.get(str(size), "")}
        defaults["init"] = "random" if size == "tiny" else "pretrained"
        defaults["trim_vocab"] = given.get("target", defaults["target"]) == "frames"  # tags need no other tokens
    defaults["as_published"] = given.get("arch") in ("lstm", "transformer")
    settings = _ablated(Settings.of(given, **defaults))
    _refuse_contradictions(settings, given)
    return replace(settings, job=replace(settings.job, stem=_stem(settings)))


def _ablated(settings: Settings) -> Settings:
    return replace(settings, attention=None) if settings.attention == "learnt" else settings


def _refuse_contradictions(settings: Settings, given: Given) -> None:
    arch = settings.arch
    if arch != "t5":
        refuse(given, "--size --model --init --trim-vocab --position-lr", f"is for T5, not for --arch {arch}")
    if arch != "cbr":
        refuse(given, "--attention", "is for --arch cbr")
    if not settings.expose:
        refuse(given, "--expose-steps", "needs --expose")
    if settings.size == "tiny" and settings.init == "pretrained":
        raise UserError("--size tiny has no pretrained weights: drop --init pretrained")
    if settings.head == "tagger" and (arch not in ("t5", "cbr") or settings.target != "frames" or settings.expose):
        raise UserError("--head tagger is for --arch t5 or cbr, writes only --target frames, and takes no --expose")
    if arch == "grammar":
        refuse(given, "--expose", "needs a network that writes tokens, which a grammar is not")
        if settings.target != "verbatim":
            raise UserError(f"--arch grammar cannot write --target {settings.target}")


def _stem(settings: Settings) -> str:
    """How the name of its folder begins, as in small-tagger-random."""
    parts = ["cue-based" if settings.arch == "cbr" else settings.size or Path(settings.model or settings.arch).name]
    if settings.arch == "t5" or settings.target != "verbatim":
        parts.append("tagger" if settings.head == "tagger" else settings.target)
    if settings.init == "random" and settings.size != "tiny":
        parts.append("random")
    if settings.attention:
        parts.append(f"{settings.attention.replace('none', 'no')}-attention")
    if settings.expose:
        parts.append(f"after-{Path(settings.expose).stem}")
    if settings.nonce:
        parts.append("nonce")
    return "-".join(parts)


def recipe(settings: Settings) -> Recipe | None:
    """That of the architecture, or else of the target, if either has its own."""
    if settings.arch == "grammar":  # it is counted, and not trained
        return Recipe()
    return architecture(settings).recipe or _target_class(settings).recipe


def trainer(settings: Settings, default: Callable[..., None]) -> Callable[..., None]:
    if settings.arch != "grammar":
        return default
    from nanocogs.grammar import training

    return training.train


def architecture(settings: Settings) -> Architecture:
    """--arch NAME calls `architecture(settings)` in nanocogs/parsers/NAME.py."""
    if settings.arch != "t5":
        return _named("--arch", settings.arch, "architecture")(settings)
    if settings.head == "tagger":
        from nanocogs.parsers import tagger

        return tagger.of_t5(settings)
    if settings.init == "random":
        from nanocogs.parsers import scratch

        return scratch.random_t5(settings)
    import t5_load

    return t5_load.PRETRAINED_T5


def target(run: Run) -> Target:
    """--target NAME takes the class `Target` in nanocogs/parsers/NAME.py."""
    return _target_class(run.settings)(run.settings, run.folder, run.notation, run.more)


def _target_class(settings: Settings) -> type[Target]:
    import data

    return data.Target if settings.target == "verbatim" else _named("--target", settings.target, "Target")


def _named(flag: str, name: str, part: str) -> Any:
    is_there = name.isidentifier() and (Path(__file__).parent / "parsers" / f"{name}.py").is_file()
    module = importlib.import_module(f"nanocogs.parsers.{name}") if is_there else None
    if not hasattr(module, part):
        raise UserError(f"there is no {flag} {name}: see --help, or define `{part}` in nanocogs/parsers/{name}.py")
    return getattr(module, part)


class Stages:
    """What comes before the pairs are trained on: --expose, and then --trim-vocab. The paper has neither."""

    def __init__(self, run: Run, dataset: Dataset) -> None:
        self.run = run
        self.rows: list[Row] = []  # sentences without LFs, which the tokenizer must be able to read too
        if run.settings.expose:
            from nanocogs.parsers import exposure

            self.rows = exposure.take_rows(run, dataset)

    def apply(self, model: Model, codec: Codec, pairs: list[Row], examples: list[Example], dev: list[Example]) -> None:
        if self.rows:
            from nanocogs.parsers import exposure

            exposure.train(model, self.rows, pairs, codec, self.run)
        if self.run.settings.trim_vocab:
            from nanocogs.parsers import trimming

            self.run.facts.vocabulary = trimming.trim(model, examples, dev)
            self.run.save()


# ---------------------------------------------------------------- train_mlm.py


def add_language_model_flags(flags: Flags) -> None:
    add = flags.add_argument_group("beyond the paper (docs/paper.md)").add_argument
    add("--arch", choices=("bert", "t5", "gpt2", "cbr"), help="the kind of model (bert)")
    add("--attention", choices=ATTENTIONS, help="for cbr: uniform and none are ablations (learnt)")
    add("--alpha", type=number(float, 0), help="for cbr: the weight of the supertag loss (1, or 0 without LFs)")


def other_language_model(given: Given, titles: list[str]) -> Settings | None:
    """If --arch is not BERT, the one run that the flags ask for. `titles` are those of --recipe."""
    if given.get("arch") != "cbr":
        refuse(given, "--attention --alpha", "is for --arch cbr")
    if given.get("arch", "bert") == "bert":
        return None
    from nanocogs.surprisal import architectures

    return _ablated(architectures.settings_of(given, titles))


def task(settings: Settings, default: Callable[..., Any]) -> Callable[..., Any]:
    if settings.arch == "bert":
        return default
    from nanocogs.surprisal import architectures

    return architectures.TASKS[settings.arch]


def edges_by_row(rows: list[Row]) -> dict[Row, Any]:
    """For probes from LFs whose variables are not their words' places, as ReCOGS's are not."""
    from nanocogs.parsers import tags

    return tags.edges_by_row(rows)


# ---------------------------------------------------------------- evaluate.py


def add_scoring_flags(flags: Flags, rules: argparse._MutuallyExclusiveGroup) -> None:
    rules.add_argument("--sample", action="store_true", help="draw each token")
    rules.add_argument("--beams", type=number(int, 1, 100), metavar="N", help="beam search, as in transformers")
    add = flags.add_argument_group("beyond the paper (docs/evaluation.md)").add_argument
    add("--top-p", type=number(float, 1e-6, 1), help="with --sample: among the likeliest tokens that hold P (1)")
    add("--seed", type=number(int, 0), help="with --sample: the seed of its draws (0)")
    add("--unconstrained", action="store_true", help="for frames: take the model's first choice everywhere")
    add("--readings", action="store_true", help="with --sentence and a grammar: every reading, and its probability")
    add("--number-ratio", action="store_true", help="also measure on dev how likely a number is to be used again")
    add("--missing", choices=("wrong", "skip"), help="for --predictions: what to do with gold rows that it lacks")
    add("--extract", action="store_true", help="for --predictions: take the answer out of each chat reply")


def refuse_scoring_flags(given: Given) -> None:
    if "predictions" in given:
        refuse(given, "--sample --beams --unconstrained --number-ratio", "needs a run, not --predictions")
    else:
        refuse(given, "--extract --missing", "needs --predictions")
    if "sentence" in given:
        refuse(given, "--number-ratio", "is for scoring, not for --sentence")
    else:
        refuse(given, "--readings", "needs --sentence")
    if "sample" not in given:
        refuse(given, "--top-p --seed", "needs --sample")


def score_file(options: Options) -> Score:
    from nanocogs.datasets import predictions

    return predictions.score(options)


def grammar(run: Run) -> AnyParser:
    from nanocogs.grammar.parser import Parser

    return Parser(run)


def parser(settings: Settings, default: Callable[..., AnyParser]) -> Callable[..., AnyParser]:
    if settings.target != "frames":
        return default
    from nanocogs.parsers import frames

    return frames.Parser


def narrowed(model: Model, vocabulary: list[int] | None, sources: list[Sequence[int]]) -> Model:
    """After --trim-vocab, a row may write only training's tokens and those of its own source."""
    if not vocabulary:
        return model
    from nanocogs.parsers import trimming

    return trimming.Narrowed(model, vocabulary, sources)


def sampler(sentences: Sequence[str], decoding: Decoding) -> Rule:
    from nanocogs.parsers import search

    return search.sampler(sentences, decoding.top_p, decoding.seed)


def beam_search(model: Model, sources: list[Sequence[int]], max_lengths: list[int], width: int) -> list[list[int]]:
    from nanocogs.parsers import search

    return search.beam_search(model, sources, max_lengths, width)


def reconsider(miss: Verdict, metric: Metric) -> Verdict:
    """A row that is marked as ambiguous has other right readings, and F1 gives partial credit."""
    row, prediction, _, cause = miss
    if row.kind != row.category:
        from nanocogs.datasets import attachment

        if attachment.taken(row, prediction, metric.ignore_case) and cause != "names or order":
            if metric.name != "string":
                return miss._replace(credit=1.0, cause="")
            return miss._replace(cause="other valid reading")
    if metric.name == "f1":
        from nanocogs.logical_form import conjunct_f1

        return miss._replace(credit=conjunct_f1(row.lf, prediction, metric.ignore_case))
    return miss


def with_extras(score: Score, options: Options, parser: AnyParser | None = None) -> Score:
    """With where ambiguous PPs went, and with what --errors and --number-ratio ask for."""
    metric = score.gold.metric
    if marked := [(v.row, v.prediction) for v in score.verdicts if v.row.kind != v.row.category]:
        from nanocogs.datasets import attachment

        score = score.noting(attachment=attachment.summarize(marked, metric.ignore_case))
    if options.errors:
        from nanocogs.logical_form import explain_misses

        score = replace(score, errors=explain_misses(score.verdicts, options.errors, metric))
    if options.number_ratio and parser:
        from nanocogs.parsers import search

        score = search.with_number_ratio(score, parser, options)
    return replace(score, label=options.name)
