"""What every kind of parser does around its own way of writing outputs. It sees gold only once they are judged."""

import functools
import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Concatenate, NamedTuple, ParamSpec

import data
from nanocogs import identity, run_folder, runs
from nanocogs.cli import UserError, again, notice, printable
from nanocogs.files import Record
from nanocogs.scores import Score, Trained, Verdict
from nanocogs.settings import Decoding, Options

P = ParamSpec("P")


class Output(NamedTuple):
    lf: str
    hit_limit: bool = False  # whether it was cut off before its end


class Decoded(NamedTuple):
    outputs: list[Output]
    decoding: Decoding
    new: int  # the sentences that had not been decoded before
    seconds: float


class AnyParser(ABC):
    """Opening one and parsing with it change nothing, on disk or in the process."""

    run: runs.Run
    weights: str  # the identity of those that it loaded
    hardware: Record  # what a score records of the machine
    is_slow = False

    @abstractmethod
    def batches(self, sentences: Sequence[str], decoding: Decoding) -> Iterator[list[str]]:
        """Groups for `parse`. A sentence that is too long is refused first."""

    @abstractmethod
    def parse(self, sentences: Sequence[str], decoding: Decoding) -> list[Output]:
        """One batch."""

    @abstractmethod
    def parse_one(self, sentence: str, decoding: Decoding) -> str:
        """A sentence that the user gave, who hears what is amiss with it."""

    @abstractmethod
    def with_cause(self, verdict: Verdict) -> Verdict:
        """A miss, with any cause that only this kind of parser can tell."""

    def fingerprint(self) -> object:
        """All that it has loaded, or runs on, and that can change an output."""
        return self.weights

    def decodings(self, asked: Decoding) -> list[Decoding]:
        """The usual ones are greedy, and where training numbers its variables at random, also fresh variables."""
        if asked.rule != "usual":
            return [asked]
        rules = ["greedy", "fresh"] if self.run.notation.random_variables else ["greedy"]
        return [replace(asked, rule=rule) for rule in rules]

    def parse_all(self, sentences: Sequence[str], decoding: Decoding | None = None) -> list[str]:
        """By default, by the last of its usual decodings. An empty sentence gives ""."""
        decoding = decoding or self.decodings(Decoding("usual"))[-1]
        lfs = {"": ""}
        for batch in self.batches([sentence for sentence in dict.fromkeys(sentences) if sentence], decoding):
            lfs |= zip(batch, (output.lf for output in self.parse(batch, decoding)), strict=True)
        return [lfs[sentence] for sentence in sentences]

    def typed(self, text: str) -> str:
        return as_in_training(text, self.run.notation)

    def readings(self, sentence: str) -> list[Record]:
        raise UserError(f"readings need a run of --arch grammar, and {self.run.home} gives one output a sentence")

    def with_origin(self, score: Score, decoded: Decoded) -> Score:
        """The score, with the run, the weights and the decoding that it is of."""
        run = self.run
        planned = None if run.finished else run.facts.planned_steps
        score = replace(score, run=_trained(run), weights=self.weights, step=run.step, planned_steps=planned)
        score = replace(score, decoding=decoded.decoding)
        trained_by = run.facts.code or run.facts.source or "of an earlier release"
        if trained_by != identity.CODE:
            score = score.noting(f"It was trained by code {trained_by}, and scored by other code, {identity.CODE}.")
        hit_limit = sum(output.hit_limit for output in decoded.outputs)
        details: Record = {
            "decoded": decoded.new,
            "seconds": decoded.seconds,
            "hit_limit": hit_limit,
            "constrained": False,
        }
        return self.review(score.noting(**self.hardware, **details))

    def review(self, score: Score) -> Score:
        """With what this kind of parser has to say of it."""
        return score


def _trained(run: runs.Run) -> Trained:
    settings = run.settings
    return Trained(
        model=settings.model or ("T5-tiny" if settings.size else settings.arch),
        init=settings.init,
        target="frames (tagger)" if settings.head == "tagger" else settings.target,
        data=run.data_name,
        seed=settings.recipe.seed,
        steps=run.step or run.facts.best_step or run.facts.steps,
        steps_trained=run.facts.steps,
        full_steps=run.facts.full_steps,
        stopped_by=None if run.step else run.facts.stopped_by,
        id=run.facts.id,
        code=run.facts.code,
        name=settings.name,
        folder=str(run.home),
    )


def refuse_other_rules(decoding: Decoding, kind: str) -> None:
    if decoding.rule != "greedy":
        raise UserError(f"{kind} has one way of decoding: it neither chooses variables, nor samples, nor has beams")


# ---------------------------------------------------------------- opening them


def folders(options: Options) -> Iterator[Path]:
    """Of the runs that evaluate.py is to use."""
    found = runs.parsers_in(options.run)
    if options.sentence is not None and not options.run:
        found = found[-1:]
    if len(found) > 1 and (options.verdicts or options.sentence == "-"):
        raise UserError(f"--verdicts and --sentence - are for one run, as in: {again('--run', found[-1])}")
    for folder in found:
        if not options.run and options.sentence is None:
            notice(f"scoring {folder}")
        if (folder / run_folder.STAGING / "run.json").exists():
            notice(f"--overwrite has begun in {folder}, but has no weights yet. This is the old run")
        run = runs.open_run(folder, "parser")
        if not run.finished and run.facts.planned_steps and not options.step:
            done = f"{run.facts.steps:,} of its {run.facts.planned_steps:,} steps"
            notice(f"{folder} is unfinished: it has had {done}. If it has stopped, go on with:", run.how_to_resume())
        yield folder


def steady(load: Callable[Concatenate[Path, P], AnyParser]) -> Callable[Concatenate[Path, P], AnyParser]:
    """Training may replace a run's files while they are being read. Then `load` begins again."""

    @functools.wraps(load)
    def steadily(folder: Path, /, *others: P.args, **named: P.kwargs) -> AnyParser:
        while True:
            before = runs.read(folder)
            try:
                parser = load(folder, *others, **named)
            except Exception:
                if runs.read(folder) == before:
                    raise
            else:
                if parser.run.is_there():
                    return parser

    return steadily


# ---------------------------------------------------------------- sentences that are typed


def as_in_training(text: str, notation: data.Notation) -> str:
    """If training's punctuation stood apart, as COGS's does, so it will here."""
    parts = data.SPLITTERS[notation.inputs](text)
    if notation.punctuated and notation.inputs != "as written" and len(parts) > 1:
        parts[0] = parts[0][0].upper() + parts[0][1:]
        if parts[-1] == "!":
            parts.pop()
        if parts[-1] not in (".", "?"):
            parts.append(".")
    return " ".join(parts)


def parse_typed(parser: AnyParser, options: Options) -> None:
    """--sentence. From stdin, each line in gives one line out, even if it is empty or has no parse."""
    decoding = parser.decodings(options.decoding)[-1]  # of two, fresh variables
    from_stdin = options.sentence == "-"
    failures = 0
    for line in sys.stdin if from_stdin else [options.sentence or ""]:
        sentence = parser.typed(line.encode(errors="replace").decode().lstrip("\ufeff"))
        answer: Record = {"sentence": sentence, "lf": ""}
        try:
            if sentence:
                answer["lf"] = parser.parse_one(sentence, decoding)
            elif not from_stdin:
                raise UserError("the sentence is empty")
            if sentence and options.readings:
                answer["readings"] = parser.readings(sentence)
        except UserError as error:
            if not from_stdin:
                raise
            notice(str(error))
            failures += 1
        lines = [[f"{r['probability']:.4g}", r["bracketing"], r["lf"]] for r in answer.get("readings", [])]
        text = "\n".join("\t".join(map(printable, cells)) for cells in lines or [[answer["lf"]]])
        print(json.dumps(answer) if options.json else text, flush=True)
    if failures:
        raise UserError(f"{failures:,} of the lines got no output")
