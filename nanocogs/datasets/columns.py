"""The one rule for which column of a user's table holds what. See docs/data.md.

A column holds text, numbers or a few labels. The sentence, gold and prediction are text. With as many columns of text
as roles, names decide, and then order. With more we ask, unless the names leave no doubt. Numbers and labels take such
a role only under a sure name, or where no text is left for it.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from nanocogs.datasets.reader import ID, NAMES, Table, are_names

NUMBERS = re.compile(r"(?i)^(?:tensor|true|false|nan|inf|[-+\d.,e%\s\[\]()])+$")  # one, or a list of them
FORMAL = re.compile(r"\w\(|\( |\([^(]*\(|[{=]|\[\w+:|^[A-Z_]{2,} .*\b[A-Z_]{2,}\b|^select .* from ")  # an LF, or code
CALLED = {  # each role's sure names, then its likely ones, then those that mean several things. `plain` drops a final s
    "sentence": ["input sentence|src|stimulu", "question|utterance|nl|(input|source) text", "input|source|text"],
    "gold": [
        "gold lf|lf|logical form|target|tgt|trg|reference|expected|ground truth",
        "gt|actual|y true|(gold|true|target|reference|expected) .+",
        "output|label|answer",
    ],
    "prediction": [
        "pred|predicted( lf)?|logical form predicted|hypothesi|filtered resp",
        r"(.* )?(predict|pred\b|hyp|generated|decoded).*|model (output|answer|response)",
    ],
    "category": ["|".join(NAMES["category"])],
    "index": [r"|i|n|unnamed: 0|qid|(\w+ )?(index|idx|id|row|line)"],
    "good": ["(sentence )?(good|grammatical|acceptable)( sentence)?"],
    "bad": ["(sentence )?(bad|ungrammatical|unacceptable)( sentence)?"],
    "target": ["(target|critical) word|word|continuation"],
}
_CONTEXTS = "instruction", "context", "prefix", "preamble", "schema", "passage"
_INPUTS = *_CONTEXTS, "input", "prompt"  # parts of a model's input, which are text even if they repeat
_FORMALISMS = re.compile("query|sql|sparql|program|(semantic )?parse|mr|action")
_REMARKS = re.compile(r"(.* )?(comment|note|remark|explanation|reasoning|rationale|error|url|id)")
_IDS = re.compile(r"^\[\d")  # a list of token ids
_SENTENCE = re.compile(r"\s\S*[.?!]$|。$")
_SEVERAL_WORDS = re.compile(r"\s|[\u0e00-\u0e7f\u3000-\u9fff]{5}")  # Thai, Chinese and Japanese have no spaces
_PHRASE = re.compile(r"[^\W\d]{2} [^\W\d]")

Columns = dict[str, int]  # role -> its place in a row
Named = dict[str, int | None]  # what is settled already. None gives a role no column


@dataclass(frozen=True)
class Job:
    """What a command wants of a table."""

    roles: Sequence[str]  # in their usual order
    needed: Sequence[str]
    also: Collection[str] = ()  # further sure names of the sentence
    keys: Collection[str] = ()  # columns that other flags name, which get no role
    gold_elsewhere: bool = False  # so that any gold in the table is of no account


def kind(table: Table, place: int) -> str:
    """One of text; words (text of one word a cell); labels (a few that repeat); and numbers (or ids, or nothing)."""
    cells = list(filter(None, table.sample(place)))
    if all(map(NUMBERS.match, cells)) or table.holds(place, ID, share=0.9):
        return "numbers"
    if table.holds(place, FORMAL, share=0.2):
        return "text"
    distinct = set(cells)
    if len(distinct) == 1 and len(cells) > 2:
        return "labels"
    if table.name(place) in _INPUTS:
        return "text"
    are_few = 2 * len(distinct) <= len(cells) and len(distinct) ** 2 <= 9 * len(cells)
    if are_few and all(len(cell.split()) <= 5 and not _SENTENCE.search(cell) for cell in distinct):
        return "labels"
    return "text" if table.holds(place, _SEVERAL_WORDS, share=0.1) else "words"


def likeness(table: Table, a: int, b: int) -> float:
    """The share of their words that two columns have in common, in the mean row."""
    rows = [[set(re.findall(r"\w+", cell)) for cell in row] for row in zip(*map(table.sample, (a, b)), strict=True)]
    return sum(len(one & other) / max(1, len(one | other)) for one, other in rows) / len(rows)


def row_number(cell: str) -> int:
    """The last number in a cell such as 2, H-2 or row_2; or -1."""
    found = re.search(r"(?<!\d)(\d{1,18})\D*$", cell[-80:].removesuffix(".0"))
    return int(found[1]) if found else -1


def counts_rows(table: Table, place: int) -> bool:
    numbers = sorted(row_number(cells[place]) for _, cells in table.rows)
    return numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def called(table: Table, job: Job, role: str, places: Collection[int]) -> dict[int, tuple[int, int]]:
    """Those of the places that have a name for this role, best first, each with its depth in JSON and its name's rank.

    The role's own name has rank 0, and a sure one has rank 1.
    """
    ranks = {}
    for place in places if table.header else ():
        name = table.name(place)
        fitting = [rank for rank, names in enumerate([role, *CALLED[role]]) if re.fullmatch(names, name)]
        if role == "sentence" and name in job.also:
            fitting.append(1)
        if fitting:
            ranks[place] = table.depth(place), min(fitting)
    return dict(sorted(ranks.items(), key=lambda item: item[1]))


class Reading:
    """The rule, applied to one table: the `columns` by role, the `spare` text, and any `doubt` to ask about."""

    def __init__(self, table: Table, job: Job, named: Named) -> None:
        self.table = table
        self.job = job
        self.columns = {role: place for role, place in named.items() if place is not None}
        self.open = [role for role in job.roles if role not in named and role != "index"]
        taken = {*map(table.find, job.keys), *self.columns.values()}
        self.kinds = {place: kind(table, place) for place in range(table.width) if place not in taken}
        self.free = list(self.kinds)
        self.spare: list[int] = []
        self.correct_kinds()
        self.by_name()
        by_name = set(self.columns)
        if table.header or not set(job.needed) <= by_name:  # or else --columns has said all
            self.by_order()
        self.ordered = set(self.columns) - by_name
        if self.ordered and "category" in self.open and not set(job.needed) & set(named):
            self.find_category()
        self.doubt = next(self.doubts(set(self.columns) - set(named)), "")

    def take(self, role: str, places: Sequence[int]) -> None:
        if places and role in self.open:
            self.columns[role] = places[0]
            self.open.remove(role)
            self.free.remove(places[0])

    def texts(self, *kinds: str) -> list[int]:
        """The columns that wait for a role. Remarks do not, nor does further input where only the outputs matter."""
        table = self.table
        places = [i for i in self.free if self.kinds[i] in kinds and not _REMARKS.fullmatch(table.name(i))]
        if "sentence" not in self.job.needed:
            inputs = called(table, self.job, "sentence", places)
            places = [i for i in places if i not in inputs and table.name(i) not in _INPUTS]
        return [i for i in places if 20 * sum(map(bool, table.sample(i))) > len(table.sample(i))]

    def correct_kinds(self) -> None:
        """Where the rest of the table tells more of a column than its own cells do."""
        table, kinds = self.table, self.kinds
        for place, (_, rank) in called(table, self.job, "sentence", kinds).items():
            if rank < 2 and kinds[place] == "words":
                kinds[place] = "text"
        texts = [i for i in range(table.width) if kinds.get(i, "text") == "text"]
        if "prediction" in self.job.roles and len(texts) < 2 and not any(table.holds(i, FORMAL) for i in texts):
            others = [i for i in kinds if i not in texts and not counts_rows(table, i)]
            for a, b in pairwise(i for i in others if not (table.header and table.holds(i, _IDS))):
                if any(cells[a] == cells[b] != "" for _, cells in table.rows):  # gold and prediction, being alike
                    kinds[a] = kinds[b] = "text"
        is_usual = "prediction" not in self.job.roles and not table.header and list(kinds) == [0, 1, 2]
        if is_usual and table.holds(1, FORMAL) and are_names(table.sample(2)) and not table.holds(2, FORMAL):
            kinds[2] = "labels"  # in too few rows to repeat

    def by_name(self) -> None:
        """Text takes the role that it is named for. Then other columns may."""
        for role in self.open[::-1]:
            self.take(role, [i for i in called(self.table, self.job, role, self.free) if self.kinds[i] == "text"])
        for role in self.open[::-1]:
            ranks = called(self.table, self.job, role, self.free)
            self.take(role, [i for i, (_, rank) in ranks.items() if self.may_hold(role, i, is_sure=rank < 2)])
        others = [i for i in self.free if self.kinds[i] != "labels" and self.table.name(i) not in _INPUTS]
        if "prediction" in self.open and all(counts_rows(self.table, i) for i in others):  # none of them could be it
            for role, place in list(self.columns.items()):
                if place in self.kinds and self.table.name(place) in ("output", "answer", "text"):
                    self.columns["prediction"] = self.columns.pop(role)
                    break

    def may_hold(self, role: str, place: int, is_sure: bool) -> bool:
        """Words, labels and numbers take a role under a sure name, or where too little text is left."""
        table, held = self.table, self.kinds[place]
        texts = self.texts("text") if held == "words" else self.texts("text", "words")
        is_scarce = len(texts) < len({role, "sentence", *self.job.needed} & set(self.open))
        outputs = [self.columns[other] for other in ("gold", "prediction") if other in self.columns]
        if table.holds(place, _IDS) and not all(table.holds(i, NUMBERS) for i in outputs):
            return False
        if role in ("sentence", "good", "bad"):
            if held == "numbers" or (held == "labels" and not is_sure):  # ids, or where the row is from
                return is_scarce and all(held == "numbers" or table.holds(i, FORMAL) for i in texts)
            return is_scarce or is_sure
        return is_sure or (is_scarce and not any(table.holds(i, FORMAL, share=0.2) for i in outputs + texts))

    def by_order(self) -> None:
        """The other text takes the other roles in their usual order."""
        table = self.table
        if "prediction" in self.job.roles:
            self.take("sentence", [i for i in self.free if table.name(i) in _INPUTS and self.kinds[i] == "text"])
        roles = [role for role in self.open if role in ("sentence", "gold", "prediction") and role not in self.columns]
        needed = [role for role in roles if role in self.job.needed]
        least = len(needed) if table.header else len({*needed, "sentence"} & set(roles))
        texts = self.texts("text")
        outermost = min(map(table.depth, [*texts, *self.columns.values()]), default=0)
        main = [i for i in texts if table.depth(i) == outermost and " tok" not in table.name(i)]
        if least <= len(main) and (not least or table.holds(main[-1], FORMAL)):  # as query beside query_toks
            texts = main
        if len(texts) < least:
            words = self.texts("words")
            texts = sorted(texts + (words if table.header or "prediction" in roles else words[: least - len(texts)]))
        if not table.header:
            texts = self.usual_places(roles, texts)
        outputs = [i for i in texts if table.name(i) not in _INPUTS]
        if "prediction" in self.columns:  # beside it, other text may be a raw reply or a second system's
            outputs = [i for i in outputs if _FORMALISMS.fullmatch(table.name(i)) and table.holds(i, FORMAL)]
            roles.reverse()
        elif len(texts) < len(roles):
            roles = [role for role in roles if role in needed or (role == "sentence" and len(texts) > len(needed))]
        for role in roles:
            self.take(role, [i for i in (texts if role == "sentence" else outputs) if i in self.free])
        self.spare = [i for i in texts if i in self.free]

    def usual_places(self, roles: list[str], texts: list[int]) -> list[int]:
        """Without a header, and short of text, numbers or labels may stand where a sentence and its output do."""
        table, kinds = self.table, self.kinds
        if len(roles) == 3 and texts == [1, 2] and kinds.get(0, "numbers") != "numbers" and likeness(table, 1, 2) > 0.3:
            return [0, 1, 2]  # two outputs, after sentences that are short or repeat
        if "prediction" in roles or table.width == 1:
            others = [i for i in self.free if len(self.free) == 1 or not counts_rows(table, i)]
            return texts or (others if len(others) == 1 else [])
        if len(roles) < 2 or self.free not in ([0, 1], [0, 1, 2]) or 2 in texts or table.holds(0, ID, share=0.9):
            return texts
        outputs_first = kinds[1] == "labels" and table.holds(0, FORMAL)  # as SQL before its database
        labels_first = kinds[0] == "labels" and kinds[1] == "text" and not table.holds(1, FORMAL)
        return texts if outputs_first or labels_first else [0, 1]

    def find_category(self) -> None:
        """The one column of labels; or a last one of numbers, unless they may be the predictions' scores."""
        table = self.table
        labels = [i for i in self.free if self.kinds[i] in ("labels", "words")]
        if self.free == [table.width - 1] and self.kinds[self.free[0]] == "numbers":
            labels = [i for i in self.free if "prediction" not in self.columns or not table.holds(i, NUMBERS)]
        if len(labels) == 1 and (not table.header or all(table.column(labels[0]))):
            self.take("category", labels)

    def doubts(self, found: set[str]) -> Iterator[str]:
        """What speaks for another reading of the roles that were `found`."""
        table, columns = self.table, self.columns
        if missing := [role for role in self.job.needed if role not in columns]:
            yield f"cannot tell which column holds the {' and the '.join(missing)}"
        weighty = self.job.needed if self.job.gold_elsewhere else ["gold", *self.job.needed]
        for role in [role for role in self.job.roles if role in found and role in weighty]:
            for rival in self.rivals(role, columns[role]):
                yield f"the {role} may be in {table.label(columns[role])!r} or in {table.label(rival)!r}"
        if "gold" in found and "gold" in weighty and "prediction" in columns and self.is_raw_reply(columns["gold"]):
            yield f"each prediction stands within {table.label(columns['gold'])!r}, which may be the model's reply"
        if self.ordered and table.may_be_data:
            yield "its first row may be a header, or data"
        if {"gold", "prediction"} <= columns.keys() and {"gold", "prediction"} & self.ordered:
            outputs = columns["gold"], columns["prediction"]
            to_sentence = max(likeness(table, columns["sentence"], i) for i in outputs) if "sentence" in columns else 0
            if 2 * likeness(table, *outputs) <= to_sentence:
                yield f"{' and '.join(map(table.label, outputs))} are too unlike for gold and prediction"
        elif self.ordered == {"sentence", "gold"} and not table.holds(columns["gold"], FORMAL):
            first, second = columns["sentence"], columns["gold"]
            if table.holds(first, FORMAL) and table.holds(second, _PHRASE):
                yield "its outputs may come before its sentences"
            is_cut = table.kind.startswith(("comma", "semicolon"))
            ends_it = table.holds(second, _SENTENCE) and not table.holds(first, _SENTENCE)
            if "gold" not in self.job.needed and (is_cut or ends_it):
                yield f"{table.label(second)!r} may be the sentence, or the rest of it"

    def is_raw_reply(self, place: int) -> bool:
        """Whether a column without a sure name for gold holds every prediction. A perfect model's `output` may."""
        outputs = list(zip(self.table.sample(place), self.table.sample(self.columns["prediction"]), strict=True))
        is_vague = self.table.name(place) in ("output", "answer") and any(reply != part for reply, part in outputs)
        is_unnamed = bool(self.table.header) and "gold" in self.ordered
        return (is_vague or is_unnamed) and all(part and part in reply for reply, part in outputs)

    def rivals(self, role: str, place: int) -> list[int]:
        """Other columns that may have this role, or be part of it."""
        table, kinds = self.table, self.kinds
        ranks = called(table, self.job, role, [place, *self.free])
        named = [i for i in self.free if i in ranks and not table.holds(i, _IDS)]
        if place in ranks:
            is_text = kinds[place] == "text"
            is_sure = ranks[place][1] < (3 if role == "prediction" else 2) and (is_text or role != "sentence")
            alike = [i for i in named if ranks[i] <= ranks[place] and (kinds[i] == "text" or not is_text)]
            return alike + [i for i in self.spare if not is_sure or (role == "sentence" and table.name(i) in _CONTEXTS)]
        if role == "sentence":
            return self.spare
        if table.holds(place, FORMAL):
            return self.spare + [i for i in named if kinds[i] == "numbers"]
        return self.spare + named + [i for i in self.free if i == place - 1 and kinds[i] == "words"]
