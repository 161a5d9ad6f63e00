"""The Python API, which __init__.py hands out."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import data
import evaluate
from data import Row
from nanocogs import runs, scores
from nanocogs.cli import QUIET, UserError, os_fault
from nanocogs.gold import choose_metric
from nanocogs.settings import PRECISIONS, Decoding, Metric, Options

if TYPE_CHECKING:
    import torch


@contextmanager
def _as_library() -> Iterator[None]:
    token = QUIET.set(True)
    try:
        yield
    except OSError as error:
        raise UserError(os_fault(error)) from error
    finally:
        QUIET.reset(token)


def _texts(values: Any, what: str) -> list[str]:
    texts = _list(values, what)
    for value in texts:
        if not isinstance(value, str):
            raise UserError(f"a {what} must be a str, and not {type(value).__name__}")
    return texts


def _list(values: Any, what: str) -> list[Any]:
    """Looping over a str gives letters, over a dict or a DataFrame names, and over a set any order."""
    if (
        isinstance(values, str | Mapping | set | frozenset)
        or hasattr(values, "columns")
        or not isinstance(values, Iterable)
    ):
        raise UserError(f"expected a list of {what}s, and got {type(values).__name__}")
    return list(values)


def _row(row: Any) -> Row:
    if isinstance(row, Mapping):
        if "sentence" not in row or "lf" not in row:
            raise UserError(f"a row that is a dict needs the keys sentence and lf, and this one has {list(row)}")
        row = [row["sentence"], row["lf"], row.get("category", "all")]
    cells = _texts(row, "cell")
    if len(cells) != len(Row._fields):
        raise UserError("each row must be a sentence, a gold output and a category")
    return Row(*cells)


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UserError(f"expected a name or a path, and got {type(value).__name__}")
    return os.path.expanduser(value)


class Dataset:
    """Its splits are train, and any of dev, test and gen."""

    def __init__(self, found: data.Dataset) -> None:
        self._found = found
        self.name = found.name

    def has(self, split: str) -> bool:
        return self._found.has(split)

    def rows(self, split: str) -> list[Row]:
        with _as_library():
            return self._found.rows(split)


@_as_library()
def dataset(name: str | Path) -> Dataset:
    """A data set by its name, or a folder. A published one is downloaded into the cache on first use."""
    return Dataset(data.find(_path(name)))


class Parser:
    """A finished run of train_seq2seq.py. `record` is its run.json."""

    def __init__(
        self, folder: Path, device: str | None, precision: str, constrain: bool, fresh_variables: bool | None
    ) -> None:
        self.record = runs.open_finished(folder, "parser").record()
        self._parser = evaluate.load(folder, Options(device=device, precision=precision), tune_process=False)
        rule = "usual"
        if fresh_variables is not None:
            rule = "fresh" if fresh_variables else "greedy"
        self._decoding = self._parser.decodings(Decoding(rule, constrain=constrain))[-1]

    def _typed(self, sentence: str) -> str:
        typed = self._parser.typed(*_texts([sentence], "sentence"))
        if not typed:
            raise UserError("the sentence is empty")
        return typed

    @_as_library()
    def parse(self, sentence: str) -> str:
        return self._parser.parse_one(self._typed(sentence), self._decoding)

    @_as_library()
    def parse_all(self, sentences: Iterable[str]) -> list[str]:
        """In batches. A sentence that is empty, or has no parse, gives ""."""
        return self._parser.parse_all(list(map(self._parser.typed, _texts(sentences, "sentence"))), self._decoding)

    @_as_library()
    def readings(self, sentence: str) -> list[dict[str, Any]]:
        """For a grammar: each reading's `probability`, `bracketing` and `lf`, the likeliest first."""
        return self._parser.readings(self._typed(sentence))


class LanguageModel:
    """A finished run of train_mlm.py, or a causal or masked model or a T5, from the hub or a folder."""

    def __init__(self, source: str, device: str | None, window: int | None = None, correct_boundaries: bool = False):
        from nanocogs import devices
        from nanocogs.surprisal.models import open_model

        self._meter = open_model(source, devices.choose(device), window, correct_boundaries)

    @_as_library()
    def surprisal(self, sentence: str, target: str) -> float:
        """In bits, of `target` in the place of the sentence's one [MASK]."""
        from nanocogs.surprisal.models import checked_probe

        _texts([sentence, target], "sentence or target")
        return self._meter.word([checked_probe(self._meter, sentence, target)])[0]

    def words(self, sentence: str) -> list[tuple[str, float]]:
        """Each word's surprisal in bits: given those before it, or under a masked model, given all the others."""
        from nanocogs.surprisal.text import spaced_words

        words = spaced_words(_texts([sentence], "sentence")[0])
        return list(zip(map(str.strip, words), self._bits(words), strict=True))

    def regions(self, regions: Iterable[str], join: str | None = None) -> list[tuple[str, float]]:
        """The surprisal of each region of one text. They are joined as the command joins rows, with its --join."""
        from nanocogs.surprisal.text import JOINS, spaced_regions

        texts = _texts(regions, "region")
        if join not in (None, *JOINS):
            raise UserError(f"join is one of {', '.join(JOINS)}, and not {join!r}")
        return list(zip(texts, self._bits(spaced_regions(texts, join)), strict=True))

    @_as_library()
    def _bits(self, parts: list[str]) -> list[float]:
        """NaN for a part that the model's tokens cannot spell."""
        from nanocogs.surprisal.models import check_text, score

        check_text(self._meter, "".join(parts))
        return [bits for (bits,) in score(self._meter, [parts])[0]]


@_as_library()
def load(
    source: str | Path,
    device: "str | torch.device | None" = None,
    precision: str = "auto",
    constrain: bool = True,
    fresh_variables: bool | None = None,
    window: int | None = None,
    correct_boundaries: bool = False,
) -> Any:
    """A `Parser` or a `LanguageModel`, whichever `source` holds, with the options of the commands."""
    folder = Path(_path(source))
    device = None if device is None else str(device)
    if precision not in PRECISIONS:
        raise UserError(f"precision is one of {', '.join(PRECISIONS)}, and not {precision!r}")
    is_model = (folder / "config.json").exists() or (isinstance(source, str) and not folder.exists())
    if ((folder / "run.json").exists() or not is_model) and runs.read(folder)["kind"] == "parser":
        return Parser(folder, device, precision, constrain, fresh_variables)
    return LanguageModel(_path(source), device, window, correct_boundaries)


class Score:
    """`categories` has a Score for each. Printed, this is the table of evaluate.py, and `result` is its --json."""

    def __init__(self, tally: scores.Tally, whole: scores.Score | None = None) -> None:
        self.correct = tally.correct
        self.total = tally.total
        self.percent = tally.percent
        self.causes = tally.causes
        self.categories: dict[str, Score] = (
            {name: Score(part) for name, part in whole.categories.items()} if whole else {}
        )
        self.result = whole.to_json() if whole else None
        self._whole = whole

    def __repr__(self) -> str:
        return evaluate.table_4([self._whole]).text() if self._whole else f"{self.correct}/{self.total}"


def score(
    rows: Iterable[Sequence[str] | Mapping[str, str]],
    lfs: Iterable[str],
    metric: str = "auto",
    ignore_case: bool = False,
    ignore_spaces: bool = False,
) -> Score:
    """One output for each row, in order. Outputs that are not LFs are scored by string match."""
    lfs = _texts(lfs, "prediction")
    gold = [_row(row) for row in _list(rows, "row")]
    if len(gold) != len(lfs) or not gold:
        raise UserError(f"there are {len(gold):,} rows and {len(lfs):,} predictions")
    if metric not in ("auto", *scores.METRICS):
        raise UserError(f"there is no metric {metric!r}; there are auto, {', '.join(scores.METRICS)}")
    chosen = choose_metric(gold, Metric(metric, ignore_case, ignore_spaces))
    verdicts = [evaluate.judge(row, lf, chosen) for row, lf in zip(gold, lfs, strict=True)]
    whole = evaluate.summarize(scores.Gold(data.Source(f"{len(gold):,} rows"), chosen, gold), verdicts)
    return Score(whole.overall, whole)
