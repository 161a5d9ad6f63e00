"""Frames: an LF without variables, as one tag a word. A node's tag holds its edges, each as a role and an offset.

    The girl  on  a  bed                gave                                 Emma  a  cake
    -   *noun -   -  noun nmod.on:n-1   event agent:h-1 recipient:h+1 ...    noun  -  noun

An offset counts nodes to the left or right: `e` events, `n` nouns, `h` heads (nouns that modify nothing). The tags
and lemmas are read off the training pairs, but this code knows the role `nmod`, and that markers precede their nouns.
"""

import functools
import heapq
import os
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from data import Conjunct, Row, is_primitive, is_variable, parse, words
from evaluate import Graph, exact_match, graph, is_cogs_style
from nanocogs.logical_form import distinct, spell

NO_NODE, WORD = "-", "<word>"
STARRED, PLAIN, IMPLIED, CONSTANT = "starred", "plain", "implied", "constant"  # how an LF writes a node
SEARCH = 2000  # tag sequences tried, best first, for one that forms a whole graph; fewer past 100 words
RULE = 0.99  # a constraint is used if this share of the training rows obeys it
Affinity = Callable[[str, str], float]  # how well a word stands for a lemma


class Node(NamedTuple):
    position: int  # of its word
    name: str  # its variable, or the constant that it is
    lemma: str
    mark: str
    noun: bool


def write_lf(nodes: Sequence[Node], edges: Sequence[tuple[str, Node, str]], cogs: bool) -> str:
    """In the data sets' order: definite nouns (in ReCOGS all nouns, then their edges), then the rest by position."""
    front: list[Conjunct] = []
    rest: list[tuple[Node, Conjunct]] = []
    for node in sorted(nodes):
        conjunct = "*" * (node.mark == STARRED) + node.lemma, (node.name,)
        if node.mark == STARRED or (node.mark == PLAIN and node.noun and not cogs):
            front.append(conjunct)
        elif node.mark == PLAIN:
            rest.append((node, conjunct))
    for role, head, other in edges:
        rest.append((head, (f"{head.lemma}.{role}" if cogs else role, (head.name, other))))
    rest.sort(key=lambda item: (not (cogs or item[0].noun), item[0].position))
    joined = " AND ".join(spell(conjunct) for _, conjunct in rest)
    return " ; ".join(filter(None, [*map(spell, front), joined]))


# ---------------------------------------------------------------- from a graph to tags


def align(sentence: list[str], g: Graph, affinity: Affinity, cogs: bool) -> Graph | None:
    """The same graph with word positions for variables. Nodes that share a lemma are taken to be in word order."""
    events = {x for role, x, _ in g.edges if not role.startswith("nmod")}
    groups = defaultdict(list)
    for lemma, x in g.nodes:
        if is_variable(x):
            groups[x in events, lemma.lstrip("*")].append(x)
    constants = {x for _, x in g.nodes if not is_variable(x)}
    place, free = dict[str, int](), {i for i, word in enumerate(sentence) if word not in constants}
    for (_, lemma), xs in sorted(groups.items(), key=lambda group: group[0][0]):  # nouns choose first
        best = sorted(free, key=lambda i: (-affinity(sentence[i], lemma), i))[: len(xs)]
        if len(best) < len(xs) or not affinity(sentence[best[-1]], lemma):
            return None
        order = sorted(xs, key=lambda x: int(x.removeprefix("x_"))) if cogs else xs  # COGS puts definites first
        place |= dict(zip(order, sorted(best), strict=True))
        free -= set(best)
    nodes = [(lemma, str(place[x])) for lemma, x in g.nodes if x in place]
    edges, mentioned = [], Counter[str]()
    for role, x, y in g.edges:
        if x not in place or (y not in place and y not in sentence):
            return None
        if y in place:
            target = place[y]
        else:  # a name in COGS, which may occur twice: in order if each has one mention, else the nearest
            spots = [i for i, word in enumerate(sentence) if word == y]
            in_order = len(spots) == sum(edge[2] == y for edge in g.edges)
            target = spots[mentioned[y]] if in_order else min(spots, key=lambda i: abs(i - place[x]))
            mentioned[y] += 1
            nodes.append((WORD, str(target)))
        edges.append((role, str(place[x]), str(target)))
    return Graph(nodes, edges)


def tags_of(length: int, g: Graph) -> list[str]:
    """Tags for an aligned graph."""
    kinds = {int(x): "name" if lemma == WORD else "*noun" if lemma[0] == "*" else "noun" for lemma, x in g.nodes}
    carried = defaultdict(list)
    for role, x, y in g.edges:
        if role.startswith("nmod"):
            carried[int(y)].append((int(x), role))
        else:
            carried[int(x)].append((int(y), role))
            kinds[int(x)] = "event"
    rows = node_rows([(kinds.get(i, NO_NODE), bool(carried.get(i))) for i in range(length)])
    tags = [kinds.get(i, NO_NODE) for i in range(length)]
    for i, edges in carried.items():
        for j, role in sorted(edges):
            row = "e" if j in rows["e"] else "h" if kinds[i] == "event" and j in rows["h"] else "n"
            here = bisect_right(rows[row], i) - 1 if j > i else bisect_left(rows[row], i)
            tags[i] += f" {role}:{row}{rows[row].index(j) - here:+d}"
    return tags


def node_rows(nodes: Sequence[tuple[str, bool]]) -> dict[str, list[int]]:
    """The positions that each kind of offset counts, given each word's kind and whether it carries an edge."""
    nouns = [i for i, (kind, _) in enumerate(nodes) if kind not in (NO_NODE, "event")]
    events = [i for i, (kind, _) in enumerate(nodes) if kind == "event"]
    return {"e": events, "n": nouns, "h": [i for i in nouns if not nodes[i][1]]}


# ---------------------------------------------------------------- from tags to a graph


@functools.cache
def read_tag(tag: str) -> tuple[str, list[tuple[str, str, int]]]:
    """Its kind of node, and its edges as (role, what is counted, offset)."""
    kind, *edges = tag.split(" ")
    return kind, [(role, way[0], int(way[1:])) for role, way in (edge.rsplit(":", 1) for edge in edges)]


def edges_of(tags: Sequence[str]) -> list[tuple[str, int, int | None]]:
    """Each edge as (role, the word that carries it, the word where it lands or None)."""
    read = [read_tag(tag) for tag in tags]
    rows = node_rows([(kind, bool(edges)) for kind, edges in read])
    found = []
    for i, (_, edges) in enumerate(read):
        for role, row, offset in edges:
            at = offset + (bisect_right(rows[row], i) - 1 if offset > 0 else bisect_left(rows[row], i))
            found.append((role, i, rows[row][at] if 0 <= at < len(rows[row]) else None))
    return found


def whole(tags: Sequence[str]) -> bool:
    """Every offset lands, every noun is used, and events share an argument only if one is the other's argument."""
    edges, users = edges_of(tags), defaultdict(list)
    for _, i, j in edges:
        if j is None:
            return False
        if tags[i].startswith("event"):
            users[j].append(i)
    linked = {(i, j) for _, i, j in edges}
    return (
        bool(users)
        and all(i in users for i, tag in enumerate(tags) if tag != NO_NODE and " " not in tag)
        and all(pair in linked for events in users.values() for pair in zip(events, events[1:], strict=False))
    )


def lead_ins(sentence: Sequence[str], tags: Sequence[str]) -> Iterator[tuple[str, set[str]]]:
    """For each noun that an edge reaches to its right: which edge, and the words between it and the node before."""
    for role, i, j in edges_of(tags):
        if j is not None and j > i and not tags[j].startswith("event"):
            start = next(k for k in range(j, i, -1) if tags[k - 1] != NO_NODE)
            yield f"{role} of {tags[i]}", {word.lower() for word in sentence[start:j]}


def find_markers(tagged: Sequence[tuple[list[str], list[str]]]) -> dict[str, list[str]]:
    """The words that always lead in an edge's noun: in COGS, `to` for some recipients and `by` for some agents."""
    always: dict[str, set[str]] = {}
    for sentence, tags in tagged:
        for edge, found in lead_ins(sentence, tags):
            always[edge] = always.get(edge, found) & found
    markers = {edge: sorted(found) for edge, found in sorted(always.items()) if found}
    return markers if sum(marked(*pair, markers) for pair in tagged) >= RULE * len(tagged) else {}


def marked(sentence: Sequence[str], tags: Sequence[str], markers: dict[str, list[str]]) -> bool:
    """Each edge's noun is led in by that edge's markers, and by no others."""
    known = {word for found in markers.values() for word in found}
    return all(sorted(found & known) == markers.get(edge, []) for edge, found in lead_ins(sentence, tags))


@dataclass(frozen=True)
class Frames:
    """All that the frames target learns from the training pairs. A run keeps it in frames.json."""

    cogs: bool  # the style of LF to write
    lemmas: dict[str, str]  # a word that is not here is its own lemma
    tags: list[str]
    primitives: dict[str, str]  # a lone word's tag -> its LF, with WORD for the lemma
    constrained: bool  # whether training's own tags obey the constraints of `best`
    markers: dict[str, list[str]] = field(default_factory=dict)

    @staticmethod
    def fit(rows: Sequence[Row]) -> tuple["Frames", list[list[str] | None]]:
        """The frames of these rows, and each row's tags: None where no tags turn back into a matching LF."""
        parsed = [(words(row.sentence), parse(row.lf)) for row in rows]
        cogs = 2 * sum(is_cogs_style(lf) for _, lf in parsed) > sum(bool(lf) for _, lf in parsed)
        graphs = [(sentence, graph(lf)) for sentence, lf in parsed]
        seen, together = Counter[str](), Counter[tuple[str, str]]()
        for sentence, g in graphs:
            if g.nodes:
                seen.update(set(sentence))
                together.update({(word, lemma.lstrip("*")) for word in sentence for lemma, _ in g.nodes})

        @functools.cache
        def affinity(word: str, lemma: str) -> float:
            """How often the lemma comes with the word; if always, spelling breaks ties between rare words."""
            share = together[word, lemma] / seen[word]
            alike = len(os.path.commonprefix([word.lower(), lemma.lower()])) > 1
            return 2 if word.lower() == lemma.lower() else share + 0.5 * (alike and share > 0.9)

        # The first pass finds the lemmas. In the second, all forms of a lemma are equal, and so go in word order.
        votes: dict[str, Counter[str]] = defaultdict(Counter)
        for sentence, g in graphs:
            for lemma, x in (align(sentence, g, affinity, cogs) or Graph([], [])).nodes:
                if lemma != WORD:
                    votes[sentence[int(x)]][lemma.lstrip("*")] += 1
        lemmas = {word: vote.most_common(1)[0][0] for word, vote in sorted(votes.items())}
        frames = Frames(cogs, {word: lemma for word, lemma in lemmas.items() if word != lemma}, [], {}, False)
        tagged = [frames.encode(row) for row in rows]

        # A primitive is tagged as the node that it names: with the commonest tag that has its roles.
        common = [tag for tag, _ in Counter(tag for tags in tagged for tag in tags or []).most_common()]
        primitives: dict[str, str] = {}
        for row in rows:
            if is_primitive(row.lf) and len(words(row.sentence)) == 1:
                roles = re.findall(r"(\w+)\s*\([^)]*,", row.lf)
                kind = "event" if roles else "noun" if "(" in row.lf else "name"
                fits = (t for t in common if read_tag(t)[0] == kind and [e[0] for e in read_tag(t)[1]] == roles)
                tag = next(fits, " ".join([kind, *(f"{role}:h+0" for role in roles)]))
                primitives.setdefault(
                    tag, re.sub(rf"(?<!\w){re.escape(frames.lemma(row.sentence))}(?!\w)", WORD, row.lf)
                )
        frames = replace(frames, tags=sorted({NO_NODE, *common, *primitives}), primitives=primitives)
        pairs = [(sentence, tags) for (sentence, _), tags in zip(graphs, tagged, strict=True) if tags]
        constrained = sum(frames.obeys(*pair) for pair in pairs) >= RULE * len(pairs)
        tagged = [tags or frames.encode(row) for row, tags in zip(rows, tagged, strict=True)]
        return replace(frames, constrained=constrained, markers=find_markers(pairs)), tagged

    def lemma(self, word: str) -> str:
        return self.lemmas.get(word, word)

    def encode(self, row: Row) -> list[str] | None:
        sentence, conjuncts = words(row.sentence), parse(row.lf)
        candidates = [[tag] for tag in self.primitives] if len(sentence) == 1 else []
        if conjuncts and (g := align(sentence, graph(conjuncts), lambda w, x: self.lemma(w) == x, self.cogs)):
            candidates = [tags_of(len(sentence), g)]
        return next((tags for tags in candidates if exact_match(row.lf, self.decode(sentence, tags))), None)

    def decode(self, sentence: Sequence[str], tags: Sequence[str]) -> str:
        """The LF, with word positions for variables. An offset that lands nowhere is written as `?`."""
        if len(tags) == 1 and tags[0] in self.primitives:
            return self.primitives[tags[0]].replace(WORD, self.lemma(sentence[0]))
        marks = {"*noun": STARRED, "noun": PLAIN, "name": CONSTANT, "event": IMPLIED if self.cogs else PLAIN}
        nodes = []
        for i, (word, tag) in enumerate(zip(sentence, tags, strict=False)):
            kind = read_tag(tag)[0]
            variable = f"x_{i}" if self.cogs else str(i)
            name = self.lemma(word) if kind == "name" else variable
            nodes.append(Node(i, name, self.lemma(word), marks.get(kind, IMPLIED), kind != "event"))
        edges = []
        for role, i, j in edges_of(tags):
            other = nodes[0]._replace(name="?") if j is None else nodes[j]
            if nodes[i].noun:  # it carries the edge that leads to it
                head = other if self.cogs else nodes[i]._replace(name=other.name)
                edges.append((role, head, nodes[i].name))
            else:
                edges.append((role, nodes[i], other.name))
        return write_lf(nodes, edges, self.cogs)

    def allowed(self, sentence: Sequence[str]) -> list[list[bool]]:
        """Which tags each word may have. A role that ends in a word (`nmod.on`) must copy the last such word."""
        if len(sentence) == 1:
            return [[tag in self.primitives or not self.primitives for tag in self.tags]]
        last, rows = None, []
        for word in sentence:
            rows.append(self._allowed_after.get(last, self._allowed_after[None]))
            last = word.lower() if word.lower() in self._allowed_after else last
        return rows

    @functools.cached_property
    def _allowed_after(self) -> dict[str | None, list[bool]]:
        copied = [{role.split(".")[-1] for role, _, _ in read_tag(tag)[1] if "." in role} for tag in self.tags]
        return {word: [needs <= {word} for needs in copied] for word in {None}.union(*copied)}

    def obeys(self, sentence: Sequence[str], tags: Sequence[str]) -> bool:
        allowed = zip(self.allowed(sentence), tags, strict=True)
        return whole(tags) and all(row[self.tags.index(tag)] for row, tag in allowed)

    def best(self, sentence: Sequence[str], scores: Sequence[Sequence[float]], constrain: bool) -> list[str]:
        """The best tags given each word's log-probabilities; under `constrain`, the best that form a whole graph."""
        if not (constrain and self.constrained):
            return [max(zip(row, self.tags, strict=True))[1] for row in scores]
        ranked = [
            sorted(((score, tag) for score, tag, ok in zip(row, self.tags, oks, strict=True) if ok), reverse=True)
            for row, oks in zip(scores, self.allowed(sentence), strict=True)
        ]
        heap = [(0.0, -1, (0,) * len(ranked))]  # score given up, the word to change, and each word's rank before that
        for _ in range(min(SEARCH, 100 * SEARCH // len(sentence)) if len(sentence) > 1 else 0):
            if not heap:
                break
            cost, changed, ranks = heapq.heappop(heap)
            ranks = tuple(rank + (i == changed) for i, rank in enumerate(ranks))
            tags = [options[rank][1] for options, rank in zip(ranked, ranks, strict=True)]
            if whole(tags) and marked(sentence, tags, self.markers):
                return tags
            for i in range(max(changed, 0), len(ranked)):
                if ranks[i] + 1 < len(ranked[i]):
                    heapq.heappush(heap, (cost + (ranked[i][ranks[i]][0] - ranked[i][ranks[i] + 1][0]), i, ranks))
        return [options[0][1] for options in ranked]


def edges_by_row(rows: Sequence[Row]) -> dict[Row, list[tuple[str, str, int, int]]]:
    """As probes.edges_in_cogs, for LFs whose variables do not say which word they are."""
    rows = distinct(rows)
    frames, tagged = Frames.fit(rows)
    found: dict[Row, list[tuple[str, str, int, int]]] = {row: [] for row in rows}
    for row, tags in zip(rows, tagged, strict=True):
        for role, i, j in edges_of(tags or []):
            if j is not None:
                head, filler = (j, i) if role.startswith("nmod.") else (i, j)  # a PP's noun carries its edge
                found[row].append((role, frames.lemma(words(row.sentence)[head]), head, filler))
    return found
