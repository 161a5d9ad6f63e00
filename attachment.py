"""PPs that could modify a noun or its verb, as in `ate the cake on the table`: find them, move them, score them."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from data import AMBIGUOUS, Row, words
from logical_form import Conjunct, exact_match, graph, is_cogs_style, parse, spell

NOUN, VERB = "noun", "verb"
MAX_SITES = 6  # in one row; more need that many sentences in it


class Site(NamedTuple):
    """A PP that follows an argument of a verb, and ends its sentence."""

    given: Conjunct
    readings: dict[str, Conjunct]  # by what it modifies


def sites(row: Row) -> list[Site]:
    if "nmod" not in row.lf or not (conjuncts := parse(row.lf)):
        return []
    g, cogs, sentence = graph(conjuncts), is_cogs_style(conjuncts), words(row.sentence)
    lemma = {x: name.lstrip("*") for name, x in g.nodes}
    pps = [(x, role.removeprefix("nmod."), y) for role, x, y in g.edges if role.startswith("nmod.")]
    arguments = [(x, y) for role, x, y in g.edges[::-1] if not role.startswith("nmod")]  # of two like nouns, the later
    inner, found = {x: (preposition, y) for x, preposition, y in pps}, []
    spoken = {*lemma.values(), *(preposition for _, preposition, _ in pps), ".", "?"}
    whole = f" {' '.join(sentence)}"
    text = f" {' '.join(word for word in sentence if word in spoken)} "  # without articles and inflected verbs
    for given, (role, head, place) in zip([c for c in conjuncts if len(c[1]) > 1], g.edges, strict=True):
        if not role.startswith("nmod.") or place not in lemma:
            continue
        phrase, last = [role.removeprefix("nmod."), lemma[place]], place
        while last in inner and len(phrase) <= 2 * len(pps):
            phrase += [inner[last][0], lemma.get(last := inner[last][1], "")]
        for verb, noun in (pair for pair in arguments if head in pair and lemma.keys() >= set(pair)):
            start = f" {lemma[noun]} {' '.join(phrase)} "
            if any(f"{start}{stop} " in text and f" {phrase[-1]} {stop}" in whole for stop in ".?"):
                ends = {NOUN: noun, VERB: verb}
                readings: dict[str, Conjunct] = {
                    to: (f"{lemma[x]}.{role}" if cogs else role, (x, place)) for to, x in ends.items()
                }
                found.append(Site(given, readings))
                break
    return found[:MAX_SITES]


def reading(lf: str, chosen: Sequence[tuple[Site, str]]) -> str:
    """The LF with each of these PPs attached as said."""
    for site, to in chosen:
        pattern = r"\s*".join(map(re.escape, spell(site.given).split()))
        lf = re.sub(rf"(?<![\w.]){pattern}", spell(site.readings[to]).replace("\\", r"\\"), lf, count=1)
    return lf


def balance(rows: list[Row], share: float, rng: random.Random) -> list[Row]:
    """Give this share of each category's ambiguous PPs to the verb, and mark their rows. Copies of a sentence agree."""
    found, to_verb = [sites(row) for row in rows], set[tuple[str, int]]()
    for category in dict.fromkeys(row.kind for row in rows):
        own = ((row, each) for row, each in zip(rows, found, strict=True) if row.kind == category)
        keys = sorted({(row.sentence, i) for row, each in own for i in range(len(each))})
        to_verb.update(rng.sample(keys, round(share * len(keys))))
    made = []
    for row, each in zip(rows, found, strict=True):
        chosen = [(site, VERB if (row.sentence, i) in to_verb else NOUN) for i, site in enumerate(each)]
        made.append(Row(row.sentence, reading(row.lf, chosen), row.kind + AMBIGUOUS) if each else row)
    return made


def taken(row: Row, prediction: str, ignore_case: bool = False) -> list[str] | None:
    """What each ambiguous PP modifies in the prediction; None unless it is one of the row's readings."""
    found = sites(row)
    for choice in product((NOUN, VERB), repeat=len(found)):
        if exact_match(reading(row.lf, list(zip(found, choice, strict=True))), prediction, ignore_case):
            return list(choice)
    return None


def summarize(pairs: Sequence[tuple[Row, str]], ignore_case: bool) -> dict[str, dict[str, int]]:
    """Over the PPs of marked rows: by what gold attaches each to, what the prediction does."""
    counts = {NOUN: Counter[str](), VERB: Counter[str]()}
    for row, prediction in pairs:
        gold = [VERB if site.given == site.readings[VERB] else NOUN for site in sites(row)]
        for given, to in zip(gold, taken(row, prediction, ignore_case) or ["neither"] * len(gold), strict=True):
            counts[given][to] += 1
    return {given: {to: count[to] for to in (NOUN, VERB, "neither")} for given, count in counts.items()}
