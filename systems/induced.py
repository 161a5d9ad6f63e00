"""A parser that is no network: a grammar read off the training pairs. It needs no torch. See docs/grammar.md."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import Any

import data
import training_run
from cli import RANK, UserError, notice, read_json, write_json, write_text
from data import Dataset
from logical_form import exact_match, parse, spell
from run_folder import Record
from scoring import Result, Verdict, guarded_tsv
from systems import Spec, base, chart, rules
from systems.base import Output
from systems.induction import MAX_WORDS, learn
from targets import canonical, distinct
from training_run import Options

FILE = "grammar.json"
BATCH = 2000  # sentences
MAX_READINGS = 1000
_DISAGREEMENTS = "disagreements.tsv"
_USED = "seed", "allow_overlap", "resume", "overwrite"  # of the options


class Trainer(base.Trainer):
    def __init__(self, spec: Spec, dataset: Dataset, options: Options) -> None:
        super().__init__(spec, dataset, options)
        started = time.monotonic()
        idle = [f.name for f in fields(options) if f.name not in _USED and getattr(options, f.name) != f.default]
        if idle:
            notice(f"a grammar is counted, so it has no use for --{', --'.join(idle).replace('_', '-')}")
        self.given = self.admit(dataset.rows("train"))
        self.rows = distinct(self.given)
        self.grammar, self.no_rule, self.outvoted = learn(self.rows)
        self.failed = Counter(self.no_rule.values())
        self.causes = "; ".join(f"{cause}: {count:,}" for cause, count in self.failed.most_common())
        sentences = [row for row in self.rows if row.sentence not in self.grammar.primitives]
        failures = sum(row in self.no_rule for row in sentences)
        if 2 * failures > len(sentences) or not sentences:
            raise UserError(
                f"{failures:,} of the {len(sentences):,} sentences of {dataset.name} give no rule "
                f"({self.causes or 'it has only lone words'}). A grammar needs LFs in COGS's or ReCOGS's notation, "
                "with one word for each node; T5 takes any pairs, so leave out --arch grammar"
            )
        self.seconds = time.monotonic() - started

    def train(self, folder: Path, record: Record) -> None:
        if RANK != 0:
            return
        write_json(folder / FILE, self.grammar.to_json())
        write_text(folder / "rules.txt", self.grammar.text())
        if self.no_rule or self.outvoted:
            self._report(folder / _DISAGREEMENTS)
        record |= self.learnt | {"examples_seen": len(self.rows), "seconds": round(self.seconds, 1), "threads": 1}
        record |= {"rules": self.grammar.listing(), "no_rule": dict(self.failed), "outvoted": len(self.outvoted)}
        training_run.close(folder, record, f"{len(record['rules'])} rules, which rules.txt lists")

    def _report(self, path: Path) -> None:
        """List the rows that were left out, by their numbers in the training set."""
        causes = self.no_rule | self.outvoted
        listed = [(str(i), row.sentence, row.lf, causes[row]) for i, row in enumerate(self.given, 1) if row in causes]
        write_text(path, guarded_tsv([("row", "sentence", "lf", "cause"), *listed]))
        if self.no_rule:
            notice(f"{len(self.no_rule):,} of {len(self.rows):,} distinct rows gave no rule ({self.causes})")
        if self.outvoted:
            notice(f"{len(self.outvoted):,} of {len(self.rows):,} distinct rows disagree with the rest")
        notice(f"they are left out of the grammar, and listed in {path}")


def _sorted_and_renumbered(lf: str) -> str:
    """The form in which SLOG's authors compare two LFs."""
    return canonical(" AND ".join(sorted(map(spell, parse(lf) or [])))) or lf


class Parser(base.Parser):
    def open(self) -> None:
        self.device, self.precision = "cpu", ""
        try:
            self.grammar = rules.Grammar.from_json(read_json(self.folder / FILE))
            self.chart = chart.Chart(self.grammar)
        except (LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise UserError(f"{self.folder / FILE} is not a grammar that train_seq2seq.py wrote") from error

    def depends_on(self) -> tuple[tuple[Any, ...], list[Path]]:
        return (), [self.folder / FILE]

    def words(self, sentence: str) -> list[str]:
        words = data.words(sentence)
        if len(words) > MAX_WORDS:
            raise UserError(f"{sentence[:40]!r}... has {len(words):,} words; the limit is {MAX_WORDS}")
        return words

    def batches(self, sentences: Sequence[str]) -> Iterator[list[str]]:
        for sentence in sentences:
            self.words(sentence)
        return (list(sentences[i : i + BATCH]) for i in range(0, len(sentences), BATCH))

    def typed(self, text: str) -> str:
        """As it was written, if that parses: a bare noun phrase has no full stop."""
        written, tidied = " ".join(data.words(text)), super().typed(text)
        return written if written == tidied or self.parse([written])[0].lf else tidied

    def trees(self, sentence: str) -> Iterator[tuple[float, rules.Tree]]:
        try:
            return chart.readings(self.chart.parse(self.words(sentence)))
        except chart.NoParse as why:
            raise UserError(f"cannot parse {sentence[:60]!r}{'...' * (len(sentence) > 60)}: {why}") from None

    def best(self, sentence: str) -> tuple[str, list[str]]:
        """Its LF, and the words that were taken for new nouns."""
        if sentence in self.grammar.primitives:
            return self.grammar.primitives[sentence], []
        _, tree = next(self.trees(sentence))
        return rules.logical_form(self.grammar, tree), [node.head.word for node in tree.nodes() if node.head.new]

    def parse(self, sentences: Sequence[str]) -> list[Output]:
        outputs = []
        for sentence in sentences:
            try:
                outputs.append(Output(self.best(sentence)[0], False))
            except UserError:
                outputs.append(Output("", False))
        return outputs

    def parse_one(self, sentence: str) -> str:
        lf, new = self.best(sentence)
        if new:
            notice(f"taken as new nouns or names: {' '.join(dict.fromkeys(new))}")
        return lf

    def readings(self, sentence: str) -> list[dict[str, Any]]:
        """Trees that mean the same are one reading."""
        if sentence in self.grammar.primitives:
            return [{"probability": 1.0, "bracketing": sentence, "lf": self.grammar.primitives[sentence]}]
        found: dict[frozenset[str], dict[str, Any]] = {}
        trees = self.trees(sentence)
        for probability, tree in islice(trees, min(MAX_READINGS, 20 * MAX_READINGS // len(sentence.split()))):
            lf = rules.logical_form(self.grammar, tree)
            reading = {"probability": 0.0, "bracketing": rules.bracketing(tree), "lf": lf}
            found.setdefault(frozenset(lf.split(" AND ")), reading)["probability"] += probability
        if next(trees, None):
            notice(f"only the {len(found):,} likeliest readings are listed")
        return list(found.values())

    def review(self, verdicts: list[Verdict]) -> tuple[list[Verdict], Result]:
        reviewed, ambiguous = [], 0
        for verdict in verdicts:
            if verdict.cause and not verdict.prediction:
                verdict = verdict._replace(cause="no parse")
            elif verdict.cause and verdict.cause not in ("names or order", "other valid reading"):
                readings = self.readings(verdict.row.sentence)
                ambiguous += len(readings) > 1
                if any(exact_match(verdict.row.lf, reading["lf"]) for reading in readings):
                    verdict = verdict._replace(cause="another reading")
            reviewed.append(verdict)
        misses = sum(bool(verdict.cause) for verdict in reviewed)
        caveat = f"{ambiguous:,} of the {misses:,} misses are sentences with more than one reading." if misses else ""
        advice = {"no parse": "--sentence says why", "another reading": "--readings lists them; gold is among them"}
        remarks: Result = {"ambiguous_misses": ambiguous, "caveat": caveat, "advice": advice}
        if self.record["data"]["benchmark"] == "slog":
            right = sum(_sorted_and_renumbered(v.row.lf) == _sorted_and_renumbered(v.prediction) for v in verdicts)
            remarks["sorted_match"] = right
            remarks["caveat"] += f" By the match of SLOG's authors (sort, then renumber), {right:,} are right."
        return reviewed, remarks
