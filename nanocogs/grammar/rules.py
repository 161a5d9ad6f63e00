"""An induced grammar: its rules and their counts, as a file and as text, and the LF of a tree. See docs/grammar.md."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nanocogs.parsers.tags import CONSTANT, STARRED, Node, write_lf

NOUN, CLAUSE, START = "N", "S", "start"
ITSELF = "itself"
# Each can be switched off, to measure what it is worth. docs/grammar.md spells them out, in this order.
ASSUMPTIONS = "noun words", "one noun", "any rule", "lemmas", "any gap", "long gaps", "swaps", "usual roles", "fillers"


class Slot(NamedTuple):
    role: str
    category: str
    binder: str = ""  # what fills the gap of this clause: the head ITSELF, a constant, or a sister slot by its role
    lacks: str = ""  # if a sister: the role that it takes in the clause

    def __str__(self) -> str:
        if self == HEAD:
            return "HEAD"
        filler = f"{self.lacks}={self.binder}" if self.lacks else self.binder
        gap = f"/{filler}" if filler else ""
        return f"[{self.role}: {self.category}{gap}]" if self.role else f"[{self.category}{gap}]"


HEAD = Slot("", "")


class Rule(NamedTuple):
    category: str
    parts: tuple[str | Slot, ...]  # function words, slots and HEAD, in order

    def slots(self) -> list[tuple[int, Slot]]:
        return [(i, part) for i, part in enumerate(self.parts) if isinstance(part, Slot) and part != HEAD]

    def __str__(self) -> str:
        return f"{self.category} -> {' '.join(map(str, self.parts))}"


class Form(NamedTuple):
    """How a head is written: with any function word of its own before or after it, and in the LF."""

    category: str
    before: str
    after: str
    shape: str
    mark: str

    def __str__(self) -> str:
        words = " ".join(filter(None, [self.before, "*" * (self.mark == STARRED) + self.shape, self.after]))
        return f"HEAD of {self.category} -> {words}{' (a constant)' if self.mark == CONSTANT else ''}"


NO_FORM = Form(START, "", "", "", "")


def shape(word: str) -> str:
    if word[0].isupper():
        return "<Word>"
    return "<word>" if word[0].isalpha() else "<other>"


def is_noun(category: str) -> bool:
    return category.startswith(NOUN)


class Use(NamedTuple):
    """What one node of one training row shows."""

    rule: Rule
    gap: int | None = None  # the part that is the gap, or holds it
    form: Form = NO_FORM
    word: str = ""
    lemma: str = ""
    role: str = ""  # that it has in the rule above


@dataclass
class Grammar:
    prefixed: bool  # whether an edge's predicate begins with the lemma of its head, as in COGS
    variable: str  # what comes before a variable's number
    fillers: list[str] = field(default_factory=list)
    primitives: dict[str, str] = field(default_factory=dict)  # the LFs of lone words
    without: list[str] = field(default_factory=list)  # of ASSUMPTIONS
    uses: Counter[Use] = field(default_factory=Counter)
    guesses: dict[str, str] = field(default_factory=dict)  # words that have no use and may be verbs, with their lemmas

    def count(self, *names: str) -> Counter[Any]:
        """The uses, added up by these of their fields."""
        counts = Counter[Any]()
        for use, count in self.uses.items():
            key = tuple(getattr(use, name) for name in names)
            counts[key if len(names) > 1 else key[0]] += count
        return counts

    def function_words(self) -> set[str]:
        in_rules = {part for rule in self.count("rule") for part in rule.parts if isinstance(part, str)}
        return in_rules | {word for form in self.count("form") for word in (form.before, form.after)}

    def to_json(self) -> dict[str, Any]:
        rules, forms = ({key: i for i, key in enumerate(self.count(name))} for name in ("rule", "form"))
        uses = [[rules[u.rule], u.gap, forms[u.form], *u[3:], count] for u, count in self.uses.items()]
        return vars(self) | {"rules": list(rules), "forms": list(forms), "uses": uses}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Grammar":
        stored = dict(stored)
        forms = [Form(*form) for form in stored.pop("forms")]
        rules = [Rule(c, tuple(p if isinstance(p, str) else Slot(*p) for p in ps)) for c, ps in stored.pop("rules")]
        uses = {Use(rules[r], gap, forms[f], *rest): n for r, gap, f, *rest, n in stored.pop("uses")}
        return Grammar(**stored, uses=Counter(uses))

    def listing(self) -> list[tuple[int, str, str]]:
        """Each rule and each form of a head: its count, its text, and the gaps that it was seen with."""
        gaps, lines = self.count("rule", "gap"), []
        for rule, count in self.count("rule").items():
            seen = [f"{slot.role} {gaps[rule, i]}" for i, slot in rule.slots() if gaps[rule, i]]
            lines.append((count, str(rule), ", ".join(seen)))
        lines += [(count, str(form), "") for form, count in self.count("form").items() if form != NO_FORM]
        return sorted(lines, key=lambda line: (not line[1].startswith(START), line[1].split(" ->")[0], -line[0]))

    def text(self) -> str:
        lines = [
            "# Count, rule, and the slots that were seen as gaps. N is a noun phrase and S a clause.",
            "# S/x is a clause with a gap that x fills. In S/a=b, its role a is filled by this rule's role b.",
            *(f"{count:7}  {rule}{f'    gaps: {gaps}' if gaps else ''}" for count, rule, gaps in self.listing()),
            f"\n# Skipped wherever they stand: {' '.join(self.fillers) or '(no words)'}",
            f"# Only in rows that were left out, so they may be verbs: {' '.join(self.guesses) or '(no words)'}",
            "\n# Each lemma, its words, and the rules that it heads.",
        ]
        words, rules = defaultdict(set), defaultdict(list)
        for lemma, word in self.count("lemma", "word"):
            words[lemma].add(word)
        for (lemma, rule), count in self.count("lemma", "rule").most_common():
            rules[lemma].append(f"{count:7}  {rule}")
        for lemma in sorted(filter(None, words)):
            lines += [f"{lemma}: {' '.join(sorted(words[lemma]))}", *rules[lemma]]
        return "\n".join(lines) + "\n"


# ---------------------------------------------------------------- from a tree to its meaning


class Head(NamedTuple):
    position: int
    word: str
    lemma: str
    form: Form
    new: bool = False  # not seen as a noun in training


class Tree(NamedTuple):
    rule: Rule
    head: Head
    lacks: int | None  # the part that the rule above fills, from a slot of its own
    below: dict[int, "Tree"]  # by part; a slot that is not here is a gap

    def nodes(self) -> Iterator["Tree"]:
        queue = [self]
        for tree in queue:
            queue += tree.below.values()
        return iter(queue[1:])


def logical_form(grammar: Grammar, root: Tree) -> str:
    """With word positions for variables, and the conjuncts in the data sets' order."""

    def name(head: Head) -> str:
        return head.lemma if head.form.mark == CONSTANT else f"{grammar.variable}{head.position}"

    nodes, edges = [], []
    queue = [(root, "", "")]  # a tree, what fills its gap, and what fills the role that it lacks
    for (rule, head, lacks, below), filler, sister in queue:
        node = Node(head.position, name(head), head.lemma, head.form.mark, is_noun(rule.category))
        nodes.append(node)
        slots = rule.slots()
        values = {i: sister if i == lacks else filler for i, _ in slots}
        values |= {i: name(tree.head) for i, tree in below.items()}
        by_role = {slot.role: values[i] for i, slot in slots}
        for i, slot in slots:
            if rule.category != START:
                edges.append((slot.role, node, values[i]))
            if i in below and slot.binder and not slot.lacks:
                queue.append((below[i], slot.binder if rule.category == START else name(head), ""))
            elif i in below:
                queue.append((below[i], filler, by_role.get(slot.binder, "")))
    return write_lf(nodes, edges, grammar.prefixed) or next(root.nodes()).head.lemma  # or else a lone constant


def bracketing(root: Tree) -> str:
    """Each phrase in brackets after its role, with _ for a gap."""
    written: dict[int, str] = {}
    for tree in reversed([root, *root.nodes()]):
        parts = [str(part) for part in tree.rule.parts]
        for i, slot in tree.rule.slots():
            parts[i] = f"[{slot.role or slot.category}: {written.pop(id(tree.below[i])) if i in tree.below else '_'}]"
        if tree is not root:
            words = tree.head.form.before, tree.head.word, tree.head.form.after
            parts[tree.rule.parts.index(HEAD)] = " ".join(filter(None, words))
        written[id(tree)] = " ".join(parts)
    return written[id(root)]
