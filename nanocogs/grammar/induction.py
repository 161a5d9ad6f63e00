"""Read a grammar off pairs of sentence and LF. It knows no word, no role and no word order: see docs/grammar.md."""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher
from itertools import pairwise, permutations, product
from typing import NamedTuple

from data import Conjunct, Row, is_primitive, is_variable, parse, squeeze, words
from evaluate import graph
from nanocogs.grammar import vetting
from nanocogs.grammar.rules import CLAUSE, HEAD, ITSELF, NOUN, START, Form, Grammar, Rule, Slot, Use, shape
from nanocogs.parsers.tags import CONSTANT, IMPLIED, PLAIN, STARRED

MAX_WORDS = 500
MAX_PLACINGS, MAX_TRIED = 2000, 50  # ways to match a row's like nodes to its like words: listed, and read
ALWAYS = 0.9  # the share of cases that counts as all of them
_COMMON = 0.02  # the share of nouns that a role must have, to tell which words belong to nouns
_NO_WORD = "a node has no word"
Place = dict[str, int]  # each node's word
Piece = tuple[int, int, Slot]  # the words from one position up to another, and what they are in the rule


class NoRule(Exception):
    """Why a training row gives none."""


class Pair(NamedTuple):
    words: list[str]
    nodes: dict[str, tuple[str, str]]  # variable -> lemma, mark
    edges: list[tuple[str, str, str]]  # role, from, to; it may lead to a sign such as ?, which is no node


def pair_of(sentence: list[str], conjuncts: list[Conjunct], prefixed: bool) -> Pair:
    if len(sentence) > MAX_WORDS:
        raise NoRule(f"over {MAX_WORDS} words")
    g = graph(conjuncts, prefixed)
    declared = {xs[0]: STARRED if name[0] == "*" else PLAIN for name, xs in conjuncts if len(xs) == 1}
    lemmas = dict.fromkeys((x, name.lstrip("*")) for name, x in g.nodes if is_variable(x))
    nodes = {x: (lemma, declared.get(x, IMPLIED)) for x, lemma in lemmas}
    one_each = len(nodes) == len(lemmas) and len(declared) + sum(len(xs) == 2 for _, xs in conjuncts) == len(conjuncts)
    edges: list[tuple[str, str, str]] = []
    for role, x, y in g.edges:
        if not is_variable(y) and y[0].isalnum():  # a node for each mention, as the sentence may have it twice
            mention = f"{y} {len(edges)}"
            nodes[mention] = y, CONSTANT
            y = mention
        edges.append((role, x, y))
    loose = any(not role or x not in nodes or (is_variable(y) and y not in nodes) for role, x, y in edges)
    if loose or not nodes or not one_each:
        raise NoRule("the LF is not one predicate a variable, joined by roles")
    return Pair(sentence, nodes, edges)


# ---------------------------------------------------------------- words


def find_lemmas(pairs: Sequence[Pair]) -> dict[str, str]:
    """A word stands for the lemma that comes with it in most rows, and that no other word accounts for."""
    rows = defaultdict(list)  # by word: how often a row has it, and that row's lemmas that have no word yet
    itself = Counter[str]()  # the rows in which a word is its own lemma
    for pair in pairs:
        sentence = Counter(pair.words)
        lemmas = Counter([lemma for lemma, _ in pair.nodes.values()])
        names = {lemma for lemma, mark in pair.nodes.values() if mark == CONSTANT and lemma in sentence}
        unmet = {x: n - sentence[x] for x, n in lemmas.items() if n > sentence[x] and x not in names}
        for word, times in sentence.items():
            if word in lemmas:
                itself[word] += 1
            else:
                rows[word].append((times, unmet))
    ruled_out = {word for word in rows if len(rows[word]) < min(vetting.ENOUGH, itself[word] / vetting.ODDS)}
    found: dict[str, str] = {}
    # Clear cases choose first; then words that are spelt like their lemma; then common words before rare ones.
    for share, least_alike in product((ALWAYS, 0.5), (0.5, 0)):
        for word in sorted(rows.keys() - found.keys() - ruled_out, key=lambda word: (-len(rows[word]), word)):
            votes = Counter(lemma for _, unmet in rows[word] for lemma, n in unmet.items() if n > 0)
            fits = [lemma for lemma, n in votes.items() if n >= share * len(rows[word])]
            if 2 * max(votes.values(), default=0) < len(rows[word]):
                ruled_out.add(word)
            alike, lemma = max(((SequenceMatcher(None, word, x).ratio(), x) for x in fits), default=(-1, ""))
            if alike >= least_alike:
                found[word] = lemma
                for times, unmet in rows[word]:
                    unmet[lemma] = unmet.get(lemma, 0) - times
    return found


def find_fillers(pairs: Sequence[Pair], content: set[str]) -> list[str]:
    """The function words that stand on both sides of most other function words."""
    beside = {(a, b) for pair in pairs for a, b in pairwise(pair.words)}
    beside = {(a.lower(), b.lower()) for a, b in beside if a not in content and b not in content}
    known = {word for two in beside for word in two}
    both = Counter(a for a, b in beside if a != b and (b, a) in beside)
    return sorted(word for word, count in both.items() if count >= max(3, len(known) / 2))


def placings(pair: Pair, lemmas: dict[str, str]) -> list[Place]:
    """Each way to give every node a word, those with the shortest edges first."""
    groups, spots = defaultdict(list), defaultdict(list)
    for x, (lemma, mark) in pair.nodes.items():
        groups[lemma, mark == CONSTANT].append(x)
    for i, word in enumerate(pair.words):
        spots[word].append(i)
        if lemmas.get(word, word) != word:
            spots[lemmas[word]].append(i)
    ways: list[Iterable[tuple[int, ...]]] = []
    count = 1
    for (lemma, constant), xs in groups.items():  # the mentions of a constant may share a word
        ways.append(product(spots[lemma], repeat=len(xs)) if constant else permutations(spots[lemma], len(xs)))
        count *= len(spots[lemma]) ** len(xs) if constant else math.perm(len(spots[lemma]), len(xs))
    if not 0 < count <= MAX_PLACINGS:
        raise NoRule("too many like words" if count else _NO_WORD)
    nodes = [x for xs in groups.values() for x in xs]
    places = [dict(zip(nodes, sum(way, ()), strict=True)) for way in product(*ways)]
    if count > 1:
        places.sort(key=lambda place: sum(abs(place[x] - place[y]) for _, x, y in pair.edges if y in place))
    return places


# ---------------------------------------------------------------- categories


class Categories:
    """A role leads to nouns if a good share of its nodes have no edges of their own. Any other leads to clauses."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        edges, leaves, sources = Counter[str](), Counter[str](), Counter[tuple[str, bool]]()
        for pair in pairs:
            heads = {x for _, x, _ in pair.edges}
            for role, _, y in pair.edges:
                edges[role] += 1
                leaves[role] += y not in heads
        self.to_nouns = {role for role in edges if leaves[role] > (1 - ALWAYS) * edges[role]}
        for pair in pairs:
            reached = {y: role in self.to_nouns for role, _, y in pair.edges}
            sources.update((role, reached[x]) for role, x, _ in pair.edges if x in reached)
        self.of_nouns = {role for role in edges if sources[role, True] > sources[role, False]}

    def of(self, pair: Pair) -> dict[str, str]:
        """A node goes by the role that reaches it, or else by the roles that it has."""
        nouns = dict.fromkeys(pair.nodes, True) | {x: False for role, x, _ in pair.edges if role not in self.of_nouns}
        nouns |= {y: role in self.to_nouns for role, _, y in pair.edges if y in nouns}
        return {x: NOUN if noun else CLAUSE for x, noun in nouns.items()}


def find_noun_words(placed: Iterable[tuple[Pair, Place]], categories: Categories) -> set[tuple[str, int]]:
    """The function words that belong to a noun, each with its side: always beside one, and under several roles."""
    seen, roles = Counter[str](), Counter[str]()
    beside: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)  # by word and side: the roles of its nouns
    for pair, place in placed:
        taken = set(place.values())
        heads = {x for _, x, _ in pair.edges}
        free = {i: word.lower() for i, word in enumerate(pair.words) if i not in taken}
        bare = {y: role for role, _, y in pair.edges if y not in heads and role not in categories.of_nouns}
        seen.update(free.values())
        for i, x in {place[x]: x for x, category in categories.of(pair).items() if category == NOUN}.items():
            roles[bare.get(x, "")] += 1
            for side in (side for side in (-1, 1) if i + side in free):
                beside[free[i + side], side][bare.get(x, "")] += 1
    # Wrong rows put any word beside any role now and then. So a role must be common, and have its share of the word.
    shares = {role: n / roles.total() for role, n in roles.items() if role and n >= _COMMON * roles.total()}
    found = set()
    for (word, side), own in beside.items():
        under = [role for role, share in shares.items() if own[role] >= share * own.total() / 4]
        if own.total() >= ALWAYS * seen[word] and len(under) >= min(3, len(shares)):
            found.add((word, side))
    return found


# ---------------------------------------------------------------- rules


def walk(edges: dict[int, list[tuple[str, int | str]]], roots: list[int]) -> dict[int, tuple[str, int]]:
    """Breadth first: each node with the role and the node that first reach it. Any other edge is a gap."""
    parent, queue = dict.fromkeys(roots, ("", -1)), list(roots)
    for i in queue:
        for role, j in edges[i]:
            if isinstance(j, int) and j not in parent:
                parent[j] = role, i
                queue.append(j)
    return parent


@functools.lru_cache(maxsize=1000)
def _roles(rule: Rule) -> tuple[str, ...]:
    return tuple(sorted(slot.role for _, slot in rule.slots()))


class Reader:
    """Turns a placed pair into uses of rules. It keeps the rules so far, to explain clauses that have a gap."""

    def __init__(self, grammar: Grammar, categories: Categories, noun_words: set[tuple[str, int]]) -> None:
        self.grammar, self.categories, self.noun_words = grammar, categories, noun_words
        self.rules: dict[tuple[str, ...], Counter[Rule]] = defaultdict(Counter)  # by their roles
        self.known: set[Rule | Form] = set()
        self._shared: dict[Use, Use] = {}  # one copy of each, as every row's are kept

    def keep(self, uses: list[Use]) -> None:
        self.grammar.uses.update(uses)
        for use in uses:
            self.rules[_roles(use.rule)][use.rule] += 1
            self.known |= {use.rule, use.form}

    def read(self, pair: Pair, place: Place) -> list[Use]:
        nodes = {place[x]: node for x, node in pair.nodes.items()}
        category = {place[x]: kind for x, kind in self.categories.of(pair).items()}
        edges: dict[int, list[tuple[str, int | str]]] = {i: [] for i in category}
        for role, x, y in pair.edges:
            edges[place[x]].append((role, place.get(y, y)))
        sources = sorted(edges.keys() - {place.get(y) for _, _, y in pair.edges})
        trees = (walk(edges, roots) for roots in [sources, *([i] for i in edges if category[i] == NOUN)])
        parent = next((tree for tree in trees if len(tree) == len(edges)), None)
        if not parent:
            raise NoRule("no node reaches all others")
        free = {i: word.lower() for i, word in enumerate(pair.words) if i not in edges}
        forms = {i: self.form(free, i, category[i], pair.words[i], mark) for i, (_, mark) in sorted(nodes.items())}
        pieces = {i: [(i - bool(form.before), i + 1 + bool(form.after), HEAD)] for i, form in forms.items()}
        pieces[-1] = []
        passed: dict[int, list[tuple[Slot, int | str]]] = defaultdict(list)  # gaps from below, with their fillers
        uses = []
        for i, (role, above) in reversed(parent.items()):
            kind = f"{NOUN}.{role}" if category[i] == NOUN and "one noun" in self.grammar.without else category[i]
            start, end = min(pieces[i])[0], max(pieces[i])[1]
            rule = Rule(kind, in_order(pieces[i], free, start, end))
            missing = {r: j for r, j in edges[i] if not isinstance(j, int) or parent[j] != (r, i)}
            if missing:
                rule, start, end = self.explain(rule, list(missing), free, start, end)
            slot, gaps = Slot(role, kind), passed[i]
            for part in (part for _, part in rule.slots() if part.role in missing):
                sister = next((r for r, j in edges.get(above, []) if j == missing[part.role]), "")
                if sister and not slot.lacks:
                    slot = slot._replace(binder=sister, lacks=part.role)
                else:
                    gaps.append((part, missing[part.role]))
            if gaps and (len(gaps) > 1 or kind != CLAUSE or (above < 0 and isinstance(gaps[0][1], int))):
                raise NoRule("a gap that nothing binds")
            if gaps and not slot.lacks and (above < 0 or gaps[0][1] == above):
                slot = slot._replace(binder=str(gaps[0][1]) if above < 0 else ITSELF)
            elif gaps:
                passed[above].append((slot, gaps[0][1]))
            pieces[above].append((start, end, slot))
            gap = rule.parts.index(gaps[0][0]) if gaps else None
            uses.append(Use(rule, gap, forms[i], pair.words[i], nodes[i][0], role))
        return [*uses, Use(Rule(START, in_order(pieces[-1], free, 0, len(pair.words))))]

    def form(self, free: dict[int, str], i: int, category: str, word: str, mark: str) -> Form:
        """It takes the noun's own function words out of `free`."""
        before, after = (
            free.pop(i + side) if category == NOUN and (free.get(i + side), side) in self.noun_words else ""
            for side in (-1, 1)
        )
        return Form(category, before, after, shape(word), mark)

    def lesson(self, pair: Pair, places: list[Place]) -> list[Use]:
        """Of the first placing that can be read. A row that can be placed in several ways only adds to known rules."""
        for place in places:
            try:
                uses = self.read(pair, place)
                if len(places) == 1 or all({use.rule, use.form} <= self.known for use in uses):
                    return [self._shared.setdefault(use, use) for use in uses]
                cause = "like words, in a rule that no clearer row has"
            except NoRule as why:
                cause = str(why)
        raise NoRule(cause)

    def explain(self, seen: Rule, gaps: list[str], free: dict[int, str], start: int, end: int) -> tuple[Rule, int, int]:
        """The known rule that, less these slots, is this clause. Of several, the one that takes most words."""
        found = []
        for rule, count in self.rules[tuple(sorted([*gaps, *_roles(seen)]))].items():
            rest = tuple(part for part in rule.parts if isinstance(part, str) or part.role not in gaps)
            for left in range(len(rest) - len(seen.parts) + 1):
                a, b = start - left, end + len(rest) - len(seen.parts) - left
                around = *map(free.get, range(a, start)), *seen.parts, *map(free.get, range(end, b))
                if (rule.category, rest) == (seen.category, around):
                    found.append((b - a, count, rule, a, b))
        if not found:
            raise NoRule("a clause with a gap is like no whole clause")
        commonest = max(count for _, count, *_ in found)
        found = [item for item in found if vetting.ODDS * item[1] > commonest]  # the others may be of wrong rows
        return max(found, key=lambda item: item[:2])[2:]

    def primitive(self, word: str, lf: str) -> Use:
        """It counts for the commonest rule that has its roles."""
        conjuncts = parse(re.sub(r"LAMBDA\w+\.", "", squeeze(lf)))
        roles = [name.partition(".")[2] if self.grammar.prefixed else name for name, xs in conjuncts if len(xs) > 1]
        rules = [rule for rule, _ in self.rules[tuple(sorted(roles))].most_common() if rule.category != START]
        forms = [form for form in self.known if isinstance(form, Form) and form.shape == shape(word)]
        forms = [form for form in forms if rules and rules[0].category.startswith(form.category)]
        if not forms:
            raise NoRule("a lone word with roles that no rule has")
        form = min(forms, key=lambda form: ((form.mark == CONSTANT) == bool(conjuncts), form.mark, form))
        return Use(rules[0], None, form, word, conjuncts[0][0].partition(".")[0] if conjuncts else lf.strip())


def in_order(pieces: list[Piece], free: dict[int, str], start: int, end: int) -> tuple[str | Slot, ...]:
    """The parts of a rule: its pieces, and the function words between them."""
    parts: list[str | Slot] = []
    for a, b, slot in [*sorted(pieces), (end, end, HEAD)]:
        if a < start or any(i not in free for i in range(start, a)):
            raise NoRule("a phrase is not in one piece")
        parts += [*(free[i] for i in range(start, a)), slot]
        start = b
    return tuple(parts[:-1])


def count_gaps(pair: Pair, place: Place) -> int:
    roots = pair.nodes.keys() - {y for _, _, y in pair.edges}
    return len(pair.edges) - len(set(place.values())) + max(1, len(roots))


class Induced(NamedTuple):
    grammar: Grammar
    no_rule: dict[Row, str]  # the rows that gave none, each with the cause
    outvoted: dict[Row, str]  # the rows that were left out as they disagree with the rest


@contextmanager
def _noting(causes: dict[Row, str], row: Row) -> Iterator[None]:
    try:
        yield
    except NoRule as why:
        causes[row] = str(why)


def _empty_grammar(lfs: Iterable[list[Conjunct]], without: Sequence[str]) -> Grammar:
    """With the notation that most edges have."""
    edges = [(predicate, xs[0]) for conjuncts in lfs for predicate, xs in conjuncts if len(xs) == 2]
    prefixed = sum("." in predicate for predicate, _ in edges) > ALWAYS * len(edges)
    variables = Counter(x.rstrip("0123456789") for _, x in edges)
    return Grammar(prefixed, max(variables, key=variables.__getitem__, default=""), without=list(without))


def learn(rows: Sequence[Row], without: Sequence[str] = ()) -> Induced:
    """Find the words, read each row's rules, and then take back what the rows that disagree with the rest taught."""
    copies = Counter(rows)
    lone = dict.fromkeys(row for row in copies if is_primitive(row.lf) and len(words(row.sentence)) == 1)
    parsed = {row: list(parse(row.lf)) for row in copies if row not in lone}
    grammar = _empty_grammar(parsed.values(), without)
    no_rule: dict[Row, str] = {}
    pairs = {}
    for row, conjuncts in parsed.items():
        with _noting(no_rule, row):
            pairs[row] = pair_of(words(row.sentence), conjuncts, grammar.prefixed)

    lemmas = find_lemmas(list(pairs.values()))
    categories = Categories(list(pairs.values()))
    if "fillers" not in without:
        content = {*lemmas, *(lemma for pair in pairs.values() for lemma, _ in pair.nodes.values())}
        grammar.fillers = find_fillers(list(pairs.values()), content)
    places = {}
    for row, pair in pairs.items():
        pairs[row] = pair._replace(words=[word for word in pair.words if word.lower() not in grammar.fillers])
        with _noting(no_rule, row):
            places[row] = placings(pairs[row], lemmas)[:MAX_TRIED]
    sure = [(pairs[row], ways[0]) for row, ways in places.items() if len(ways) == 1]
    reader = Reader(grammar, categories, set() if "noun words" in without else find_noun_words(sure, categories))

    # Rows with one placing come first, and whole clauses before those with gaps.
    order = sorted(places, key=lambda row: (len(places[row]) > 1, count_gaps(pairs[row], places[row][0])))
    lessons: vetting.Lessons = {}
    for row in order:
        with _noting(no_rule, row):
            lessons[row] = reader.lesson(pairs[row], places[row]) * copies[row]
            reader.keep(lessons[row])
    outvoted = vetting.wrong_rules(grammar, lessons)

    doubted = Counter(use for row in outvoted for use in lessons[row])
    reader.known = {use.form for use in grammar.uses - doubted}  # the forms that lone words may take
    for row in lone:
        grammar.primitives[row.sentence] = row.lf
        with _noting(no_rule, row):
            lessons[row] = [reader.primitive(row.sentence, row.lf)] * copies[row]
            reader.keep(lessons[row])
    outvoted |= vetting.wrong_lemmas(grammar, lessons, noisy=_NO_WORD in no_rule.values())
    grammar.uses -= Counter(use for row in outvoted for use in lessons[row])
    grammar.guesses = vetting.guess_verbs(grammar, [*no_rule, *outvoted])
    return Induced(grammar, no_rule, outvoted)


def induce(rows: Sequence[Row], without: Sequence[str] = ()) -> tuple[Grammar, Counter[str]]:
    """The grammar, and how many rows gave no rule, by cause."""
    grammar, no_rule, _ = learn(rows, without)
    return grammar, Counter(no_rule.values())
