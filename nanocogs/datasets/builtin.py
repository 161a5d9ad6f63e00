"""The builtin corpus: a small one like ReCOGS, for tests and for a machine without a network."""

import functools
import random

from nanocogs.sentences import CLAUSES, SIMPLE, Lexicon, Sentence, Verb

WITH_OBJECT = ("transitive", "double_object", "to_dative")


def _verbs(text: str) -> list[Verb]:
    return [(item.split("/")[0], item.split("/")[-1]) for item in text.split()]


_REGULAR = "lifted/lift pushed/push washed/wash watched/watch followed/follow carried/carry kicked/kick moved/move "
_DATIVE = _verbs("handed/hand showed/show brought/bring sent/send tossed/toss gave/give promised/promise sold/sell")
_PASSIVE = _verbs(_REGULAR + "taken/take hidden/hide chosen/choose seen/see")
BUILTIN = Lexicon(
    names="Ada Boris Clara Diego Elena Felix Greta Hugo Iris Jonas Karin Leo Marta Nina Oscar Rosa".split(),
    animate="baker pilot nurse sailor farmer doctor singer judge child uncle fox goat rabbit horse owl wolf".split(),
    things="apple coin ladder letter map drum lamp rope kite spoon hat brick candle ticket wheel mirror".split(),
    places={
        "in": "barn basket kitchen drawer garden cellar wagon tower".split(),
        "on": "shelf roof bridge carpet bench hill wagon tower".split(),
        "beside": "river fence window gate barn bench bridge basket".split(),
    },
    verbs={
        "unergative": _verbs("laughed/laugh sang/sing waited/wait swam/swim shouted/shout slept/sleep jumped/jump"),
        "unaccusative": _verbs("fell/fall melted/melt vanished/vanish sank/sink cracked/crack moved/move"),
        "transitive": _verbs(_REGULAR + "took/take hid/hide chose/choose saw/see"),
        "passive": _PASSIVE,
        "passive_by": _PASSIVE,
        "double_object": _DATIVE,
        "to_dative": _DATIVE,
        "control": _verbs("tried/try wanted/want refused/refuse decided/decide hoped/hope"),
        "infinitive": _verbs("laugh sing wait swim shout sleep jump"),
        "clausal": _verbs("said/say knew/know claimed/claim feared/fear guessed/guess hoped/hope saw/see"),
    },
)
# A word that training shows in one place only: category -> (word, where training has it, where gen has it).
LEXICAL_GAPS = {
    "subj_to_obj_common": ("otter", "agent", "theme"),
    "subj_to_obj_proper": ("Wanda", "agent", "theme"),
    "obj_to_subj_common": ("parrot", "theme", "agent"),
    "obj_to_subj_proper": ("Victor", "theme", "agent"),
    "prim_to_subj_common": ("camel", None, "agent"),
    "prim_to_subj_proper": ("Tessa", None, "agent"),
    "prim_to_obj_proper": ("Tessa", None, "theme"),
}


def subject_role(kind: str) -> str:
    return CLAUSES[kind].split()[0]


@functools.cache
def corpus() -> dict[str, list[tuple[str, str, str]]]:
    """The builtin corpus, the same every time. Training has PPs on objects only, and recursion to depth 2."""
    rng = random.Random(0)
    seen = set()

    def rows(count: int, category: str, exposure: bool = False) -> list[tuple[str, str, str]]:
        made: list[tuple[str, str, str]] = []
        while len(made) < count:
            kind = rng.choice(SIMPLE)
            cps = rng.choice((0, 0, 0, 0, 1, 1, 2))
            verb, nouns = None, {}  # unless the category fixes them
            pps = {"theme": rng.choice((0, 0, 1, 1, 2))} if kind in WITH_OBJECT else {}
            if category == "cp_recursion":
                cps = 3 + len(made) % 10
            elif category == "pp_recursion":
                kind, cps, pps = rng.choice(WITH_OBJECT), 0, {"theme": 3 + len(made) % 10}
            elif category == "obj_pp_to_subj_pp":
                cps, pps = 0, {subject_role(kind): rng.choice((1, 1, 2))}
            elif category == "active_to_passive":
                kind, pps, verb = "transitive" if exposure else "passive_by", {}, ("polished", "polish")
            elif category in LEXICAL_GAPS:
                word, trained, tested = LEXICAL_GAPS[category]
                kind, pps, nouns = "transitive", {}, {trained if exposure and trained else tested: word}
            sentence = Sentence(BUILTIN, rng)
            sentence.clause(["clausal"] * cps + [kind], pps, nouns, verb)
            if sentence.text() not in seen:
                seen.add(sentence.text())
                made.append((sentence.text(), sentence.lf(), f"exposure_{category}" if exposure else category))
        return made

    splits = {split: rows(n, "in_distribution") for split, n in (("train", 6000), ("dev", 300), ("test", 300))}
    primitives = {word for word, trained, _ in LEXICAL_GAPS.values() if not trained} | set(BUILTIN.things[:8])
    splits["train"] += [(word, f"LAMBDA a . {word} ( a )", "primitive") for word in sorted(primitives)]
    for category in ["active_to_passive", *(name for name, gap in LEXICAL_GAPS.items() if gap[1])]:
        splits["train"] += rows(1, category, exposure=True)
    categories = ["obj_pp_to_subj_pp", "cp_recursion", "pp_recursion", "active_to_passive", *LEXICAL_GAPS]
    return splits | {"gen": [row for category in categories for row in rows(100, category)]}
