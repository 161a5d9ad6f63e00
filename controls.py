"""A probe, and those that separate what the paper's confound: animacy from a PP's place, and depth from length."""

import random
from collections.abc import Iterator
from typing import NamedTuple

import data
from cli import notice
from data import Row
from grammar import Lexicon, finish

MASK = "[MASK]"

# A template is a row of slots, and its mask is at the last `that`, or the last preposition. Their sizes in words:
#   X  the noun phrase whose animacy varies, 2    D  an animate one, 2    N  a name, 1    T  a thing, 2    P  a PP, 3
#   S  `said that`, 2        verbs, 1 each:  V  transitive    G  double object    U  unaccusative    I  unergative
PLACES = {
    "object": "DVXP",  # as the paper's (13): The girl ate the cake on a table
    "subject": "XPVD",
    "embedded": "NSXPVD",  # a subject, with the mask where the object has it
    "intransitive": "XPU",  # as the paper's (14): The cake on a table burned
}
# Those of one group have one length and one position of the mask. They trade depth for longer phrases elsewhere.
MATCHED = {
    ("cp", 12): {1: "DPPPSDI", 2: "DPPSNSDI", 3: "DPSNSNSDI", 4: "DSNSNSNSDI"},  # only here, for PPs on a subject
    ("cp", 15): {4: "DS" * 4 + "DI", 5: "NS" * 4 + "DSDI"},
    ("cp", 27): {7: "DS" * 7 + "DI", 8: "NS" * 4 + "DS" * 4 + "DI", 9: "NS" * 8 + "DSDI"},
    ("pp", 15): {1: "DSDSDGDTP", 2: "DSNSDVTPP", 3: "DSDVTPPP", 4: "DGNTPPPP"},
}
MATCHED["pp", 27] = {depth + 4: f"{template}PPPP" for depth, template in MATCHED["pp", 15].items()}
VERBS = {"V": "transitive", "G": "double_object", "U": "unaccusative", "I": "unergative", "S": "clausal"}


class Probe(NamedTuple):
    sentence: str  # with MASK
    target: str
    structure: str
    depth: int
    shift: int = 0  # the model sees every word this many positions to the right

    @property
    def whole(self) -> str:
        return self.sentence.replace(MASK, self.target)


def masked(words: list[str], site: int, structure: str, level: int) -> Probe:
    return Probe(finish([*words[:site], MASK, *words[site + 1 :]]), words[site], structure, level)


def generate(lexicon: Lexicon, train: list[Row], seed: int, per_cell: int) -> list[Probe]:
    """The i-th probes of a group share their words, as far as they have the same slots."""
    if lacking := [kind for kind in VERBS.values() if not lexicon.verbs[kind]]:
        notice(f"the training set has no {lacking[0]} verbs, so animacy and length get no controls")
        return []
    rng, taken = random.Random(f"{seed} controls"), {data.sentence_key(row.sentence) for row in train}
    on, inside = (word if word in lexicon.places else next(iter(lexicon.places)) for word in ("on", "in"))

    def phrase(slot: str, preposition: str = "") -> list[str]:
        if slot in VERBS:
            return [rng.choice(lexicon.verbs[VERBS[slot]])[0], *(["that"] if slot == "S" else [])]
        if slot == "P":
            preposition = preposition or rng.choice(list(lexicon.places))
            return [preposition, rng.choice(("a", "the")), rng.choice(lexicon.places[preposition])]
        nouns = {"N": lexicon.names, "T": lexicon.things}.get(slot, lexicon.animate)
        return [rng.choice(nouns)] if slot == "N" else [rng.choice(("a", "the")), rng.choice(nouns)]

    def fill(template: str, drawn: dict[str, list[str]], marked: str, structure: str, depth: int) -> Probe:
        """Slots of one kind are numbered from the last, and `drawn` keeps the words of each."""
        phrases = [drawn.setdefault(f"{s}{template[i + 1 :].count(s)}", phrase(s)) for i, s in enumerate(template)]
        site = sum(map(len, phrases[: template.rindex(marked)])) + (marked == "S")
        return masked([word for words in phrases for word in words], site, structure, depth)

    def by_animacy() -> Iterator[Probe]:
        drawn, animate = {"P0": phrase("P", on)}, phrase("D")
        for kind, noun in ("animate", animate), ("thing", [animate[0], phrase("T")[1]]):
            drawn["X0"] = noun
            yield from (fill(template, drawn, "P", f"{place}_{kind}", 1) for place, template in PLACES.items())

    def by_depth() -> Iterator[Probe]:
        for (kind, site), templates in MATCHED.items():
            drawn, marked = {"P0": phrase("P", inside)}, "S" if kind == "cp" else "P"
            yield from (fill(text, drawn, marked, f"{kind}_at_{site}", depth) for depth, text in templates.items())

    groups: list[list[Probe]] = []
    for _ in range(100 * per_cell):
        group = [*by_animacy(), *by_depth()]
        if not taken & (keys := {data.sentence_key(probe.whole) for probe in group}):
            taken |= keys
            groups.append(group)
        if len(groups) == per_cell:
            break
    return [probe for cell in zip(*groups, strict=True) for probe in cell]
