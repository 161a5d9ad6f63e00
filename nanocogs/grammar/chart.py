"""Parse with an induced grammar: bottom up, so that recursion may run either way. Scores are log-probabilities."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations, count, product
from typing import Any, NamedTuple

from nanocogs.grammar.rules import (
    CLAUSE,
    CONSTANT,
    HEAD,
    NO_FORM,
    NOUN,
    START,
    Form,
    Grammar,
    Head,
    Rule,
    Tree,
    is_noun,
    shape,
)

MAX_STEPS = 1_500_000  # joins of two parts, for one sentence
UNSEEN = 0.5  # the count that all that a word or a rule was not seen with has to share
_GUESSED = UNSEEN**10  # the count of a word as a noun or a verb that training does not show it to be
STRAY = 0.1  # the weight given to a noun's being in any role, whatever its counts say
END = ("end",)
Symbol = str | tuple[Any, ...]  # a function word, (HEAD, category), or (category, the role it lacks, whether gapped)


class NoParse(Exception):
    """Why a sentence has no reading."""


class Variant(NamedTuple):
    """A rule with some choice of gaps, which is a plain context-free rule."""

    symbol: Symbol
    rule: Rule
    kept: list[int]  # the parts that are spoken
    lacks: int | None
    score: float


@dataclass(eq=False, slots=True)
class Prefix:
    """The rules share their beginnings, as a trie."""

    next: dict[tuple[Symbol, str], "Prefix"] = field(default_factory=dict)  # by the next part and its role
    ends: list[Variant] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Item:
    """All the ways to read some words as one phrase, or as one beginning of a rule."""

    best: float
    total: float
    ways: list[tuple[float, Any, Any]]  # (score, beginning, next part), or for a phrase (score, whole rule, Variant)
    head: Head | None = None  # of a word
    roles: dict[str, float] | None = None  # of a noun or its phrase: what each role adds to the score


WORD = Item(0.0, 0.0, [])


def add(items: dict[Any, Item], key: Any, best: float, total: float, first: Item, second: Any) -> None:
    if (item := items.get(key)) is None:
        items[key] = Item(best, total, [(best, first, second)])
    else:
        item.best = max(item.best, best)
        item.total = max(item.total, total) + math.log1p(math.exp(-abs(item.total - total)))
        item.ways.append((best, first, second))


def with_swaps(starts: dict[Rule, float]) -> dict[Rule, float]:
    """Words that alone tell two start rules apart may stand for each other in any."""
    swaps, more = set(), {}
    for a, b in combinations(starts, 2):
        differ = [(x, y) for x, y in zip(a.parts, b.parts, strict=False) if x != y]
        if len(a.parts) == len(b.parts) and len(differ) == 1 and all(isinstance(x, str) for x in differ[0]):
            swaps |= {differ[0], differ[0][::-1]}
    for rule, (old, new) in product(starts, sorted(swaps)):
        more[Rule(START, tuple(new if part == old else part for part in rule.parts))] = UNSEEN
    return more | starts


def usual_roles(grammar: Grammar) -> dict[str, dict[str, float]]:
    """For each noun, the log of how much likelier than other nouns it is to have each role."""
    nouns: dict[str, Counter[str]] = defaultdict(Counter)
    for (form, lemma, role), n in grammar.count("form", "lemma", "role").items():
        if form.category == NOUN and role:
            nouns[lemma][role] += n
    usual = sum(nouns.values(), Counter[str]())
    shares = {role: n / usual.total() for role, n in usual.items()}
    return {
        lemma: {r: math.log(STRAY + (1 - STRAY) * (own[r] / p + 1) / (own.total() + 1)) for r, p in shares.items()}
        for lemma, own in nouns.items()
    }


class Chart:
    def __init__(self, grammar: Grammar) -> None:
        self.grammar, self.rules, self.gaps = grammar, grammar.count("rule"), grammar.count("rule", "gap")
        self.forms, self.lemma_forms = grammar.count("form"), grammar.count("lemma", "form")
        self.sizes = Counter[Any]()  # by category, by word, and by what chooses a rule
        self.chosen = Counter[tuple[Any, Rule]]()
        self.senses: dict[str, dict[tuple[str, str], float]] = defaultdict(dict)  # word -> (category, lemma) -> count
        for use, n in grammar.uses.items():
            chooser = self.chooser(use.form, use.lemma)
            self.sizes.update({use.form.category: n, chooser: n})
            self.chosen[chooser, use.rule] += n
            sense = use.form.category, use.lemma
            self.senses[use.word][sense] = self.senses[use.word].get(sense, 0) + n
            if "lemmas" not in grammar.without:
                self.senses[use.lemma].setdefault(sense, UNSEEN)
        for word, lemma in grammar.guesses.items():
            self.senses[word].setdefault((CLAUSE, lemma), _GUESSED)
        self.function_words = grammar.function_words()
        self.phrases, self.sentences = Prefix(), Prefix()
        starts = {rule: float(n) for rule, n in self.rules.items() if rule.category == START}
        for rule, times in (starts if "swaps" in grammar.without else with_swaps(starts)).items():
            self.compile(rule, None, None, math.log(times / self.sizes[START]))
        slots = [slot for rule in self.rules for _, slot in rule.slots()]
        lacked, bound = {slot.lacks for slot in slots}, any(slot.binder and not slot.lacks for slot in slots)
        for rule in (rule for rule in self.rules if rule.category != START):
            lacking = [i for i, slot in rule.slots() if slot.role in lacked and rule.category == CLAUSE]
            gaps = self.gap_scores(rule) if bound and rule.category == CLAUSE else {}
            for lacks, (gap, score) in product([None, *lacking], [(None, 0.0), *gaps.items()]):
                if gap is None or gap != lacks:
                    self.compile(rule, lacks, gap, score)
        self.roles = {} if "usual roles" in grammar.without else usual_roles(grammar)
        self.cache: dict[tuple[Any, int], float] = {}

    @staticmethod
    def chooser(form: Form, lemma: str) -> Any:
        """What a rule's probability depends on: a clause's lemma, and a noun's form."""
        return (lemma,) if form.category == CLAUSE else form

    def gap_scores(self, rule: Rule) -> dict[int, float]:
        """A noun slot may be the gap, and a clause may hold it."""
        scores = {}
        for i, slot in rule.slots():
            assumed = ("any gap" if is_noun(slot.category) else "long gaps") not in self.grammar.without
            if (assumed or self.gaps[rule, i]) and (slot.lacks or not slot.binder):
                scores[i] = math.log((self.gaps[rule, i] + UNSEEN) / (self.rules[rule] + 1))
        return scores

    def compile(self, rule: Rule, lacks: int | None, gap: int | None, score: float) -> None:
        symbols: dict[int, tuple[Symbol, str]] = {i: (part, "") for i, part in enumerate(rule.parts)}
        if HEAD in rule.parts:
            symbols[rule.parts.index(HEAD)] = (HEAD, NOUN if is_noun(rule.category) else CLAUSE), ""
        lacked = ""
        for i, slot in rule.slots():
            symbols[i] = (slot.category, slot.lacks, i == gap or (bool(slot.binder) and not slot.lacks)), slot.role
            lacked = slot.role if i == lacks else lacked
            if i == lacks or (i == gap and is_noun(slot.category)):
                del symbols[i]
        prefix = self.sentences if rule.category == START else self.phrases
        for symbol in [*symbols.values(), (END, "")] if rule.category == START else symbols.values():
            prefix = prefix.next.setdefault(symbol, Prefix())
        prefix.ends.append(Variant((rule.category, lacked, gap is not None), rule, list(symbols), lacks, score))

    def rule_score(self, head: Head, variant: Variant) -> float:
        chooser, rule = self.chooser(head.form, head.lemma), variant.rule
        if (key := (chooser, id(variant))) not in self.cache:
            seen = self.chosen[chooser, rule]
            closed = "any rule" in self.grammar.without or (head.form.mark == CONSTANT and rule.slots())
            share = seen + (0 if closed else UNSEEN * self.rules[rule] / self.sizes[head.form.category])
            self.cache[key] = variant.score + math.log(share / (self.sizes[chooser] + UNSEEN)) if share else -math.inf
        return self.cache[key]

    def heads(self, words: list[str], positions: list[int]) -> Iterator[tuple[int, int, Item]]:
        """Each word as each head that it can be, with the span that its form takes. Any content word may be a noun."""
        lower = [*(word.lower() for word in words), ""]
        for i, word in enumerate(words):
            senses = self.senses.get(word, {})
            new = lower[i] not in self.function_words and all(category != NOUN for category, _ in senses)
            for (category, lemma), n in (senses | ({(NOUN, word): _GUESSED} if new else {})).items():
                for form, times in self.forms.items():
                    fits = form.before in ("", lower[i - 1]) and form.after in ("", lower[i + 1])
                    if form.category == category and fits and form.shape == shape(word):
                        share = self.lemma_forms[lemma, form] + UNSEEN * times / self.sizes[category]
                        score = math.log(min(n, share) / (sum(senses.values()) + UNSEEN))
                        head = Head(positions[i], word, lemma, form, new and category == NOUN)
                        roles = self.roles.get(lemma) if category == NOUN else None
                        yield i - bool(form.before), i + 1 + bool(form.after), Item(score, score, [], head, roles)

    def parse(self, sentence: list[str]) -> Item:
        """The forest of all readings. For each start, from the last, it finds the phrases by their ends."""
        positions = [i for i, word in enumerate(sentence) if word.lower() not in self.grammar.fillers]
        words, n, steps = [sentence[i] for i in positions], len(positions), 0
        found: list[dict[Symbol, list[tuple[int, Item]]]] = [{w.lower(): [(i + 1, WORD)]} for i, w in enumerate(words)]
        found += [{END: [(n + 1, WORD)]}, {}]
        for start, end, item in self.heads(words, positions):
            found[start].setdefault((HEAD, item.head and item.head.form.category), []).append((end, item))
        for start in reversed(range(n)):
            roots = [self.phrases] if start else [self.phrases, self.sentences]
            begun: dict[int, dict[tuple[Prefix, Item | None], Item]] = defaultdict(dict)  # by end, then with the head
            for root in roots:
                steps += extend(begun, root, None, WORD, found[start])
            for end in range(start + 1, n + 2):
                if not begun:
                    break
                if end not in begun:
                    continue
                for symbol, item in self.complete(begun[end]):
                    found[start].setdefault(symbol, []).append((end, item))
                    for root in roots:
                        extend(begun, root, None, WORD, {symbol: [(end, item)]})
                for (prefix, head), item in begun.pop(end).items():
                    steps += extend(begun, prefix, head, item, found[end])
                if steps > MAX_STEPS:
                    raise NoParse(f"it is too ambiguous: the search stops after {MAX_STEPS:,} steps")
        if whole := found[0].get((START, "", False)):
            return whole[0][1]
        raise NoParse(self.fault(words, found))

    def complete(self, begun: dict[tuple[Prefix, Item | None], Item]) -> list[tuple[Symbol, Item]]:
        """The phrases that end here. Noun phrases are kept apart by their heads, as each has its usual roles."""
        phrases: dict[tuple[Symbol, Item | None], Item] = {}
        for (prefix, word), item in begun.items():
            for variant in prefix.ends:
                score = self.rule_score(word.head, variant) if word and word.head else variant.score
                if score > -math.inf:
                    key = variant.symbol, word if word and word.roles else None
                    add(phrases, key, item.best + score, item.total + score, item, variant)
                    phrases[key].roles = word.roles if word else None
        return [(symbol, item) for (symbol, _), item in phrases.items()]

    def fault(self, words: list[str], found: list[dict[Symbol, list[tuple[int, Item]]]]) -> str:
        known = self.function_words | {word.lower() for word in self.senses}
        unknown = [word for word in words if word.lower() not in known]
        whole = {(rule.category, "", False) for rule in self.rules}
        spans = [(end - i, -i) for i, at in enumerate(found) for symbol in whole & at.keys() for end, _ in at[symbol]]
        size, start = max(spans, default=(0, 0))
        longest = " ".join(words[-start : size - start])
        causes = [f"training did not have {', '.join(map(repr, list(dict.fromkeys(unknown))[:5]))}"] if unknown else []
        causes += [f"the longest phrase found is {longest[:200]!r}" if longest else "no phrase was found"]
        return "; ".join(causes)


def extend(begun: dict[int, dict[Any, Item]], prefix: Prefix, head: Item | None, item: Item, found: Any) -> int:
    """Join the beginning of a rule to each part that can follow it. Returns how many there were."""
    steps = 0
    for (symbol, role), longer in prefix.next.items():
        for end, part in found.get(symbol, ()):
            key, fit = (longer, part if part.head else head), part.roles.get(role, 0.0) if part.roles else 0.0
            add(begun[end], key, item.best + part.best + fit, item.total + part.total + fit, item, part)
            steps += 1
    return steps


def readings(forest: Item) -> Iterator[tuple[float, Tree]]:
    """Every tree with its probability, the likeliest first. Each differs from an earlier one by one more choice."""
    order = count()
    heap: list[tuple[float, int, dict[Item, Any], int]] = [(0.0, next(order), {}, 0)]
    while heap:
        loss, _, choices, settled = heapq.heappop(heap)
        tree, taken = unpack(forest, choices)
        yield math.exp(min(0.0, forest.best - loss - forest.total)), tree
        for i, (item, chosen) in enumerate(taken[settled:], settled):
            for way in item.ways:
                if way is not chosen:
                    heapq.heappush(heap, (loss + item.best - way[0], next(order), choices | {item: way}, i + 1))


def unpack(forest: Item, choices: dict[Item, Any]) -> tuple[Tree, list[tuple[Item, Any]]]:
    """The tree that takes these ways, and the best way elsewhere. Also each item met, in order, with its way."""
    taken: list[tuple[Item, Any]] = []

    def take(item: Item) -> Any:
        taken.append((item, choices.get(item) or max(item.ways, key=lambda way: way[0])))
        return taken[-1][1]

    top: dict[int, Tree] = {}
    queue = [(forest, top, 0)]
    for phrase, above, place in queue:
        _, item, variant = take(phrase)
        parts: list[Item] = []
        while item is not WORD:
            _, item, part = take(item)
            parts.insert(0, part)
        head = next((part.head for part in parts if part.head), Head(0, "", "", NO_FORM))
        above[place] = Tree(variant.rule, head, variant.lacks, {})
        queue += [(part, above[place].below, i) for i, part in zip(variant.kept, parts, strict=False) if part.ways]
    return top[0], taken
