"""A small grammar that writes COGS-like sentences with their ReCOGS logical forms, and the builtin corpus."""

import functools
import random
from dataclasses import dataclass, field

# The slots of each kind of clause, in order. Roles take noun phrases; other lower-case words stand as they are.
CLAUSES = {
    "unergative": "agent VERB",
    "unaccusative": "theme VERB",
    "transitive": "agent VERB theme",
    "passive": "theme was VERB",
    "passive_by": "theme was VERB by agent",
    "double_object": "agent VERB recipient theme",
    "to_dative": "agent VERB theme to recipient",
    "control": "agent VERB to INFINITIVE",
    "clausal": "agent VERB that CLAUSE",
}
ROLES = ("agent", "theme", "recipient")
SIMPLE = tuple(kind for kind in CLAUSES if kind != "clausal")
WITH_OBJECT = ("transitive", "double_object", "to_dative")
Verb = tuple[str, str]  # word, lemma


@dataclass(frozen=True)
class Lexicon:
    names: list[str]
    animate: list[str]
    things: list[str]
    places: dict[str, list[str]]  # by preposition
    verbs: dict[str, list[Verb]]  # by kind of clause, and "infinitive"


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


@dataclass
class Sentence:
    """Grows from left to right. A node is known by the position of its word."""

    lexicon: Lexicon
    rng: random.Random
    words: list[str] = field(default_factory=list)
    nouns: list[tuple[str, int]] = field(default_factory=list)
    facts: list[tuple[str, tuple[int, ...]]] = field(default_factory=list)

    def say(self, word: str) -> int:
        self.words.append(word)
        return len(self.words) - 1

    def noun_phrase(self, noun: str, pps: int = 0, last: str | None = None) -> int:
        """`noun`, then `pps` prepositional phrases that each modify the noun before. `last` is the last preposition."""
        article = None if noun[0].isupper() else self.rng.choice(("a", "the"))
        if article:
            self.say(article)  # never "an", as in COGS
        node = self.say(noun)
        self.nouns.append((f"* {noun}" if article == "the" else noun, node))
        if pps:
            preposition = last if last and pps == 1 else self.rng.choice(list(self.lexicon.places))
            self.say(preposition)
            place = self.noun_phrase(self.rng.choice(self.lexicon.places[preposition]), pps - 1, last)
            self.facts.append((f"nmod . {preposition}", (node, place)))
        return node

    def verb(self, kind: str, verb: Verb | None = None) -> int:
        word, lemma = verb or self.rng.choice(self.lexicon.verbs[kind])
        node = self.say(word)
        self.facts.append((lemma, (node,)))
        return node

    def clause(
        self,
        kinds: list[str],
        pps: dict[str, int] | None = None,
        nouns: dict[str, str] | None = None,
        verb: Verb | None = None,
    ) -> int:
        """Clauses of these kinds, each inside the last. `pps` and `nouns`, by role, and `verb` go to the innermost."""
        kind, *inner = kinds
        depths, chosen = ({}, {}) if inner else (pps or {}, nouns or {})
        arguments: dict[str, int] = {}
        for slot in CLAUSES[kind].split():
            if slot in ROLES:
                pool = self.lexicon.things if slot == "theme" and self.rng.random() < 0.7 else self.lexicon.animate
                if pool is self.lexicon.animate and not depths.get(slot) and self.rng.random() < 0.4:
                    pool = self.lexicon.names or pool
                arguments[slot] = self.noun_phrase(chosen.get(slot) or self.rng.choice(pool), depths.get(slot, 0))
            elif slot == "VERB":
                event = self.verb(kind, None if inner else verb)
            elif slot == "INFINITIVE":
                arguments["xcomp"] = self.verb("infinitive")
                self.facts.append(("agent", (arguments["xcomp"], arguments["agent"])))
            elif slot == "CLAUSE":
                arguments["ccomp"] = self.clause(inner, pps, nouns, verb)
            else:
                self.say(slot)
        self.facts += [(role, (event, node)) for role, node in arguments.items()]
        return event

    def text(self) -> str:
        return finish(self.words)

    def lf(self) -> str:
        """In ReCOGS's order, and like ReCOGS with random variables."""
        name = self.rng.sample(range(max(60, len(self.words))), len(self.words))
        facts = sorted(self.facts, key=lambda fact: (not fact[0].startswith("nmod"), fact[1][0]))
        nouns = "".join(f"{noun} ( {name[node]} ) ; " for noun, node in self.nouns)
        return nouns + " AND ".join(f"{p} ( {' , '.join(str(name[x]) for x in nodes)} )" for p, nodes in facts)


def finish(words: list[str]) -> str:
    text = " ".join(words)
    return f"{text[0].upper()}{text[1:]} ."


def subject_role(kind: str) -> str:
    return CLAUSES[kind].split()[0]


@functools.cache
def corpus() -> dict[str, list[tuple[str, str, str]]]:
    """The builtin corpus, the same every time. Training has PPs on objects only, and recursion to depth 2."""
    rng, seen = random.Random(0), set()

    def rows(count: int, category: str, exposure: bool = False) -> list[tuple[str, str, str]]:
        made: list[tuple[str, str, str]] = []
        while len(made) < count:
            kind, cps, verb, nouns = rng.choice(SIMPLE), rng.choice((0, 0, 0, 0, 1, 1, 2)), None, {}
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
