"""Probes: sentences with one word masked, made of a data set's training words, but none a training sentence.

A cell is the set of probes of one structure at one depth.
"""

import random
import re
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

import data
from data import Row
from nanocogs import plugins
from nanocogs.cli import UserError
from nanocogs.sentences import CLAUSES, ROLES, SIMPLE, Lexicon, Sentence, finish
from nanocogs.settings import Settings

MASK = "[MASK]"
DEPTHS = range(1, 13)
PER_CELL = Settings.per_cell
FAMILIAR = 5  # a slot takes the words that training has there this often, or else its commonest few


class Probe(NamedTuple):
    sentence: str  # with MASK
    target: str
    structure: str
    depth: int
    shift: int = 0  # the model sees every word this many positions to the right

    @property
    def whole(self) -> str:
        return self.sentence.replace(MASK, self.target)


PAPERS_PAIR = [  # its examples (13) and (14)
    Probe("Emma ate the cake [MASK] the table .", "on", "example_object", 1),
    Probe("The cake [MASK] the table burned .", "on", "example_subject", 1),
]


def masked(words: list[str], site: int, structure: str, depth: int) -> Probe:
    return Probe(finish([*words[:site], MASK, *words[site + 1 :]]), words[site], structure, depth)


def preposition(lexicon: Lexicon, wanted: str) -> str:
    return wanted if wanted in lexicon.places else next(iter(lexicon.places))


def new_groups(draw: Callable[[], list[Probe]], taken: set[str], count: int) -> list[list[Probe]]:
    """Draw until `count` groups have no sentence that is taken. Theirs are then taken too."""
    groups = []
    for _ in range(100 * count):
        group = draw()
        keys = {data.sentence_key(probe.whole) for probe in group}
        if not keys & taken:
            taken |= keys
            groups.append(group)
            if len(groups) == count:
                return groups
    raise UserError(f"the training vocabulary is too small for {count} new probes a cell: lower --per-cell")


# ---------------------------------------------------------------- the probes of Tables 1 to 3


def generate(lexicon: Lexicon, train: list[Row], seed: int = 0, per_cell: int = PER_CELL) -> list[Probe]:
    """As in the paper, the masked word is `on` in the pairs, and the last `that` or `in` in recursion.

    object_pp            The girl saw the cat [on] a mat .                   the i-th of each share their words
    subject_pp           The cat [on] a mat saw the girl .
    embedded_subject_pp  Emma said that the cat [on] a mat saw the girl .    the mask is where object_pp has it
    cp, pp               recursion, at each depth
    cp_moved, pp_moved   the probes of depth 1, shifted so that the mask is where the deeper probe has it

    These share one random generator, and recorded results depend on their sentences. A new probe goes in FAMILIES.
    """
    rng = random.Random(seed)
    taken = {data.sentence_key(row.sentence) for row in train}
    kinds = [kind for kind in SIMPLE if lexicon.verbs[kind]]

    def phrase(nouns: list[str], pps: int = 0, last: str | None = None) -> list[str]:
        sentence = Sentence(lexicon, rng)
        sentence.noun_phrase(rng.choice(nouns), pps, last)
        return sentence.words

    def verb(kind: str) -> str:
        return rng.choice(lexicon.verbs[kind])[0]

    def pair(depth: int) -> list[Probe]:
        plain = phrase(lexicon.animate)
        modified = phrase(lexicon.animate, 1, preposition(lexicon, "on"))
        sees = verb("transitive")
        says = [rng.choice(lexicon.names), verb("clausal"), "that"]
        return [
            masked([*plain, sees, *modified], 5, "object_pp", depth),
            masked([*modified, sees, *plain], 2, "subject_pp", depth),
            masked([*says, *modified, sees, *plain], 5, "embedded_subject_pp", depth),
        ]

    def cp(depth: int) -> list[Probe]:
        sentence = Sentence(lexicon, rng)
        sentence.clause(["clausal"] * depth + [rng.choice(kinds)])
        last_that = max(i for i, word in enumerate(sentence.words) if word == "that")
        return [masked(sentence.words, last_that, "cp", depth)]

    def pp(depth: int) -> list[Probe]:
        subject = phrase(rng.choice((lexicon.names, lexicon.animate)))
        words = [*subject, verb("transitive"), *phrase(lexicon.things, depth, preposition(lexicon, "in"))]
        return [masked(words, len(words) - 3, "pp", depth)]

    def cell(make: Callable[[int], list[Probe]], depth: int) -> list[Probe]:
        return [probe for group in new_groups(lambda: make(depth), taken, per_cell) for probe in group]

    probes = cell(pair, 1)
    for make in cp, pp:
        cells = [cell(make, depth) for depth in DEPTHS]
        probes += [probe for deeper in cells for probe in deeper]
        for deeper in cells[1:]:
            for familiar, probe in zip(cells[0], deeper, strict=True):
                shift = probe.sentence.split().index(MASK) - familiar.sentence.split().index(MASK)
                probes.append(familiar._replace(structure=f"{probe.structure}_moved", depth=probe.depth, shift=shift))
    return probes


def held_out(dataset: data.Dataset, per_cell: int = PER_CELL) -> list[Probe]:
    """Up to `per_cell` of the data set's own sentences a cell, with whichever preposition they have."""
    cells = defaultdict(list)
    for split in filter(dataset.has, ("test", "dev", "gen")):
        for row in dataset.rows(split, bare=True):
            for probe in from_row(row):
                cells[probe.structure, probe.depth].append(probe)
    return [probe for cell in cells.values() for probe in cell[:per_cell]]


def from_row(row: Row) -> list[Probe]:
    """The probes in a data set's own sentence. Of gen, only the structural categories have any."""
    words = data.words(row.sentence.removesuffix("."))
    cps = data.depth(row.lf, "ccomp")
    pps = data.depth(row.lf, "nmod")
    thats = [i for i, word in enumerate(words) if word == "that"]
    sites = [i for i, word in enumerate(words) if word in prepositions(row.lf)] if pps else []
    if row.category == "obj_pp_to_subj_pp":
        return [masked(words, sites[0], "subject_pp", pps)] if sites else []
    probes = []
    if thats and cps and row.category in ("in_distribution", "cp_recursion"):
        probes.append(masked(words, thats[-1], "cp", cps))
    if sites and len(sites) == pps and row.category in ("in_distribution", "pp_recursion"):
        probes.append(masked(words, sites[-1], "pp", pps))
        if pps == 1:
            probes.append(masked(words, sites[-1], "object_pp", pps))
    return probes


def prepositions(lf: str) -> list[str]:
    return re.findall(r"nmod\s*\.\s*(\w+)", lf)


# ---------------------------------------------------------------- other probes, from templates
# A template is a row of slots, and its mask is at the last preposition, or the last `that`. Their sizes in words:
#   D  an animate noun phrase, 2    T  a thing, 2    N  a name, 1    P  a PP, 3    S  `said that`, 2
#   verbs, 1 each:  V  transitive    G  double object    U  unaccusative    I  unergative

VERBS = {"V": "transitive", "G": "double_object", "U": "unaccusative", "I": "unergative", "S": "clausal"}
PLACES = {  # of a PP on the noun X
    "object": "DVXP",  # as the paper's (13): The girl ate the cake on a table
    "subject": "XPVD",
    "embedded": "NSXPVD",  # a subject, with the mask where the object has it
    "intransitive": "XPU",  # as the paper's (14): The cake on a table burned
}
# Each subject probe, and the object probe that shares its words.
PAIRS = {"subject_pp": "object_pp", "embedded_subject_pp": "object_pp"}
PAIRS |= {f"{place}_{kind}": f"object_{kind}" for kind in ("animate", "thing") for place in PLACES if place != "object"}
# Those of one group have one length and one position of the mask. They trade depth for longer phrases elsewhere.
MATCHED = {
    ("cp", 12): {1: "DPPPSDI", 2: "DPPSNSDI", 3: "DPSNSNSDI", 4: "DSNSNSNSDI"},  # only here, for PPs on a subject
    ("cp", 15): {4: "DS" * 4 + "DI", 5: "NS" * 4 + "DSDI"},
    ("cp", 27): {7: "DS" * 7 + "DI", 8: "NS" * 4 + "DS" * 4 + "DI", 9: "NS" * 8 + "DSDI"},
    ("pp", 15): {1: "DSDSDGDTP", 2: "DSNSDVTPP", 3: "DSDVTPPP", 4: "DGNTPPPP"},
    ("pp", 27): {5: "DSDSDGDTPPPPP", 6: "DSNSDVTPPPPPP", 7: "DSDVTPPPPPPP", 8: "DGNTPPPPPPPP"},
}


class Filler:
    """Fills templates. Slots of one kind are numbered from the last, and keep their words until `drawn` is reset."""

    def __init__(self, lexicon: Lexicon, rng: random.Random) -> None:
        self.lexicon = lexicon
        self.rng = rng
        self.drawn: dict[str, list[str]] = {}

    def phrase(self, slot: str, wanted: str = "") -> list[str]:
        lexicon, choice = self.lexicon, self.rng.choice
        if slot in VERBS:
            if not lexicon.verbs[VERBS[slot]]:
                raise UserError(f"the training set has no {VERBS[slot]} verbs")
            return [choice(lexicon.verbs[VERBS[slot]])[0], *(["that"] if slot == "S" else [])]
        if slot == "P":
            word = preposition(lexicon, wanted) if wanted else choice(list(lexicon.places))
            return [word, choice(("a", "the")), choice(lexicon.places[word])]
        if slot == "N":
            return [choice(lexicon.names)]
        return [choice(("a", "the")), choice(lexicon.things if slot == "T" else lexicon.animate)]

    def probe(self, template: str, structure: str, depth: int = 1, mask: str = "P") -> Probe:
        phrases = []
        for i, slot in enumerate(template):
            number = template[i + 1 :].count(slot)
            phrases.append(self.drawn.setdefault(f"{slot}{number}", self.phrase(slot)))
        site = sum(map(len, phrases[: template.rindex(mask)])) + (mask == "S")
        return masked([word for words in phrases for word in words], site, structure, depth)


def controls(fill: Filler) -> list[Probe]:
    """They separate what the paper's probes confound: a noun's animacy from its place, and depth from length."""
    probes = []
    fill.drawn = {"P0": fill.phrase("P", "on")}
    animate = fill.phrase("D")
    for kind, noun in ("animate", animate), ("thing", [animate[0], fill.phrase("T")[1]]):
        fill.drawn["X0"] = noun
        probes += [fill.probe(template, f"{place}_{kind}") for place, template in PLACES.items()]
    for (kind, site), templates in MATCHED.items():
        fill.drawn = {"P0": fill.phrase("P", "in")}
        for depth, template in templates.items():
            probes.append(fill.probe(template, f"{kind}_at_{site}", depth, "S" if kind == "cp" else "P"))
    return probes


# A family draws one probe for each of its cells. Each has its own random generator, so a new one changes no other.
FAMILIES: dict[str, Callable[[Filler], list[Probe]]] = {
    "controls": controls,
}


def family(name: str, lexicon: Lexicon, train: list[Row], seed: int = 0, per_cell: int = PER_CELL) -> list[Probe]:
    rng = random.Random(f"{seed} {name}")
    taken = {data.sentence_key(row.sentence) for row in train}
    groups = new_groups(lambda: FAMILIES[name](Filler(lexicon, rng)), taken, per_cell)
    return [probe for cell in zip(*groups, strict=True) for probe in cell]


# ---------------------------------------------------------------- the words

Edge = tuple[str, str, int, int]  # a role, the lemma of its verb, the verb's place in the sentence, and its filler's


def edges_in_cogs(row: Row) -> list[Edge]:
    """In COGS `x _ N` is word N, and a name stands for itself."""
    words = data.words(row.sentence)
    edges = []
    for predicate, arguments in data.parse(row.lf):
        lemma, _, role = predicate.partition(".")
        if len(arguments) == 2 and arguments[0].startswith("x_"):
            head = int(arguments[0].removeprefix("x_"))
            places = [i for i, word in enumerate(words) if arguments[1] in (word, f"x_{i}")]
            if places and head < len(words):
                edges.append((role, lemma, head, min(places, key=lambda i: abs(i - head))))
    return edges


def lexicon_of(train: list[Row], usable: Callable[[str], bool] = bool) -> Lexicon:
    """Which words fill which of the grammar's slots, read off the training pairs."""
    if not data.has_lfs(train):
        raise UserError("cannot make probes: the training set has no logical forms")
    if any("x _" in row.lf for row in train[:100]):
        parsed = {row: edges_in_cogs(row) for row in train}
    else:
        parsed = plugins.edges_by_row(train)
    kinds = {}  # of clause, by whether `was` comes before the verb, and by its roles in order
    for kind, pattern in CLAUSES.items():
        slots = pattern.replace("INFINITIVE", "xcomp").replace("CLAUSE", "ccomp").split()
        kinds["was" in slots, tuple(slot for slot in slots if slot in (*ROLES, "xcomp", "ccomp"))] = kind

    counts = Counter[tuple[str, str]]()  # of each word in each slot
    lemmas = {}
    for row, edges in parsed.items():
        words = data.words(row.sentence)
        if "did" in words:  # its verb is a bare stem
            continue
        roles = defaultdict(list)
        for role, lemma, head, filler in sorted(edges, key=lambda edge: edge[3]):
            is_pp = role.startswith("nmod.")
            if words[filler] in row.lf:  # it is its own lemma
                counts["name" if words[filler].istitle() and not is_pp else role, words[filler]] += 1
            if not is_pp:
                roles[head].append(role)
                lemmas[words[head]] = lemma
        for head, its_roles in roles.items():
            if words[head - 1] != "to":
                counts[kinds.get((words[head - 1] == "was", tuple(its_roles)), ""), words[head]] += 1

    fillers: dict[str, list[str]] = defaultdict(list)
    for (slot, word), count in counts.most_common():
        if usable(word) and (count >= FAMILIAR or len(fillers[slot]) < FAMILIAR):
            insort(fillers[slot], word)
    fillers["infinitive"] = fillers["xcomp"]
    verbs = {kind: [(word, lemmas.get(word, word)) for word in fillers[kind]] for kind in [*CLAUSES, "infinitive"]}
    verbs["control"] = verbs["control"] if verbs["infinitive"] else []
    places = {
        slot.removeprefix("nmod."): words for slot, words in fillers.items() if slot.startswith("nmod.") and words
    }
    animate = fillers["agent"]
    things = [word for word in fillers["theme"] if word not in animate] or fillers["theme"]
    needs = {"agents": animate, "objects": things, "PPs": list(places), "names": fillers["name"]}
    needs |= {"transitive verbs": fillers["transitive"], "clausal verbs": fillers["clausal"]}
    if lacking := [name for name, words in needs.items() if not words]:
        raise UserError(f"cannot make probes: the training set has no {lacking[0]}")
    return Lexicon(fillers["name"], animate, things, places, verbs)
