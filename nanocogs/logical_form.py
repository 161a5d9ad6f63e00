"""More about logical forms than the paper's metric needs: partial credit, and the difference between two."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from data import Conjunct, Row, parse, squeeze, variables
from evaluate import exact_match as exact_match
from evaluate import lower
from nanocogs.scores import Verdict
from nanocogs.settings import Metric

RIVALS = 32  # of many conjuncts with one predicate, so many are tried as the partner of each


def spell(conjunct: Conjunct) -> str:
    """A conjunct spaced as the data sets space it."""
    predicate, arguments = conjunct
    text = f"{predicate}({','.join(arguments)})"
    return " ".join(re.sub(r"([*.(),]|(?<=\bx)_(?=[0-9]))", r" \1 ", text).split())


def canonical(lf: str) -> str:
    """With its variables renumbered by first appearance."""
    numbers: dict[str, int] = {}
    variable = r"([(,]\s*(?:x\s*_\s*)?)([0-9]+)(?=\s*[,)])"
    return re.sub(variable, lambda found: f"{found[1]}{numbers.setdefault(found[2], len(numbers))}", lf)


def distinct(rows: Sequence[Row]) -> list[Row]:
    """The rows, less those that repeat another but for the names of their variables."""
    first: dict[tuple[str, str], Row] = {}
    for row in rows:
        first.setdefault((row.sentence, canonical(row.lf)), row)
    return list(first.values())


# ---------------------------------------------------------------- the difference between two LFs


def explain_misses(verdicts: Sequence[Verdict], count: int, metric: Metric) -> list[dict[str, str]]:
    """Some misses, from the categories in turn. Variables are named as gold's, so only the real difference shows."""
    seen = Counter[str]()
    turns = []
    for miss in (verdict for verdict in verdicts if verdict.cause):
        seen[miss.row.category] += 1
        turns.append((seen[miss.row.category], miss))
    explained = []
    for _, (row, prediction, _, cause) in sorted(turns, key=lambda turn: turn[0])[:count]:
        lines = {"sentence": row.sentence, "category": row.category, "cause": cause}
        lines |= {"gold": row.lf, "prediction": prediction}
        if metric.name != "string" and parse(row.lf) and parse(prediction):
            lacking, added = difference(row.lf, prediction, metric.ignore_case)
            if lacking or added:
                lines["prediction"] = _named_as_gold(row.lf, prediction, metric.ignore_case)
            lines["lacks"] = " AND ".join(map(spell, lacking))
            lines["adds"] = " AND ".join(map(spell, added))
        explained.append(lines)
    return explained


def _named_as_gold(gold: str, prediction: str, ignore_case: bool) -> str:
    """The prediction, with the variables that `difference` gives it. One that gold has no partner for gets a prime."""
    if ignore_case:
        gold, prediction = lower(gold), lower(prediction)
    renamed = map(spell, _renamed(parse(gold), parse(prediction)))
    joints = [f" {joint} " for joint in re.findall(r"\)(;|AND)", squeeze(prediction))]
    return "".join(conjunct + joint for conjunct, joint in zip(renamed, [*joints, ""], strict=True))


def conjunct_f1(gold: str, prediction: str, ignore_case: bool = False) -> float:
    """Partial credit: 1 for a match, 0 for an ill-formed prediction, else F1 over the conjuncts."""
    expected, found = parse(gold), parse(lower(prediction) if ignore_case else prediction)
    if not expected or not found:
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
        gold, prediction = lower(gold), lower(prediction)
    expected, found = parse(gold), parse(prediction)
    renamed = Counter(_renamed(expected, found))
    lacking = Counter(expected) - renamed
    added = renamed - Counter(expected)
    return list(lacking.elements()), list(added.elements())


def _renamed(expected: Sequence[Conjunct], found: Sequence[Conjunct]) -> list[Conjunct]:
    names = _align(expected, found)
    return [(predicate, tuple(names.get(y, y + "'") for y in ys)) for predicate, ys in found]


_Link = tuple[str, str]  # an argument y of the prediction, and the argument x of gold that it might be


def _voters(expected: Sequence[Conjunct], found: Sequence[Conjunct]) -> dict[_Link, list[tuple[list[_Link], float]]]:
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


def _align(expected: Sequence[Conjunct], found: Sequence[Conjunct]) -> dict[str, str]:
    """Gold's name for each of the prediction's arguments. The link with the most votes is made, again and again."""
    theirs, golds = set(variables(found)), set(variables(expected))
    names = {y: y for _, ys in found for y in ys if y not in theirs}
    taken = set(names)
    voters = _voters(expected, found)

    def votes(link: _Link) -> float:
        """From the conjuncts that could still be equal, and the more the nearer they are to it."""
        total = 0.0
        for links, weight in voters[link]:
            if all(names[y] == x if y in names else x not in taken and x in golds for y, x in links):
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
