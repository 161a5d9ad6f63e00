"""A small grammar that writes COGS-like sentences from a lexicon, with their LFs in ReCOGS's style."""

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
Verb = tuple[str, str]  # word, lemma


@dataclass(frozen=True)
class Lexicon:
    names: list[str]
    animate: list[str]
    things: list[str]
    places: dict[str, list[str]]  # by preposition
    verbs: dict[str, list[Verb]]  # by kind of clause, and "infinitive"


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
        depths = {} if inner else pps or {}
        chosen = {} if inner else nouns or {}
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
