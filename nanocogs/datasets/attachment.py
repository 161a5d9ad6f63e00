"""PPs that could modify a noun or its verb, as in `ate the cake on the table`: find them, move them, score them."""

import math
import random
import re
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from data import AMBIGUOUS, Conjunct, Row, parse, words
from evaluate import exact_match, graph, is_cogs_style
from nanocogs.logical_form import spell

NOUN, VERB = "noun", "verb"
MAX_READINGS = 1000  # of one row; a row with more needs several sentences, and its last ones keep gold's reading


class Site(NamedTuple):
    """PPs, each inside the one before, that follow an argument of a verb and end its sentence."""

    given: list[Conjunct]
    readings: list[list[Conjunct]]  # in the first, each PP modifies a noun; in the others, each in turn the verb


def sites(row: Row) -> list[Site]:
    if "nmod" not in row.lf or not (conjuncts := parse(row.lf)):
        return []
    g = graph(conjuncts)
    cogs = is_cogs_style(conjuncts)
    sentence = words(row.sentence.lower())  # TV is tv
    lemma = {x: name.lstrip("*") for name, x in g.nodes}
    edges = list(zip([c for c in conjuncts if len(c[1]) > 1], g.edges, strict=True))
    pps = [(given, x, role.removeprefix("nmod."), y) for given, (role, x, y) in edges if role.startswith("nmod.")]
    arguments = [(x, y) for role, x, y in g.edges[::-1] if not role.startswith("nmod")]  # of two like nouns, the later
    inner = {pp[1]: pp for pp in pps}
    found = []
    spoken = {*map(str.lower, lemma.values()), *(preposition for _, _, preposition, _ in pps), ".", "?"}
    whole = f" {' '.join(sentence)}"
    text = f" {' '.join(word for word in sentence if word in spoken)} "  # without articles and inflected verbs

    def attached(head: str, preposition: str, place: str) -> Conjunct:
        return f"{lemma[head]}.nmod.{preposition}" if cogs else f"nmod.{preposition}", (head, place)

    for chain in ([pp] for pp in pps):
        while chain[-1][3] in inner and len(chain) <= len(pps):
            chain.append(inner[chain[-1][3]])
        given, heads, prepositions, places = zip(*chain, strict=True)
        if not lemma.keys() >= set(places):
            continue
        phrase = " ".join(f"{word} {lemma[place]}" for word, place in zip(prepositions, places, strict=True))
        for verb, noun in (pair for pair in arguments if heads[0] in pair and lemma.keys() >= set(pair)):
            start, last = f" {lemma[noun]} {phrase} ".lower(), lemma[places[-1]].lower()
            if any(f"{start}{stop} " in text and f" {last} {stop}" in whole for stop in ".?"):
                low = list(map(attached, [noun, *heads[1:]], prepositions, places))
                high = [[*low[:i], attached(verb, prepositions[i], places[i]), *low[i + 1 :]] for i in range(len(low))]
                found.append(Site(list(given), [low, *high]))
                break
    while math.prod(len(site.readings) for site in found) > MAX_READINGS:
        found.pop()
    return found


def reading(lf: str, found: Sequence[Site], choices: Sequence[int]) -> str:
    """The LF with the chosen reading of each site."""
    for site, choice in zip(found, choices, strict=True):
        for old, new in set(zip(site.given, site.readings[choice], strict=True)) - {(c, c) for c in site.given}:
            pattern = r"\s*".join(map(re.escape, spell(old).split()))
            lf = re.sub(rf"(?<![\w.]){pattern}", spell(new).replace("\\", r"\\"), lf, count=1)
    return lf


def balance(rows: list[Row], share: float, rng: random.Random) -> list[Row]:
    """Give this share of each category's ambiguous PPs to the verb, and mark their rows. Copies of a sentence agree."""
    found = [sites(row) for row in rows]
    to_verb: set[tuple[str, int]] = set()
    for category in dict.fromkeys(row.kind for row in rows):
        own = ((row, each) for row, each in zip(rows, found, strict=True) if row.kind == category)
        keys = sorted({(row.sentence, i) for row, each in own for i in range(len(each))})
        to_verb.update(rng.sample(keys, round(share * len(keys))))
    made = []
    for row, each in zip(rows, found, strict=True):
        choices = [int((row.sentence, i) in to_verb) for i in range(len(each))]
        made.append(Row(row.sentence, reading(row.lf, each, choices), row.kind + AMBIGUOUS) if each else row)
    return made


def taken(row: Row, prediction: str, ignore_case: bool = False) -> list[str] | None:
    """What each ambiguous PP modifies in the prediction; None unless it is one of the row's readings."""
    found = sites(row)
    for choices in product(*(range(len(site.readings)) for site in found)):
        if exact_match(reading(row.lf, found, choices), prediction, ignore_case):
            return [VERB if choice else NOUN for choice in choices]
    return None


def summarize(pairs: Sequence[tuple[Row, str]], ignore_case: bool) -> dict[str, dict[str, int]]:
    """Over the PPs of marked rows: by what gold attaches each to, what the prediction does."""
    counts = {NOUN: Counter[str](), VERB: Counter[str]()}
    for row, prediction in pairs:
        gold = [NOUN if site.given == site.readings[0] else VERB for site in sites(row)]
        for given, to in zip(gold, taken(row, prediction, ignore_case) or ["neither"] * len(gold), strict=True):
            counts[given][to] += 1
    return {given: {to: count[to] for to in (NOUN, VERB, "neither")} for given, count in counts.items()}
