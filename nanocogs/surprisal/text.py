"""A user's text, cut into parts: words or regions. A part has the space before it, so the parts add up to the text."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from nanocogs.cli import UserError
from nanocogs.probes import MASK

MAX_CHARACTERS = 1_000_000  # in a text; a long novel has about as many
CJK = "\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U000323af"  # Chinese and Japanese
UNSPACED = CJK + "\u0e00-\u109f\u1780-\u17ff"  # and Thai, Lao, Tibetan, Burmese and Khmer: no space ends their words
STOP = re.compile(r"[.?!…。？！．।؟۔][\"'”’“»)\]」』）\s]*$")  # ends a sentence
JOINS = "spaces", "hyphens", "dashes"  # a space between all rows; or as in writing, where a lone - is one of these
_MARK = "\u0301"  # stands for every combining mark, and for the invisible joiners
_LETTERS = rf"(?:[^\W{UNSPACED}]{_MARK}*)+"
_WORD = re.compile(rf" ?(?:{_LETTERS}(?:['’-]{_LETTERS})*|\S{_MARK}*)")
# How stimuli mark a target, as *word*, _word_ or <b>word</b>; and the star before an ungrammatical sentence.
_EDGE = "[A-Za-z0-9*_]"
MARKED = re.compile(rf"(?<!{_EDGE})(?:\*\*?|_|<[biu]>)(?!\s)([^*_<]+)(?<!\s)(?:\*\*?|_|</[biu]>)(?!{_EDGE})")
_STAR = re.compile(r"^\*(?=[^\W\d])")

# What takes no space before it, and what takes none after it.
_CLITIC = r"(?i:s|t|re|ve|ll|d|m)\b"  # as in 's and n't
_CLOSES = re.compile(rf"[.,;:!?…%)\]}}”’»।،؟]+(?!\w)|[nN]?['’]{_CLITIC}|-[^\W\d]")
_OPENS = re.compile(r"([(\[{“‘«„¿¡]|``|^[$£¥#]|\w[-–—/]|(^| )(?i:[cdjlmnst]|qu)’)$")


def spaced_words(text: str, only_at_spaces: bool = False) -> list[str]:
    """A punctuation mark is a word, and so is each character of an unspaced script, with any combining marks."""
    text = " ".join(text.split())
    if only_at_spaces:
        return re.findall(r" ?\S+", text)
    marks = {ord(c): _MARK for c in set(text) if unicodedata.category(c) in ("Mn", "Mc", "Me", "Cf")}
    return [text[word.start() : word.end()] for word in _WORD.finditer(text.translate(marks))]


def spaced_regions(regions: Sequence[str], join: str | None = None) -> list[str]:
    """The words or regions of one text, each with a space before it where writing has one. `join` is --join."""
    cells = [" ".join(region.split()) for region in regions]
    filled = [cell for cell in cells if cell]
    if join is None and {"-", "/"} & set(filled[1:-1]):
        raise UserError("a lone - or / may tie two words or stand between spaces: pass --join hyphens or --join dashes")
    unspaced = 2 * sum(bool(re.search(f"[{UNSPACED}]", cell)) for cell in filled) > len(filled)
    spaces = [""]
    for before, after in pairwise(_curl("\n".join(filled).replace("''", "”")).split("\n")):
        suspended = before.endswith("-") and after.split()[0] in ("and", "or", "to", "und")  # pre- and post-war
        tight = bool(_CLOSES.match(after) or (_OPENS.search(before[-4:]) and not suspended))
        tight |= join == "hyphens" and bool({before, after} & {"-", "/", "–", "—"})
        tight |= unspaced and bool(re.search(f"[{UNSPACED}]", before[-1] + after[0]))
        spaces.append("" if tight and join != "spaces" else " ")
    left = iter(spaces)
    return [cell and next(left) + cell for cell in cells]


def _curl(text: str) -> str:
    """Give each quotation mark the English shape that shows whether it opens or closes."""
    text = text.replace("“", "”") if "„" in text else text  # German closes with the mark that opens in English
    characters = list(text)
    for straight, opening, closing in '"“”', "'‘’":
        is_open = False
        for mark in re.finditer(rf"(?P<after>\w[^\w\s]*?)?{straight}(?!{_CLITIC})(?=(?P<before>\w)?)", text):
            if not mark["after"] and not mark["before"]:  # a lone ' opens only if another can close: the owls ' nest
                is_open = not is_open and (straight == '"' or text.find("'", mark.end()) > 0)
            elif not mark["after"] or not mark["before"]:
                is_open = not mark["after"]
            characters[mark.end() - 1] = opening if is_open else closing
    return "".join(characters)


def around_mask(sentence: str, target: str) -> list[str]:
    """A probe's three parts: what comes before the mask, the target, and what comes after."""
    before, after = " ".join(sentence.split()).split(MASK)
    space = " " if before.endswith(" ") else ""
    return [before.rstrip(), space + " ".join(target.split()), after]


def by_part(parts: Sequence[str], offsets: Sequence[tuple[int, int]], values: Sequence[Any]) -> list[list[Any]]:
    """For each part of a text, the values of the tokens that start in it."""
    ends = list(accumulate(map(len, parts[:-1])))
    found: list[list[Any]] = [[] for _ in parts]
    for (start, _), value in zip(offsets, values, strict=True):
        found[bisect_right(ends, start)].append(value)
    return found


def one_mask(sentence: str) -> str:
    """A user's probe, with its mask in any letter case."""
    sentence = re.sub(r"\[mask\]", MASK, sentence, flags=re.I)
    if sentence.count(MASK) != 1:
        raise UserError(f"the sentence needs one {MASK}, and has {sentence.count(MASK) or 'none'}")
    return sentence


def unmarked(text: str) -> str:
    return _STAR.sub("", MARKED.sub(r"\1", text))
