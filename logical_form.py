"""Logical forms (LFs): decide whether two mean the same, which is the paper's metric. Standard library only.

"The cat slept" has the LF on the left: 3 is a cat, 7 is a sleeping, and 3 is the agent of 7. Each of the three terms
is a conjunct. The star marks "the", and `nmod . on ( 3 , 6 )` would say that 3 is on 6.

    * cat ( 3 ) ; sleep ( 7 ) AND agent ( 7 , 3 )    matches    sleep ( 1 ) AND agent ( 1 , 2 ) AND * cat ( 2 )

Spaces never count. `;` and `AND` separate conjuncts. A variable is a number or `x _ N`; any other argument is a
constant. Two LFs match when a one-to-one renaming of variables makes their bags of conjuncts equal. A primitive
(`LAMBDA ...`, or a bare name) matches only itself, as does any output that is not an LF.

The first section is the metric. The others can be skipped: the search that hard cases need, an LF's structure, and
the explaining of misses.
"""

import functools
import heapq
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

Conjunct = tuple[str, tuple[str, ...]]  # a predicate and its arguments: ("*cake", ("3",)), ("nmod.on", ("3", "6"))
# A conjunct as (label, variables), with the variables blanked out of the label, and numbered:
# theme ( 7 , Emma ) may become (("theme", "", "Emma"), (2,)).
Fact = tuple[object, tuple[int, ...]]

# These patterns are for text without spaces.
_CONJUNCT = r"\*?[^(),;*]+\([^(),;]+(?:,[^(),;]+)*\)"  # *cake(3), nmod.on(3,6)
_WHOLE_LF = re.compile(rf"{_CONJUNCT}(?:(?:;|AND){_CONJUNCT})*")
_PREDICATE_AND_ARGUMENTS = re.compile(r"([^(]+)\(([^)]+)\)(?:;|AND)?")
is_variable = re.compile(r"(?:x_)?[0-9]+").fullmatch

# ---------------------------------------------------------------- semantic exact match


def exact_match(gold: str, prediction: str, ignore_case: bool = False) -> bool:
    """Whether the two are the same but for the order of their conjuncts and the names of their variables."""
    expected = parse(gold)
    if expected is None:  # there are no conjuncts to compare
        if has_variables(gold):  # a LAMBDA form, in which no space counts
            return string_match(squeeze(gold), squeeze(prediction), ignore_case)
        return bool(gold.strip()) and string_match(gold, prediction, ignore_case)  # a name, or plain text
    if ignore_case:
        return _same(parse(_lower(gold)) or expected, parse(_lower(prediction)) or [])
    return _same(expected, parse(prediction) or [])


def parse(lf: str) -> list[Conjunct] | None:
    """The conjuncts, or None for a primitive or for anything ill-formed."""
    return list(_conjuncts(lf)) or None  # a copy, which the caller may change


@functools.lru_cache(maxsize=4)  # scoring one row asks for the same two many times
def _conjuncts(lf: str) -> tuple[Conjunct, ...]:
    text = squeeze(lf)
    if text.startswith("LAMBDA") or not _WHOLE_LF.fullmatch(text):
        return ()
    pairs = _PREDICATE_AND_ARGUMENTS.findall(text)
    return tuple([(predicate, tuple(arguments.split(","))) for predicate, arguments in pairs])


def _same(a: list[Conjunct], b: list[Conjunct]) -> bool:
    """Whether some one-to-one renaming of variables turns one bag of conjuncts into the other."""
    if sorted(predicate for predicate, _ in a) != sorted(predicate for predicate, _ in b):
        return False
    left = _facts(a, sign=1)
    right = _facts(b, sign=-1)  # so that the search can tell whose a variable is
    if _unsigned(left) == _unsigned(right):  # usually, numbering the variables in order makes the two equal
        return True
    return _isomorphic(left, right, [MAX_TRIED])


def _facts(conjuncts: list[Conjunct], sign: int) -> list[Fact]:
    """Sort the conjuncts, and number their variables as they first appear: 1, 2... or -1, -2..."""
    numbers: dict[str, int] = {}
    facts: list[Fact] = []
    for predicate, arguments in sorted(conjuncts, key=lambda conjunct: (len(conjunct[1]), conjunct[0])):
        label = [predicate]
        variables = []
        for argument in arguments:
            if argument not in numbers and is_variable(argument):
                numbers[argument] = sign * (len(numbers) + 1)
            if argument in numbers:
                variables.append(numbers[argument])
                label.append("")  # marks the variable's place
            else:
                label.append(argument)
        facts.append((tuple(label), tuple(variables)))
    return facts


def _unsigned(facts: list[Fact]) -> Counter[Fact]:
    return Counter((label, tuple(map(abs, variables))) for label, variables in facts)


def _lower(lf: str) -> str:
    """In lower case, but for its keywords."""
    text = re.sub(r"\)\s*and", ") AND", lf.lower())
    return re.sub(r"^\s*lambda(?=\s*\w\s*\.)", "LAMBDA", text)


def string_match(gold: str, prediction: str, ignore_case: bool = False) -> bool:
    """The same text. White space counts where it parts two words, and not beside a punctuation mark or a symbol."""
    if ignore_case:
        gold, prediction = gold.lower(), prediction.lower()
    if squeeze(gold) != squeeze(prediction):
        return False
    return gold == prediction or _words_and_marks(gold) == _words_and_marks(prediction)


def _words_and_marks(text: str) -> list[str]:
    marks = {ord(c): f" {c} " for c in set(text) if unicodedata.category(c)[0] in "PS"}  # Punctuation, Symbol
    return text.translate(marks).split()


def squeeze(text: str) -> str:
    """Without any white space."""
    return "".join(text.split())


def has_variables(output: str) -> bool:
    """Whether this is meant as an LF, well formed or not: SCAN's actions and variable-free forms are not."""
    return re.search(r"^LAMBDA|[(,](?:x_)?[0-9]+[,)]", squeeze(output)) is not None


def is_primitive(lf: str) -> bool:
    """Whether this is the LF of a lone word: `LAMBDA a . shark ( a )`, or a name."""
    return re.fullmatch(r"(?s)LAMBDA.+|\w+", lf.strip()) is not None


def well_formed(lf: str) -> bool:
    return is_primitive(lf) or _WHOLE_LF.fullmatch(squeeze(lf)) is not None


# ---------------------------------------------------------------- the search for a renaming
# With two cats in one sentence, sorting cannot tell which is which. That is graph isomorphism.

MAX_TRIED = 60_000  # conjuncts looked at by trial and error, which only two highly symmetric LFs need


class TooSymmetric(ValueError):
    """Whether two LFs match could not be settled within MAX_TRIED."""


def _isomorphic(a: list[Fact], b: list[Fact], budget: list[int]) -> bool:
    """Colour the variables by their surroundings; fix those with only one partner; solve what is left in parts.

    The variables of `a` are positive, and those of `b` negative. `budget` holds the number of steps that are left.
    """
    if len(a) != len(b):
        return False
    colour = _refine(a + b)
    if Counter(c for x, c in colour.items() if x > 0) != Counter(c for x, c in colour.items() if x < 0):
        return False
    size = Counter(colour.values())  # a colour of size 2 is one variable and its partner

    def without_fixed(fact: Fact) -> Fact:
        label, variables = fact
        colours = [colour[x] for x in variables]
        return (label, *colours), tuple(x for x in variables if size[colour[x]] > 2)

    a = list(map(without_fixed, a))
    b = list(map(without_fixed, b))
    if _labels(a) != _labels(b):
        return False
    parts_a, parts_b = _components(a), _components(b)
    if len(parts_a) != 1 or len(parts_b) != 1 or 2 in size.values():
        return _parts_pair_up(parts_a, parts_b, budget)

    # Nothing was fixed, and nothing fell apart: take one variable, and try each of its possible partners.
    chosen = min((x for x in colour if x > 0), key=lambda x: size[colour[x]])
    partners = [y for y in colour if y < 0 and colour[y] == colour[chosen]]
    for partner in partners:
        if _isomorphic([*a, ("tried", (chosen,))], [*b, ("tried", (partner,))], budget):
            return True
        budget[0] -= len(a)
        if budget[0] < 0:
            raise TooSymmetric(f"the two LFs are too symmetric to compare within {MAX_TRIED:,} steps")
    return False


def _labels(facts: list[Fact]) -> frozenset[tuple[object, int]]:
    return frozenset(Counter(label for label, _ in facts).items())


def _parts_pair_up(parts_a: list[list[Fact]], parts_b: list[list[Fact]], budget: list[int]) -> bool:
    """Matching is transitive, so each part may take the first partner that fits."""
    waiting = defaultdict(list)
    for part in parts_b:
        waiting[_labels(part)].append(part)
    for part in parts_a:
        candidates = waiting[_labels(part)]
        partner = next((other for other in candidates if _isomorphic(part, other, budget)), None)
        if partner is None:
            return False
        candidates.remove(partner)
    return True


def _refine(facts: list[Fact]) -> dict[int, int]:
    """Colour refinement: split the variables into colours until those of one colour have like surroundings.

    Only neighbours of recoloured variables are looked at again, and the largest part of a colour keeps it,
    so a chain of n look-alikes takes about n steps and not n * n.
    """
    roles: dict[object, int] = {}  # a number for each place in each label
    around = defaultdict(list)  # for each variable: its role in each of its facts, and that fact's variables
    for label, variables in facts:
        for place, x in enumerate(variables):
            role = roles.setdefault((label, place), len(roles))
            around[x].append((role, variables))
    colour = dict.fromkeys(around, 0)
    members = [set(around)]  # of each colour
    stale = set(around)
    while stale:
        by_view: dict[int, dict[object, set[int]]] = defaultdict(lambda: defaultdict(set))
        for x in stale:
            view = sorted((role, *(colour[y] for y in variables)) for role, variables in around[x])
            by_view[colour[x]][tuple(view)].add(x)
        stale = set()
        for old, parts in by_view.items():
            members[old].difference_update(*parts.values())
            members[old], *smaller = sorted([members[old], *parts.values()], key=len, reverse=True)
            for part in filter(None, smaller):
                for x in part:
                    colour[x] = len(members)
                    stale.update(y for _, variables in around[x] for y in variables)
                members.append(part)
    return colour


def _components(facts: list[Fact]) -> list[list[Fact]]:
    """Group the facts that share variables. Facts without any are left out."""
    facts_of = defaultdict(list)
    for i, (_, variables) in enumerate(facts):
        for x in variables:
            facts_of[x].append(i)
    components = []
    while facts_of:
        found = set()
        frontier = [next(iter(facts_of))]
        while frontier:
            for i in facts_of.pop(frontier.pop(), ()):
                found.add(i)
                frontier += facts[i][1]
        components.append([facts[i] for i in found])
    return components


# ---------------------------------------------------------------- an LF's structure


def spell(conjunct: Conjunct) -> str:
    """A conjunct spaced as the data sets space it."""
    predicate, arguments = conjunct
    text = f"{predicate}({','.join(arguments)})"
    return " ".join(re.sub(r"([*.(),]|(?<=\bx)_(?=[0-9]))", r" \1 ", text).split())


class Graph(NamedTuple):
    """What an LF says, whether in COGS's style, `eat . agent ( x _ 1 , Emma )`, or in ReCOGS's."""

    nodes: list[tuple[str, str]]  # (lemma with any star, variable or constant)
    edges: list[tuple[str, str, str]]  # (role, from, to)


def _begins_with_lemma(predicate: str) -> bool:
    return "." in predicate and not predicate.startswith("nmod.")


def is_cogs_style(conjuncts: Iterable[Conjunct]) -> bool:
    return any(arguments[0].startswith("x_") or _begins_with_lemma(predicate) for predicate, arguments in conjuncts)


def graph(conjuncts: list[Conjunct], prefixed: bool = True) -> Graph:
    """`prefixed` says whether an edge's predicate may begin with a lemma, as `eat . agent` does."""
    nodes = []
    edges = []
    implied = []  # COGS's verbs and names have no conjunct of their own
    for predicate, arguments in conjuncts:
        if len(arguments) == 1:
            nodes.append((predicate, arguments[0]))
            continue
        role = predicate
        if prefixed and _begins_with_lemma(predicate):
            lemma, role = predicate.split(".", 1)
            if role.split(".")[0] != "nmod":
                implied.append((lemma, arguments[0]))
        edges.append((role, arguments[0], ",".join(arguments[1:])))
        implied += [(name, name) for name in arguments if not is_variable(name)]
    return Graph(nodes + list(dict.fromkeys(implied)), edges)


def depth(lf: str, role: str) -> int:
    """The longest chain of `ccomp` edges (CPs), of `nmod` edges with a preposition (PPs), or of `relative` clauses."""
    if role == "relative":
        return _relative_depth(lf)
    if role not in lf:  # saves parsing it
        return 0
    chain = []
    for predicate, arguments in parse(lf) or []:
        names = predicate.split(".")
        if role == "nmod":
            names.pop()  # a preposition must follow it
        if role in names and len(arguments) > 1:
            chain.append((arguments[0], arguments[-1]))
    length = 0
    while chain:  # take the first edge off every chain
        length += 1
        ends = {end for _, end in chain}
        rest = [(start, end) for start, end in chain if start in ends]
        if len(rest) == len(chain):  # a ring
            break
        chain = rest
    return length


def _relative_depth(lf: str) -> int:
    """Walk down from each noun that has a relative clause, never back to a node, and count the clauses entered."""
    if "nmod" not in lf:
        return 0
    below = defaultdict(list)
    nouns = set()
    for predicate, arguments in parse(lf) or []:
        if len(arguments) > 1 and is_variable(arguments[-1]):
            opens_clause = predicate.split(".")[-1] == "nmod"
            below[arguments[0]].append((opens_clause, arguments[-1]))
            if opens_clause:
                nouns.add(arguments[0])
    deepest = 0
    for noun in nouns:
        level = {noun: 0}
        queue = [noun]
        for node in queue:
            for opens_clause, child in below[node]:
                if child not in level:
                    level[child] = level[node] + opens_clause
                    queue.append(child)
        deepest = max(deepest, *level.values())
    return deepest


# ---------------------------------------------------------------- why a prediction is a miss

_SPECIAL_TOKEN = re.compile(r"</?s>|<pad>|<\|\w+\|>|\[(?:PAD|CLS|SEP|BOS|EOS)\]|<[bes]os>")
_START_OF_AN_LF = re.compile(rf"(?:{_CONJUNCT}(?:;|AND))*(?:{_CONJUNCT}AN?|\*?[^(),;*]*(?:\([^();]*)?)")
_TERM = re.compile(r"(?s)[^\s(),]*\s*\(.*\)")  # answer ( size ( m0 ) ), or as in Lisp, ( answer ( size m0 ) )
_CLOSING = {"(": ")", "[": "]", "{": "}"}
RIVALS = 32  # of many conjuncts with one predicate, so many are tried as the partner of each


def why(gold: str, prediction: str) -> str | None:
    """The main cause of a miss, or None for a match. Of several faults, the one that is tested first is named."""
    if exact_match(gold, prediction):
        return None
    if exact_match(gold, prediction, ignore_case=True):
        return "letter case"
    if _SPECIAL_TOKEN.search(prediction) and not _SPECIAL_TOKEN.search(gold):
        return "special tokens"
    if gold.lstrip().startswith("LAMBDA"):
        return "wrong word" if well_formed(prediction) else "ill-formed"
    expected, found = parse(gold), parse(prediction)
    if expected is None or (len(expected) == 1 and not has_variables(gold)):
        return _why_not_the_string(gold, prediction)
    if not has_variables(prediction) and re.search(r"\(\s*[\w. ]+=", prediction):
        return "variable-free"
    if found is None:
        begun = "(" in prediction and not is_primitive(prediction) and _START_OF_AN_LF.fullmatch(squeeze(prediction))
        return "cut off" if begun else "ill-formed"
    if is_cogs_style(expected) != is_cogs_style(found):
        return "other format"
    return _why_not_the_graph(parse(_lower(gold)) or expected, parse(_lower(prediction)) or found)


def _why_not_the_graph(expected: list[Conjunct], found: list[Conjunct]) -> str:
    a, b = graph(expected), graph(found)
    if a.edges and not b.edges and len(found) < len(expected):  # it stops among the nouns
        return "cut off"
    if _shared_variables(b) > _shared_variables(a):
        return "shared variable"
    if len(found) != len(expected):
        return "missing conjunct" if len(found) < len(expected) else "extra conjunct"
    if Counter(lemma.lstrip("*") for lemma, _ in a.nodes) != Counter(lemma.lstrip("*") for lemma, _ in b.nodes):
        return "wrong word"

    def same(stars: bool, roles: bool) -> bool:
        return _same(_simplified(a, stars, roles), _simplified(b, stars, roles))

    if same(stars=False, roles=True):
        return "wrong word" if same(stars=True, roles=True) else "definiteness"  # the word: a noun repeated in an nmod
    return "wrong role" if same(stars=False, roles=False) else "wrong attachment"


def _shared_variables(g: Graph) -> int:
    return len(set(g.nodes)) - len({variable for _, variable in g.nodes})


def _simplified(g: Graph, stars: bool, roles: bool) -> list[Conjunct]:
    """The graph as conjuncts, with or without its stars and the names of its roles."""
    nodes: list[Conjunct] = [(lemma if stars else lemma.lstrip("*"), (x,)) for lemma, x in g.nodes]
    return nodes + [(role if roles else "", (x, y)) for role, x, y in g.edges]


def _why_not_the_string(gold: str, prediction: str) -> str:
    """For gold that is no LF: a bracketed term, or any other text."""
    if _balanced(gold) and not _balanced(prediction):
        return "unbalanced brackets"
    if _TERM.fullmatch(gold.strip()) and _balanced(gold):
        if "(" not in prediction:
            return "ill-formed"
        a, b = _as_calls(gold), _as_calls(prediction)
        if _arguments_sorted(a) == _arguments_sorted(b):
            return "arguments in another order"
        return "wrong argument" if _functions(a) == _functions(b) else "wrong function"
    extra_words = len(prediction.split()) - len(gold.split())
    if extra_words == 0:
        return "wrong word"
    return "too long" if extra_words > 0 else "too short"


def _balanced(text: str) -> bool:
    awaited = []
    for character in text:
        if character in _CLOSING:
            awaited.append(_CLOSING[character])
        elif character in _CLOSING.values() and (not awaited or awaited.pop() != character):
            return False
    return not awaited


def _as_calls(term: str) -> str:
    """As f(a,g(b)), whether it was written so or as in Lisp."""
    if term.lstrip().startswith("("):
        words = re.sub(r"\(\s*([^\s()]*)", r" \1( ", term).split()  # ( f a b ) -> f( a b )
        return ",".join(words).replace("(,", "(").replace(",)", ")")
    return squeeze(term)


def _functions(term: str) -> Counter[str]:
    """The names that stand before an opening bracket."""
    return Counter(re.split("[,)=]", before)[-1] for before in term.split("(")[:-1])


def _arguments_sorted(term: str) -> list[str]:
    """A balanced term, with the arguments of each function in alphabetical order."""
    calls = [[""]]  # for each bracket that is open, the arguments so far
    for token in re.split("([(),])", term):
        if token == "(":
            calls.append([""])
        elif token == ",":
            calls[-1].append("")
        elif token == ")":
            arguments = ",".join(sorted(calls.pop()))
            calls[-1][-1] += f"({arguments})"
        else:
            calls[-1][-1] += token
    return calls[0]


def conjunct_f1(gold: str, prediction: str, ignore_case: bool = False) -> float:
    """Partial credit: 1 for a match, 0 for an ill-formed prediction, else F1 over the conjuncts."""
    expected, found = parse(gold), parse(_lower(prediction) if ignore_case else prediction)
    if expected is None or found is None:
        return float(exact_match(gold, prediction, ignore_case))
    lacking, _ = difference(gold, prediction, ignore_case)
    return 2 * (len(expected) - len(lacking)) / (len(expected) + len(found))


def difference(gold: str, prediction: str, ignore_case: bool = False) -> tuple[list[Conjunct], list[Conjunct]]:
    """The conjuncts that the prediction lacks, and those it adds, once its variables are named as gold's.

    A match has no difference. Otherwise the renaming is greedy, so another one may leave a smaller difference.
    """
    if exact_match(gold, prediction, ignore_case):
        return [], []
    if ignore_case:
        gold, prediction = _lower(gold), _lower(prediction)
    expected, found = parse(gold) or [], parse(prediction) or []
    names = _align(expected, found)
    renamed = Counter((predicate, tuple(names.get(y, y + "'") for y in ys)) for predicate, ys in found)
    lacking = Counter(expected) - renamed
    added = renamed - Counter(expected)
    return list(lacking.elements()), list(added.elements())


_Link = tuple[str, str]  # an argument y of the prediction, and the argument x of gold that it might be


def _voters(expected: list[Conjunct], found: list[Conjunct]) -> dict[_Link, list[tuple[list[_Link], float]]]:
    """Two conjuncts with one predicate vote for the links that would make them equal; a rare predicate weighs more."""
    frequency = Counter(predicate.lstrip("*") for predicate, _ in expected)
    alike = defaultdict(list)
    for predicate, ys in found:
        alike[predicate.lstrip("*"), len(ys)].append(ys)
    seen = Counter[str]()
    voters = defaultdict(list)
    for predicate, xs in expected:
        name = predicate.lstrip("*")
        rivals = alike[name, len(xs)]
        first = max(0, min(seen[name] - RIVALS // 2, len(rivals) - RIVALS))  # take the nearest ones
        seen[name] += 1
        weight = (2 if len(xs) == 1 else 1) / frequency[name]
        for ys in rivals[first : first + RIVALS]:
            links = list(zip(ys, xs, strict=True))
            for link in links:
                voters[link].append((links, weight))
    return voters


def _align(expected: list[Conjunct], found: list[Conjunct]) -> dict[str, str]:
    """Gold's name for each of the prediction's arguments. The link with the most votes is made, again and again."""
    names = {y: y for _, ys in found for y in ys if not is_variable(y)}
    taken = set(names)
    voters = _voters(expected, found)

    def votes(link: _Link) -> float:
        """From the conjuncts that could still be equal, and the more the nearer they are to it."""
        total = 0.0
        for links, weight in voters[link]:
            if all(names[y] == x if y in names else x not in taken and is_variable(x) for y, x in links):
                total += weight + sum(y in names for y, _ in links)
        return total

    order = {link: i for i, link in enumerate(voters)}  # breaks ties
    heap = sorted((-votes(link), order[link], link) for link in voters)
    while heap:
        priority, _, (y, x) = heapq.heappop(heap)
        now = 0 if y in names else votes((y, x))
        if now == 0:
            continue
        if now < -priority:  # it has lost votes while it waited
            heapq.heappush(heap, (-now, order[y, x], (y, x)))
            continue
        names[y] = x
        taken.add(x)
        for link in {link for links, _ in voters[y, x] for link in links if link[0] not in names}:
            heapq.heappush(heap, (-votes(link), order[link], link))
    return names
