"""Logical forms (LFs): parse one, decide whether two mean the same, and say why not. Standard library only.

Spaces never count. `;` and `AND` separate conjuncts. A variable is a number or `x _ N`; any other argument is a
constant. Two LFs match when a one-to-one renaming of variables makes their bags of conjuncts equal. A primitive
(`LAMBDA ...`, or a bare name) matches only itself, as does any output that is not an LF.
"""

import functools
import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

Conjunct = tuple[str, tuple[str, ...]]  # ("*cake", ("3",)), ("nmod.on", ("3", "6"))

_PREDICATE, _ARGUMENTS = r"\*?[^(),;*]+", r"[^(),;]+(?:,[^(),;]+)*"
_CONJUNCT = rf"{_PREDICATE}\({_ARGUMENTS}\)"
_WHOLE = re.compile(rf"{_CONJUNCT}(?:(?:;|AND){_CONJUNCT})*")
_PARTS = re.compile(r"([^(]+)\(([^)]+)\)(?:;|AND)?")
_BEGUN = re.compile(rf"(?:{_CONJUNCT}(?:;|AND))*(?:{_CONJUNCT}AN?|\*?[^(),;*]*(?:\([^();]*)?)")
_PRIMITIVE = re.compile(r"\s*(?:LAMBDA.+|\w+)\s*", re.DOTALL)
_ARGUMENT = re.compile(r"^LAMBDA|[(,](?:x_)?[0-9]+[,)]")
_SPECIAL = re.compile(r"</?s>|<pad>|<\|\w+\|>|\[(?:PAD|CLS|SEP|BOS|EOS)\]|<[bes]os>")
is_variable = re.compile(r"(?:x_)?[0-9]+").fullmatch
MAX_TRIED = 60_000  # conjuncts looked at by trial and error, which only two highly symmetric LFs need
RIVALS = 32  # of many conjuncts with one predicate, so many are tried as the partner of each


class TooSymmetric(ValueError):
    """Whether two LFs match could not be settled within MAX_TRIED."""


def squeeze(text: str) -> str:
    return "".join(text.split())


def is_primitive(lf: str) -> bool:
    return _PRIMITIVE.fullmatch(lf) is not None


def well_formed(lf: str) -> bool:
    return is_primitive(lf) or _WHOLE.fullmatch(squeeze(lf)) is not None


def has_variables(output: str) -> bool:
    """Whether this is meant as an LF, well formed or not: SCAN's actions and variable-free forms are not."""
    return _ARGUMENT.search(squeeze(output)) is not None


@functools.lru_cache(maxsize=4)  # scoring one row asks for the same two many times
def parse(lf: str) -> list[Conjunct] | None:
    """The conjuncts, or None for a primitive or for anything ill-formed."""
    if (text := squeeze(lf)).startswith("LAMBDA") or not _WHOLE.fullmatch(text):
        return None
    return [(predicate, tuple(arguments.split(","))) for predicate, arguments in _PARTS.findall(text)]


def spell(conjunct: Conjunct) -> str:
    """A conjunct spaced as the data sets space it."""
    text = f"{conjunct[0]}({','.join(conjunct[1])})"
    return " ".join(re.sub(r"([*.(),]|(?<=\bx)_(?=[0-9]))", r" \1 ", text).split())


# ---------------------------------------------------------------- semantic exact match

Fact = tuple[object, tuple[int, ...]]  # a label that holds all but the variables, and the variables


def exact_match(gold: str, prediction: str, ignore_case: bool = False) -> bool:
    if (a := parse(gold)) is None:
        return bool(gold.strip()) and string_match(gold, prediction, ignore_case)
    b = parse(prediction) or []
    return _same(_lower(a), _lower(b)) if ignore_case else _same(a, b)


def string_match(gold: str, prediction: str, ignore_case: bool = False) -> bool:
    """Spaces do not count in an LF. In any other output they count where they part two words."""
    spaceless = is_primitive(gold) or has_variables(gold)
    a, b = (squeeze(text) if spaceless else " ".join(re.findall(r"\w+|\S", text)) for text in (gold, prediction))
    return a.lower() == b.lower() if ignore_case else a == b


def _lower(conjuncts: list[Conjunct]) -> list[Conjunct]:
    return [(predicate.lower(), tuple(x.lower() for x in arguments)) for predicate, arguments in conjuncts]


def _same(a: list[Conjunct], b: list[Conjunct]) -> bool:
    if sorted(predicate for predicate, _ in a) != sorted(predicate for predicate, _ in b):
        return False
    left, right = _facts(a, 1), _facts(b, -1)
    return _guess(left) == _guess(right) or _isomorphic(left, right, [MAX_TRIED])


def _facts(conjuncts: list[Conjunct], sign: int) -> list[Fact]:
    """Number the variables, by first appearance with predicates sorted: 1, 2... on one side, -1, -2... on the other."""
    numbers: dict[str, int] = {}
    facts: list[Fact] = []
    for predicate, arguments in sorted(conjuncts, key=lambda conjunct: (len(conjunct[1]), conjunct[0])):
        constants, variables = [predicate], []
        for x in arguments:
            if x in numbers or is_variable(x):
                variables.append(numbers.setdefault(x, sign * (len(numbers) + 1)))
                x = ""
            constants.append(x)
        facts.append((tuple(constants), tuple(variables)))
    return facts


def _guess(facts: list[Fact]) -> Counter[Fact]:
    """The facts under the renaming 1 = -1, 2 = -2...: it proves most matches, and saves the search."""
    return Counter((label, tuple(map(abs, variables))) for label, variables in facts)


def _isomorphic(a: list[Fact], b: list[Fact], budget: list[int]) -> bool:
    """Colour the variables by their surroundings; fix those with only one partner; solve what is left in parts."""
    if len(a) != len(b):
        return False
    colour = _refine(a + b)
    if Counter(c for x, c in colour.items() if x > 0) != Counter(c for x, c in colour.items() if x < 0):
        return False
    size = Counter(colour.values())

    def unfixed(side: list[Fact]) -> list[Fact]:
        return [((label, *(colour[x] for x in xs)), tuple(x for x in xs if size[colour[x]] > 2)) for label, xs in side]

    a, b = unfixed(a), unfixed(b)
    if Counter(label for label, _ in a) != Counter(label for label, _ in b):
        return False
    parts, others = _components(a), _components(b)
    if len(parts) == len(others) == 1 and 2 not in size.values():  # all look alike: try each partner for one
        x = min((x for x in colour if x > 0), key=lambda x: size[colour[x]])
        partners = [y for y in colour if y < 0 and colour[y] == colour[x]]
        for y in partners:
            if _isomorphic([*a, ("tried", (x,))], [*b, ("tried", (y,))], budget):
                return True
            budget[0] -= len(a)
            if budget[0] < 0:
                raise TooSymmetric(f"the two LFs are too symmetric to compare within {MAX_TRIED:,} steps")
        return False
    waiting = defaultdict(list)
    for other in others:
        waiting[frozenset(Counter(label for label, _ in other).items())].append(other)
    for part in parts:  # matching is transitive, so the first partner that fits will do
        candidates = waiting[frozenset(Counter(label for label, _ in part).items())]
        if (found := next((i for i, b in enumerate(candidates) if _isomorphic(part, b, budget)), None)) is None:
            return False
        del candidates[found]
    return True


def _refine(facts: list[Fact]) -> dict[int, int]:
    """Split the variables into classes until those of one class have like surroundings.

    Only neighbours of recoloured variables are looked at again, and the largest part of a class keeps its colour,
    so a chain of n look-alikes takes about n steps and not n * n.
    """
    labels: dict[object, int] = {}
    around = defaultdict(list)
    for label, xs in facts:
        for place, x in enumerate(xs):
            around[x].append((labels.setdefault((label, place), len(labels)), xs))
    colour, members, stale = dict.fromkeys(around, 0), [set(around)], set(around)
    while stale:
        splits: dict[int, dict[object, set[int]]] = defaultdict(lambda: defaultdict(set))
        for x in stale:
            view = sorted((label, *(colour[y] for y in xs)) for label, xs in around[x])
            splits[colour[x]][tuple(view)].add(x)
        stale = set()
        for old, views in splits.items():
            for part in views.values():
                members[old] -= part
            members[old], *moved = sorted([members[old], *views.values()], key=len, reverse=True)
            for part in filter(None, moved):
                for x in part:
                    colour[x] = len(members)
                    stale.update(y for _, xs in around[x] for y in xs)
                members.append(part)
    return colour


def _components(facts: list[Fact]) -> list[list[Fact]]:
    """Group the facts that share variables. Facts without any are left out."""
    touching = defaultdict(list)
    for i, (_, xs) in enumerate(facts):
        for x in xs:
            touching[x].append(i)
    components = []
    while touching:
        found, frontier = set(), [next(iter(touching))]
        while frontier:
            for i in touching.pop(frontier.pop(), ()):
                found.add(i)
                frontier += facts[i][1]
        components.append([facts[i] for i in found])
    return components


# ---------------------------------------------------------------- an LF as a graph


class Graph(NamedTuple):
    """What an LF says, whether in COGS's style, `eat . agent ( x _ 1 , Emma )`, or in ReCOGS's."""

    nodes: list[tuple[str, str]]  # (lemma with any star, variable or constant)
    edges: list[tuple[str, str, str]]  # (role, from, to)


def is_cogs_style(conjuncts: Iterable[Conjunct]) -> bool:
    return any(
        arguments[0].startswith("x_") or ("." in predicate and not predicate.startswith("nmod."))
        for predicate, arguments in conjuncts
    )


def graph(conjuncts: list[Conjunct], prefixed: bool = True) -> Graph:
    """`prefixed` says whether an edge's predicate may begin with a lemma, as `eat . agent` does."""
    nodes, edges, implied = [], [], {}
    for predicate, arguments in conjuncts:
        if len(arguments) == 1:
            nodes.append((predicate, arguments[0]))
            continue
        if prefixed and "." in predicate and not predicate.startswith("nmod."):
            lemma, predicate = predicate.split(".", 1)
            if predicate.split(".")[0] != "nmod":
                implied[lemma, arguments[0]] = True
        edges.append((predicate, arguments[0], ",".join(arguments[1:])))
        implied |= {(x, x): True for x in arguments if not is_variable(x)}
    return Graph(nodes + list(implied), edges)


def depth(lf: str, role: str) -> int:
    """The longest chain of `ccomp` edges (CPs), of `nmod` edges with a preposition (PPs), or of `relative` clauses."""
    if ("nmod" if role == "relative" else role) not in lf:
        return 0
    edges = [(predicate.split("."), xs[0], xs[-1]) for predicate, xs in parse(lf) or [] if len(xs) > 1]
    if role == "relative":
        return _relative_depth([(name[-1] == "nmod", x, y) for name, x, y in edges if is_variable(y)])
    chain = [(x, y) for name, x, y in edges if role in (name[:-1] if role == "nmod" else name)]
    for length in range(len(chain)):
        ends = {y for _, y in chain}
        shorter = [(x, y) for x, y in chain if x in ends]
        if not shorter or len(shorter) == len(chain):  # the second: a ring
            return length + 1
        chain = shorter
    return 0


def _relative_depth(edges: list[tuple[bool, str, str]]) -> int:
    """Walk down from each noun that has a relative clause, never back to a node, and count the clauses entered."""
    below, deepest = defaultdict(list), 0
    for opens, x, y in edges:
        below[x].append((opens, y))
    for noun in {x for opens, x, _ in edges if opens}:
        level, queue = {noun: 0}, [noun]
        for x in queue:
            for opens, y in below[x]:
                if y not in level:
                    level[y] = level[x] + opens
                    queue.append(y)
        deepest = max(deepest, *level.values())
    return deepest


# ---------------------------------------------------------------- why two differ


def why(gold: str, prediction: str) -> str | None:
    """The main cause of a miss, or None for a match. Of several faults, the one that is tested first is named."""
    if exact_match(gold, prediction):
        return None
    a, b = parse(gold), parse(prediction)
    if exact_match(gold, prediction, ignore_case=True):
        return "letter case"
    if _SPECIAL.search(prediction) and not _SPECIAL.search(gold):
        return "special tokens"
    if not has_variables(gold) and not is_primitive(gold) and (a is None or "=" in gold):  # a mere string
        longer = len(prediction.split()) - len(gold.split())
        return "too long" if longer > 0 else "too short" if longer else "wrong word"
    if a is None:
        return "wrong word" if well_formed(prediction) else "ill-formed"
    if not has_variables(prediction) and re.search(r"\(\s*[\w. ]+=", prediction):
        return "variable-free"
    if b is None:
        begun = "(" in prediction and not is_primitive(prediction) and _BEGUN.fullmatch(squeeze(prediction))
        return "cut off" if begun else "ill-formed"
    if is_cogs_style(a) != is_cogs_style(b):
        return "other format"
    g, p = graph(_lower(a)), graph(_lower(b))
    if g.edges and not p.edges and len(b) < len(a):  # it stops among the nouns
        return "cut off"
    if _sharing(p) > _sharing(g):
        return "shared variable"
    if len(a) != len(b):
        return "missing conjunct" if len(b) < len(a) else "extra conjunct"
    if Counter(lemma.lstrip("*") for lemma, _ in g.nodes) != Counter(lemma.lstrip("*") for lemma, _ in p.nodes):
        return "wrong word"
    if _same(_plain(g, roles=True), _plain(p, roles=True)):
        stars = [[(lemma, (x,)) for lemma, x in side.nodes] + _plain(side, roles=True) for side in (g, p)]
        return "wrong word" if _same(*stars) else "definiteness"  # the first: a noun that COGS repeats in an nmod
    if _same(_plain(g, roles=False), _plain(p, roles=False)):
        return "wrong role"
    return "wrong attachment"


def _sharing(g: Graph) -> int:
    return len(set(g.nodes)) - len({x for _, x in g.nodes})


def _plain(g: Graph, roles: bool) -> list[Conjunct]:
    nodes: list[Conjunct] = [(lemma.lstrip("*"), (x,)) for lemma, x in g.nodes]
    return nodes + [(role if roles else "", (x, y)) for role, x, y in g.edges]


def difference(gold: str, prediction: str, ignore_case: bool = False) -> tuple[list[Conjunct], list[Conjunct]]:
    """The conjuncts that the prediction lacks, and those it adds, once its variables are named as gold's.

    A match has no difference. Otherwise the renaming is greedy, so another one may leave a smaller difference.
    """
    if exact_match(gold, prediction, ignore_case):
        return [], []
    a, b = parse(gold) or [], parse(prediction) or []
    if ignore_case:
        a, b = _lower(a), _lower(b)
    names = _align(a, b)
    renamed = Counter((predicate, tuple(names.get(x, x + "'") for x in arguments)) for predicate, arguments in b)
    return list((Counter(a) - renamed).elements()), list((renamed - Counter(a)).elements())


def _align(a: list[Conjunct], b: list[Conjunct]) -> dict[str, str]:
    """Pair variables one at a time. Each two conjuncts that could still agree vote, the more the surer they are."""
    names = {x: x for _, arguments in b for x in arguments if not is_variable(x)}
    taken, rivals, seen = set(names), Counter(p.lstrip("*") for p, _ in a), Counter[str]()
    alike, voters = defaultdict(list), defaultdict(list)
    for q, ys in b:
        alike[q.lstrip("*"), len(ys)].append(ys)
    for p, xs in ((p.lstrip("*"), xs) for p, xs in a):
        first = max(0, min(seen[p] - RIVALS // 2, len(alike[p, len(xs)]) - RIVALS))
        seen[p] += 1
        for ys in alike[p, len(xs)][first : first + RIVALS]:
            for link in (links := list(zip(ys, xs, strict=True))):
                voters[link].append((links, (2 if len(xs) == 1 else 1) / rivals[p]))

    def against(link: tuple[str, str]) -> float:
        return -sum(
            weight + sum(y in names for y, _ in links)
            for links, weight in voters[link]
            if all(names[y] == x if y in names else x not in taken and is_variable(x) for y, x in links)
        )

    order = {link: i for i, link in enumerate(voters)}
    heap = sorted((against(link), i, link) for link, i in order.items())
    while heap:
        then, i, (y, x) = heapq.heappop(heap)
        if y in names or not (now := against((y, x))):
            continue
        if now > then:  # it has lost votes since
            heapq.heappush(heap, (now, i, (y, x)))
            continue
        names[y] = x
        taken.add(x)
        for link in {link for links, _ in voters[y, x] for link in links if link[0] not in names}:
            heapq.heappush(heap, (against(link), order[link], link))
    return names


def conjunct_f1(gold: str, prediction: str, ignore_case: bool = False) -> float:
    """Partial credit: 1 for a match, 0 for an ill-formed prediction, else F1 over the conjuncts."""
    if (a := parse(gold)) is None or (b := parse(prediction)) is None:
        return float(exact_match(gold, prediction, ignore_case))
    return 2 * (len(a) - len(difference(gold, prediction, ignore_case)[0])) / (len(a) + len(b))
