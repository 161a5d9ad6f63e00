"""A file of prompts. Each line is a JSON object: `sentence`, `prompt`, how it was made, and any `prediction`."""

import json
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import data
from data import Row, Source
from nanocogs import files, plugins
from nanocogs.cli import UserError, counted, pick
from nanocogs.datasets.reader import read_text
from nanocogs.files import Format, Record
from nanocogs.gold import select
from nanocogs.scores import Score
from nanocogs.settings import Decoding, Options, Selection

FLAGS = "nanocogs"  # the key of the flags that made a line. It tells our files from any others
MADE: Record = {"data": str, "split": str, "format": dict, "shots": int, "examples": str, "seed": int}
MADE |= {"category": list | None, "limit": int | None, "skip": int | None}
WAYS = {"random": "drawn at random", "cover": "chosen to cover the sentence's words"}


def is_ours(path: Path) -> bool:
    if path.is_file() and not files.is_stream(path):
        with suppress(ValueError, RecursionError, UserError):
            first = json.loads(read_text(path, None).lstrip().partition("\n")[0])
            return isinstance(first, dict) and FLAGS in first
    return False


def read(path: Path) -> list[Record]:
    lines: list[Record] = []
    for number, text in enumerate(read_text(path, None).split("\n"), 1):
        if not text.strip():
            continue
        place = Path(f"{path}:{number}")
        try:
            line = {"prediction": None, **json.loads(text)}
        except (ValueError, TypeError) as error:
            raise UserError(f"{place} is not a JSON object") from error
        lines.append(files.shaped(line, {"sentence": str, "prediction": str | None, FLAGS: MADE}, place))
        if line[FLAGS] != lines[0][FLAGS]:
            raise UserError(f"{place} was made with other flags than the first line: keep each in its own file")
    return lines


def write(path: Path, lines: list[Record]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_text(path, "".join(json.dumps(line) + "\n" for line in lines))


@dataclass(frozen=True)
class Answered:
    """The lines of a file that have a prediction, to be scored."""

    lines: list[Record]

    @staticmethod
    def read(path: Path) -> "Answered":
        lines = [line for line in read(path) if line["prediction"] is not None]
        if not lines:
            raise UserError(f"{path} has no answers yet: add a `prediction` to each line, or give `prompt` a --model")
        return Answered(lines)

    def selection(self, typed: Selection) -> Selection:
        """The sample that the prompts are of, but for what was typed."""
        changes = {name: value for name, value in vars(typed).items() if value}
        return pick(Selection, self.lines[0][FLAGS] | changes)

    def gold(self, options: Options) -> tuple[list[Row], Source]:
        """The split that the prompts are of, unless another was typed."""
        if options.gold:
            return plugins.gold_file(options.gold, options.format)
        made = self.lines[0][FLAGS]
        given = pick(Format, made["format"]) if options.format == Format() else options.format
        dataset = data.find(options.data or made["data"], given=given)
        split = options.split or made["split"]
        return dataset.rows(split), dataset.describe(split, trained_on=False)

    def join(self, rows: list[Row], selection: Selection) -> tuple[dict[int, str], int, int]:
        """The predictions by their row's place, and how many lines are left over as repeated, and as unknown."""
        waiting = defaultdict[str, deque[str]](deque)
        for line in self.lines:
            waiting[line["sentence"]].append(line["prediction"])
        places = {id(row): i for i, row in enumerate(rows)}
        answers = {}
        for row in [*select(rows, selection), *rows]:  # gold may have a sentence twice, and the sample only once
            if waiting[row.sentence] and places[id(row)] not in answers:
                answers[places[id(row)]] = waiting[row.sentence].popleft()
        repeated = sum(len(waiting[sentence]) for sentence in {row.sentence for row in rows})
        return answers, repeated, len(self.lines) - len(answers) - repeated

    def cut_off(self) -> set[str]:
        """The sentences whose answers reached the limit of length."""
        return {line["sentence"] for line in self.lines if line.get("hit_limit")}

    def sign(self, score: Score) -> Score:
        """The score, with the model and the examples that it is of."""
        first = self.lines[0]
        made = first[FLAGS]
        models = dict.fromkeys(str(line.get("model") or made.get("model") or "an unnamed model") for line in self.lines)
        prompted = {"model": " and ".join(models), **{key: made[key] for key in ("shots", "examples", "seed")}}
        examples = f"{counted(made['shots'], 'example')} from train, {WAYS.get(made['examples'])}"
        score = score.noting(f"Answered by {prompted['model']} after {examples}, with seed {made['seed']}.")
        details = {key: first[key] for key in ("weights", "precision", "hardware", "threads") if key in first}
        score = replace(score, weights=first.get("weights"), decoding=Decoding(max_length=made.get("max_length")))
        return score.noting(prompted=prompted, max_length=made.get("max_length"), **details)
