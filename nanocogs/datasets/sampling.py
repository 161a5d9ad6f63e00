"""Run an induced grammar the other way: draw new sentences with their LFs. See docs/data.md.

The training sentences are parsed, and each slot then takes the phrases that it was seen with, so a verb keeps its
form and a noun its roles. What is new is how they combine: any noun may have any modifier, to any depth.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from data import Row, sentence_key, words
from nanocogs.cli import UserError
from nanocogs.grammar import chart
from nanocogs.grammar.induction import MAX_WORDS, induce
from nanocogs.grammar.rules import CLAUSE, HEAD, NOUN, START, Form, Head, Rule, Slot, Tree, logical_form

KINDS = {(CLAUSE, CLAUSE): "cp", (NOUN, NOUN): "pp", (NOUN, CLAUSE): "rc"}  # of recursion, by a rule and its slot
Chain = tuple[str, int]  # a kind of recursion, and how many levels of it are still to come
NO_CHAIN: Chain = "", 0
PATIENCE = 20_000  # draws in a row that give nothing new, before the grammar is taken to have no more
CHAINS = 1 / 3  # the share of sentences that are given a depth, drawn evenly


class Stuck(Exception):
    """The sentence cannot go on as asked. Draw another."""


class Shape(NamedTuple):
    """A rule as it is used: with its gap, and the slots that are left to fill."""

    rule: Rule
    lacks: int | None
    gap: int | None  # the slot that is the gap, or holds it
    open: tuple[tuple[int, Slot, str], ...]  # each with the kind of recursion that it is, if any


class Drawn(NamedTuple):
    row: Row
    depths: dict[str, int]
    new_place: bool  # whether a noun has a modifier in a slot where training has none


def shape_of(tree: Tree) -> Shape:
    slots = dict(tree.rule.slots())
    passing = [i for i, child in tree.below.items() if (slots[i].lacks or not slots[i].binder) and gapped(child)]
    gap = next(iter(passing or slots.keys() - {*tree.below, tree.lacks}), None)
    kinds = {i: "" if slot.lacks else KINDS.get((tree.rule.category, slot.category), "") for i, slot in slots.items()}
    return Shape(tree.rule, tree.lacks, gap, tuple((i, slots[i], kinds[i]) for i in sorted(tree.below)))


def gapped(tree: Tree) -> bool:
    return tree.rule.category == CLAUSE and shape_of(tree).gap is not None


def context(shape: Shape, i: int, slot: Slot) -> tuple[Any, ...]:
    """What decides the phrases that a slot takes. Under a start rule, its words do: `did` wants a bare verb."""
    return slot, shape.gap == i and slot.category == CLAUSE, shape.rule if shape.rule.category == START else None


class Sampler:
    def __init__(self, train: Sequence[Row], rng: random.Random, taken: Iterable[Row] = ()) -> None:
        """No sentence of `train` or `taken` is given, and none twice."""
        self.grammar = induce(train)[0]
        self.rng = rng
        self.taken = {sentence_key(row.sentence) for row in [*train, *taken]}
        self.options: dict[Any, Counter[Any]] = defaultdict(Counter)  # of each choice, with their counts
        self.deepest = Counter(dict.fromkeys(KINDS.values(), 0))  # in training, by kind
        self.cache: dict[Any, tuple[list[Any], list[int] | None]] = {}
        sentences = [words(row.sentence) for row in train if row.sentence not in self.grammar.primitives]
        parser = chart.Chart(self.grammar)
        for sentence in (sentence for sentence in sentences if len(sentence) <= MAX_WORDS):
            with suppress(chart.NoParse):
                _, tree = next(chart.readings(parser.parse(sentence)))
                if len(tree.below) == 1:  # not several sentences joined
                    self.count(tree, START, None, Counter())
        if not self.options[START]:
            raise UserError("cannot sample: no training sentence gives a rule")
        self.capital = 2 * sum(sentence[0][0].isupper() for sentence in sentences) > len(sentences)
        numbers = [(max(map(int, re.findall(r"\d+(?=\s*[,)])", row.lf)), default=0), row) for row in train[:500]]
        positional = all(largest < len(words(row.sentence)) for largest, row in numbers)
        self.numbers = 0 if positional else 1 + max(largest for largest, _ in numbers)  # from which names are drawn

    def count(self, tree: Tree, where: Any, place: Any, levels: Counter[str]) -> None:
        shape = shape_of(tree)
        head = tree.head
        self.deepest.update(levels - self.deepest)
        if tree.rule.category == NOUN:
            self.options[where][head.form] += 1
            self.options[head.form][shape] += 1
            self.options[place][shape] += 1
            self.options[where, head.form.shape][head.word, head.lemma] += 1
        else:
            self.options[where][shape] += 1
            self.options[where, shape][head.word, head.lemma, head.form] += 1
        for i, slot, kind in shape.open:
            self.count(tree.below[i], context(shape, i, slot), (tree.rule, i), levels + Counter([kind] * bool(kind)))

    def pick(self, key: Any, evenly: bool = False) -> Any:
        if key not in self.cache:
            self.cache[key] = list(self.options[key]), None if evenly else list(self.options[key].values())
        options, weights = self.cache[key]
        return self.rng.choices(options, weights)[0] if weights else self.rng.choice(options)

    def draw(self, chain: Chain, limits: dict[str, int], anywhere: bool) -> Drawn:
        """A sentence with the chain, and no recursion past the limits. Modifiers stand `anywhere`, or as trained."""
        spoken: list[str] = []
        depths = dict.fromkeys(KINDS.values(), 0)
        new_place = False

        def fits(shape: Shape, chain: Chain, levels: dict[str, int]) -> list[int] | None:
            """The slots through which the chain can go on; None if the shape will not do."""
            if any(kind and levels[kind] >= limits[kind] for _, _, kind in shape.open):
                return None
            ways = [i for i, _, kind in shape.open if kind == chain[0]]
            if not ways and shape.rule.category != NOUN and (chain[0] != "cp" or shape.rule.category == START):
                ways = [i for i, _, _ in shape.open]
            return (ways or None) if chain[1] else []

        def grow(where: Any, place: Any, chain: Chain, levels: dict[str, int]) -> Tree:
            nonlocal new_place
            for _ in range(100):
                found = self.pick(where)  # of a noun, its form, which then decides the rule
                shape = self.pick(found) if isinstance(found, Form) else found
                new = isinstance(found, Form) and bool(shape.open) and shape not in self.options[place]
                if (anywhere or not new) and (ways := fits(shape, chain, levels)) is not None:
                    break
            else:
                raise Stuck
            for _ in range(3):  # words are drawn evenly, so that rare ones are used; and seldom twice
                word, lemma, *form = self.pick((where, found.shape if found is not shape else shape), evenly=True)
                if word not in spoken:
                    break
            head = Head(0, word, lemma, form[0] if form else found)
            below = {}
            way = self.rng.choice(ways) if ways else None
            slots = {i: (slot, kind) for i, slot, kind in shape.open}
            new_place |= new
            for i, part in enumerate(shape.rule.parts):
                if isinstance(part, str):
                    spoken.append(part)
                elif part == HEAD:
                    head = head._replace(position=len(spoken) + bool(head.form.before))
                    spoken.extend(filter(None, [head.form.before, word, head.form.after]))
                elif i in slots:
                    slot, kind = slots[i]
                    deeper = levels | {kind: levels[kind] + 1} if kind else levels
                    depths.update({kind: max(depths[kind], deeper[kind])} if kind else {})
                    rest = (chain[0], chain[1] - (kind == chain[0])) if i == way else NO_CHAIN
                    below[i] = grow(context(shape, i, slot), (shape.rule, i), rest, deeper)
            return Tree(shape.rule, head, shape.lacks, below)

        tree = grow(START, None, chain, dict(depths))
        if self.capital and all(node.head.position for node in tree.nodes()):
            spoken[0] = spoken[0].capitalize()
        lf = logical_form(self.grammar, tree)
        if self.numbers:
            names = self.rng.sample(range(max(self.numbers, len(spoken))), len(spoken))
            lf = re.sub(r"(?<= )\d+(?= [,)])", lambda found: str(names[int(found[0])]), lf)
        return Drawn(Row(" ".join(spoken), lf, "sampled"), depths, new_place)

    def rows(
        self, limits: dict[str, int], anywhere: bool, keep: Callable[[Drawn], bool] = bool, chains: float = CHAINS
    ) -> Iterator[Row]:
        kinds = [kind for kind in limits if limits[kind] and self.deepest[kind]]
        misses = 0
        while misses < PATIENCE:
            misses += 1
            chain = NO_CHAIN
            if kinds and self.rng.random() < chains:
                kind = self.rng.choice(kinds)
                chain = kind, self.rng.randint(1, limits[kind])
            with suppress(Stuck):
                drawn = self.draw(chain, limits, anywhere)
                key = sentence_key(drawn.row.sentence)
                if key not in self.taken and keep(drawn):
                    misses = 0
                    self.taken.add(key)
                    yield drawn.row
        raise UserError("the grammar of this training set has too few new sentences of the kind asked for")
