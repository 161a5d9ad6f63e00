"""A run of --arch grammar as a parser. It needs no torch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import data
from data import parse
from evaluate import exact_match
from nanocogs import identity, parsing, runs
from nanocogs.cli import UserError, notice, processor
from nanocogs.files import Record, read_json
from nanocogs.grammar import chart, rules
from nanocogs.grammar.induction import MAX_WORDS
from nanocogs.logical_form import canonical, spell
from nanocogs.parsing import Output
from nanocogs.scores import Score, Verdict
from nanocogs.settings import Decoding

BATCH = 2000  # sentences
MAX_READINGS = 1000


def _sorted_and_renumbered(lf: str) -> str:
    """The form in which SLOG's authors compare two LFs."""
    return canonical(" AND ".join(sorted(map(spell, parse(lf))))) or lf


class Parser(parsing.AnyParser):
    def __init__(self, run: runs.Run) -> None:
        self.run = run
        self.hardware = {"hardware": processor(), "device": "cpu", "precision": ""}
        path = run.folder / "grammar.json"
        stored = read_json(path)
        self.weights = identity.digest([repr(stored).encode()])
        try:
            self.grammar = rules.Grammar.from_json(stored)
            self.chart = chart.Chart(self.grammar)
        except (LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise UserError(f"{path} is not a grammar that train_seq2seq.py wrote") from error

    def words(self, sentence: str) -> list[str]:
        words = data.words(sentence)
        if len(words) > MAX_WORDS:
            raise UserError(f"{sentence[:40]!r}... has {len(words):,} words; the limit is {MAX_WORDS}")
        return words

    def batches(self, sentences: Sequence[str], decoding: Decoding) -> Iterator[list[str]]:
        for sentence in sentences:
            self.words(sentence)
        return (list(sentences[i : i + BATCH]) for i in range(0, len(sentences), BATCH))

    def typed(self, text: str) -> str:
        """As it was written, if that parses: a bare noun phrase has no full stop."""
        written = " ".join(data.words(text))
        tidied = parsing.as_in_training(text, replace(self.run.notation, inputs="words"))
        return written if written == tidied or self.parse([written], Decoding())[0].lf else tidied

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

    def parse(self, sentences: Sequence[str], decoding: Decoding) -> list[Output]:
        parsing.refuse_other_rules(decoding, "a grammar")
        outputs = []
        for sentence in sentences:
            try:
                outputs.append(Output(self.best(sentence)[0]))
            except UserError:
                outputs.append(Output(""))
        return outputs

    def parse_one(self, sentence: str, decoding: Decoding) -> str:
        parsing.refuse_other_rules(decoding, "a grammar")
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

    def with_cause(self, verdict: Verdict) -> Verdict:
        if verdict.cause and not verdict.prediction:
            return verdict._replace(cause="no parse")
        if any(exact_match(verdict.row.lf, reading["lf"]) for reading in self._readings_if_missed(verdict)):
            return verdict._replace(cause="another reading")
        return verdict

    def _readings_if_missed(self, verdict: Verdict) -> list[Record]:
        is_no_miss = verdict.cause in ("", "no parse", "names or order", "other valid reading")
        return [] if is_no_miss else self.readings(verdict.row.sentence)

    def review(self, score: Score) -> Score:
        ambiguous = sum(len(self._readings_if_missed(verdict)) > 1 for verdict in score.verdicts)
        score = score.noting(ambiguous_misses=ambiguous)
        if misses := score.overall.total - score.overall.correct:
            score = score.noting(
                remark=f"{ambiguous:,} of the {misses:,} misses are sentences with more than one reading."
            )
        if self.run.facts.data["benchmark"] == "slog":
            right = sum(
                _sorted_and_renumbered(v.row.lf) == _sorted_and_renumbered(v.prediction) for v in score.verdicts
            )
            caveat = f"By the match of SLOG's authors (sort, then renumber), {right:,} are right."
            score = score.noting(caveat, sorted_match=right)
        return score
