"""Test sentences made from a data set's own training vocabulary, none of them a training sentence.

python probes.py --out probes.tsv                 the masked sentences of Experiment 1, for surprisal.py
python probes.py --challenge --out challenge.tsv  longer and otherwise combined than gen, for evaluate.py --gold
"""

import random
import re
import unicodedata
from bisect import bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import controls
import data
from cli import Argv, Flags, UserError, command, notice, number, write_text
from controls import MASK, Probe, masked
from data import Row
from grammar import CLAUSES, ROLES, SIMPLE, Lexicon, Sentence, subject_role
from logical_form import depth
from reader import Format, tsv
from targets import Frames, distinct, edges_of

DEPTHS = range(1, 13)
PER_CELL = 100
FAMILIAR = 5  # a slot takes the words that training has there this often, or else its commonest few
MAX_CHARACTERS = 1_000_000  # in a user's text; a long novel has about as many
_MARK = "\u0301"  # stands for every combining mark, and for the invisible joiners
_WORD = re.compile(rf" ?(?:\w[\w{_MARK}]*(?:['’-]\w[\w{_MARK}]*)*|\S{_MARK}*)")


def one_mask(sentence: str) -> str:
    """A user's probe, with its mask in any letter case."""
    sentence = re.sub(r"\[mask\]", MASK, sentence, flags=re.I)
    if sentence.count(MASK) != 1:
        raise UserError(f"the sentence needs one {MASK}, and has {sentence.count(MASK) or 'none'}")
    return sentence


def spaced_words(text: str) -> list[str]:
    """A user's text as data.words splits it, but never at a combining mark. A word keeps one space before it."""
    text = " ".join(text.split())
    marks = {ord(c): _MARK for c in set(text) if unicodedata.category(c) in ("Mn", "Mc", "Me", "Cf")}
    return [text[word.start() : word.end()] for word in _WORD.finditer(text.translate(marks))]


def by_part(parts: Sequence[str], offsets: Sequence[tuple[int, int]], values: Sequence[Any]) -> list[list[Any]]:
    """For each part of a text, the values of the tokens that start in it."""
    ends = list(accumulate(map(len, parts[:-1])))
    found: list[list[Any]] = [[] for _ in parts]
    for (start, _), value in zip(offsets, values, strict=True):
        found[bisect_right(ends, start)].append(value)
    return found


def check_length(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"the text is longer than the limit of {MAX_CHARACTERS:,} characters")


def check_whole_words(before: str, target: str, after: str) -> None:
    for pair in before[-1:] + target[:1], target[-1:] + after[:1]:
        if len(pair) == 2 and len(spaced_words(pair)) == 1 and len(pair.strip()) == 2:
            raise UserError(f"{MASK} must stand for whole words: put all of the word in the target")


def lexicon_of(train: list[Row], usable: Callable[[str], bool] = bool) -> Lexicon:
    """Which words fill which of the grammar's slots, read off the training pairs."""
    if not data.has_lfs(train):
        raise UserError("cannot make probes: the training set has no logical forms")
    rows = distinct(train)
    frames, tagged = Frames.fit(rows)
    signatures = {}  # (whether `was` comes before the verb, its roles in order) -> kind of clause
    for kind, pattern in CLAUSES.items():
        slots = pattern.replace("INFINITIVE", "xcomp").replace("CLAUSE", "ccomp").split()
        signatures["was" in slots, tuple(slot for slot in slots if slot in (*ROLES, "xcomp", "ccomp"))] = kind
    slots_of = Counter[tuple[str, str]]()
    for row, tags in zip(rows, tagged, strict=True):
        if "did" in row.sentence.split():  # its verb is a bare stem
            continue
        words, roles = data.words(row.sentence), defaultdict(list)
        for role, i, j in edges_of(tags or []):
            if role.startswith("nmod."):
                slots_of[role, words[i]] += 1
            elif j is not None:
                roles[i].append(role)
                slots_of["name" if words[j].istitle() else role, words[j]] += 1
        for i, found in roles.items():
            if words[i - 1] != "to":
                slots_of[signatures.get((words[i - 1] == "was", tuple(found)), ""), words[i]] += 1
    fillers: dict[str, list[str]] = defaultdict(list)
    for (slot, word), count in slots_of.most_common():
        if usable(word) and (count >= FAMILIAR or len(fillers[slot]) < FAMILIAR):
            insort(fillers[slot], word)
    fillers["infinitive"] = fillers["xcomp"]
    verbs = {kind: [(word, frames.lemma(word)) for word in fillers[kind]] for kind in [*CLAUSES, "infinitive"]}
    verbs["control"] = verbs["control"] if verbs["infinitive"] else []
    nouns = {slot: [word for word in words if frames.lemma(word) == word] for slot, words in fillers.items()}
    places = {slot.removeprefix("nmod."): words for slot, words in nouns.items() if slot.startswith("nmod.") and words}
    animate, themes = nouns.get("agent", []), nouns.get("theme", [])
    things = [word for word in themes if word not in animate] or themes
    needs: dict[str, object] = {"agents": animate, "objects": things, "PPs": places, "names": fillers["name"]}
    needs |= {f"{kind} verbs": verbs[kind] for kind in ("transitive", "clausal")}
    if lacking := [name for name, found in needs.items() if not found]:
        raise UserError(f"cannot make probes: the training set has no {lacking[0]}")
    return Lexicon(fillers["name"], animate, things, places, verbs)


def site_of(probe: Probe) -> int:
    return probe.sentence.split().index(MASK)


def generate(lexicon: Lexicon, train: list[Row], seed: int = 0, per_cell: int = PER_CELL) -> list[Probe]:
    """As in the paper, the masked word is `on` in the pairs, and the last `that` or `in` in recursion.

    object_pp            The girl saw the cat [on] a mat .                   the i-th of each share their words
    subject_pp           The cat [on] a mat saw the girl .
    embedded_subject_pp  Emma said that the cat [on] a mat saw the girl .    the mask is where object_pp has it
    cp, pp               recursion, at each depth
    cp_moved, pp_moved   the probes of depth 1, shifted so that the mask is where the deeper probe has it
    """
    rng, taken = random.Random(seed), {data.sentence_key(row.sentence) for row in train}
    on, inside = (word if word in lexicon.places else next(iter(lexicon.places)) for word in ("on", "in"))
    kinds = [kind for kind in SIMPLE if lexicon.verbs[kind]]

    def phrase(nouns: list[str], pps: int = 0, last: str | None = None) -> list[str]:
        sentence = Sentence(lexicon, rng)
        sentence.noun_phrase(rng.choice(nouns), pps, last)
        return sentence.words

    def verb(kind: str) -> str:
        return rng.choice(lexicon.verbs[kind])[0]

    def pair(_: int) -> list[Probe]:
        plain, modified, sees = phrase(lexicon.animate), phrase(lexicon.animate, 1, on), verb("transitive")
        says = [rng.choice(lexicon.names), verb("clausal"), "that"]
        return [
            masked([*plain, sees, *modified], 5, "object_pp", 1),
            masked([*modified, sees, *plain], 2, "subject_pp", 1),
            masked([*says, *modified, sees, *plain], 5, "embedded_subject_pp", 1),
        ]

    def cp(level: int) -> list[Probe]:
        sentence = Sentence(lexicon, rng)
        sentence.clause(["clausal"] * level + [rng.choice(kinds)])
        return [masked(sentence.words, max(i for i, w in enumerate(sentence.words) if w == "that"), "cp", level)]

    def pp(level: int) -> list[Probe]:
        subject = phrase(rng.choice((lexicon.names, lexicon.animate)))
        words = [*subject, verb("transitive"), *phrase(lexicon.things, level, inside)]
        return [masked(words, len(words) - 3, "pp", level)]

    def cell(make: Callable[[int], list[Probe]], level: int) -> list[Probe]:
        found = []
        for _ in range(100 * per_cell):
            group = make(level)
            keys = {data.sentence_key(probe.whole) for probe in group}
            if not keys & taken:
                taken.update(keys)
                found.append(group)
                if len(found) == per_cell:
                    return [probe for group in found for probe in group]
        raise UserError(f"the training vocabulary is too small for {per_cell} new probes a cell: lower --per-cell")

    probes = cell(pair, 1)
    for make in cp, pp:
        cells = [cell(make, level) for level in DEPTHS]
        for deeper in cells:
            probes += deeper
        for deeper in cells[1:]:
            for familiar, probe in zip(cells[0], deeper, strict=True):
                shift = site_of(probe) - site_of(familiar)
                probes.append(familiar._replace(structure=f"{probe.structure}_moved", depth=probe.depth, shift=shift))
    return probes


def prepositions(lf: str) -> list[str]:
    return re.findall(r"nmod\s*\.\s*(\w+)", lf)


def from_row(row: Row) -> list[Probe]:
    """The probes in a data set's own sentence. Of gen, only the structural categories have a target site."""
    words, cps, pps = data.words(row.sentence), depth(row.lf, "ccomp"), depth(row.lf, "nmod")
    words = words[: -1 if words[-1] == "." else None]
    thats, sites = (
        [i for i, word in enumerate(words) if word in wanted] for wanted in (["that"], prepositions(row.lf))
    )
    if row.category == "obj_pp_to_subj_pp":
        return [masked(words, sites[0], "subject_pp", pps)] if sites else []
    probes = []
    if thats and cps and row.category in ("in_distribution", "cp_recursion"):
        probes.append(masked(words, thats[-1], "cp", cps))
    if sites and len(sites) == pps and row.category in ("in_distribution", "pp_recursion"):
        probes += [masked(words, sites[-1], structure, pps) for structure in ("pp", "object_pp")[: 1 + (pps == 1)]]
    return probes


def held_out(dataset: data.Dataset, per_cell: int = PER_CELL) -> list[Probe]:
    """Up to `per_cell` of the data set's own sentences a cell, with whichever preposition they have."""
    cells = defaultdict(list)
    for split in filter(dataset.has, ("test", "dev", "gen")):
        for row in dataset.rows(split, bare=True):
            for probe in from_row(row):
                cells[probe.structure, probe.depth].append(probe)
    return [probe for cell in cells.values() for probe in cell[:per_cell]]


def challenge(lexicon: Lexicon, train: list[Row], seed: int = 0, per_cell: int = PER_CELL) -> list[Row]:
    rng, taken, rows = random.Random(seed), {data.sentence_key(row.sentence) for row in train}, []
    kinds = [kind for kind in SIMPLE if lexicon.verbs[kind]]
    shapes: dict[str, Callable[[str], tuple[int, dict[str, int]]]] = {  # kind of clause -> CP depth, PP depth by role
        "cp_13_to_24": lambda _: (rng.randint(13, 24), {}),
        "pp_13_to_24": lambda _: (0, {"theme": rng.randint(13, 24)}),
        "deep_subject_pp": lambda kind: (0, {subject_role(kind): rng.randint(3, 12)}),
        "subject_pp_in_deep_cp": lambda kind: (rng.randint(3, 8), {subject_role(kind): rng.randint(1, 2)}),
        "deep_pp_in_deep_cp": lambda _: (rng.randint(3, 8), {"theme": rng.randint(3, 8)}),
        "recipient_pp": lambda _: (0, {"recipient": rng.randint(1, 3)}),
        "pp_on_every_noun": lambda _: (0, {role: rng.randint(1, 3) for role in ROLES}),
    }
    for category, shape in shapes.items():
        made: list[Row] = []
        for _ in range(100 * per_cell):
            kind, sentence = rng.choice(kinds), Sentence(lexicon, rng)
            cps, pps = shape(kind)
            sentence.clause(["clausal"] * cps + [kind], pps)
            fits = not pps or any(role in CLAUSES[kind] for role in pps)
            if fits and (key := data.sentence_key(sentence.text())) not in taken:
                taken.add(key)
                made.append(Row(sentence.text(), sentence.lf(), category))
            if len(made) == per_cell:
                break
        rows += made
    return rows


@command
def main(argv: Argv = None) -> None:
    flags = Flags(__doc__)
    flags.add_argument("--out", type=Path, required=True, metavar="FILE", help="a new TSV file")
    kind = flags.add_mutually_exclusive_group()
    kind.add_argument("--challenge", action="store_true", help="write sentences with ReCOGS LFs, not masked ones")
    kind.add_argument("--controls", action="store_true", help="write the probes that control for animacy and length")
    flags.add_argument("--data", metavar="NAME_OR_DIR", help="whose training vocabulary to use (cogs)")
    flags.add_argument("--seed", type=int, default=0, help="for the choice of words (0)")
    flags.add_argument("--per-cell", type=number(int, 1), default=PER_CELL, help=f"sentences of each kind ({PER_CELL})")
    Format.add_flags(flags)
    args = flags.parse_args(argv)
    if args.out.exists():
        raise UserError(f"{args.out} exists: choose another --out")
    train = data.find(args.data, "cogs", Format.of(args)).rows("train")
    make = controls.generate if args.controls else generate
    rows = (challenge if args.challenge else make)(lexicon_of(train), train, args.seed, args.per_cell)
    write_text(args.out, tsv([(Row if args.challenge else Probe)._fields, *rows]))
    notice(f"wrote {len(rows):,} sentences to {args.out}")


if __name__ == "__main__":
    main()
