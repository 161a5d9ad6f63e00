"""Outputs that are scored as strings: whether two match, and why not."""

import re
import unicodedata
from collections import Counter

from data import squeeze

_COGS_WORDS = re.compile(r"^\s*LAMBDA|\bx ?_ ?\d|\b(agent|theme|recipient|[cx]comp|nmod ?\. ?\w+) ?(=|\( ?\d)")
_INDENT = re.compile(r"\n([ \t]*)\S")
_TOKEN = re.compile(r"""(?s)(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s()\[\]{},;])+|\S""")
_TERM = re.compile(r"(?s)[^\s(),]*\s*\(.*\)")  # answer ( size ( m0 ) ), or as in Lisp, ( answer ( size m0 ) )
_CLOSING = {"(": ")", "[": "]", "{": "}"}


def string_match(gold: str, prediction: str, ignore_case: bool = False) -> bool:
    """The same text. White space is ignored beside a bracket, a comma or a semicolon, unless it is in quotes.

    In the LFs of COGS and its kin, it is also ignored beside any other punctuation mark or symbol.
    """
    is_lf = _COGS_WORDS.search(gold) and not re.search("['\"]", gold)
    if ignore_case:
        gold, prediction = gold.lower(), prediction.lower()
    if re.fullmatch(r"-?\d+(\.0)?", gold):  # pandas saves 3 as 3.0, in a column that has a blank
        return gold.removesuffix(".0") == prediction.strip().removesuffix(".0")
    if squeeze(gold) != squeeze(prediction):
        return False
    if re.search(r":[ \t]*\n[ \t]", gold) and _INDENT.findall(gold) != _INDENT.findall(prediction):  # as in Python
        return False
    if is_lf:
        spaced = {ord(c): f" {c} " for c in set(gold) if unicodedata.category(c)[0] in "PS"}  # Punctuation, Symbol
        return gold.translate(spaced).split() == prediction.translate(spaced).split()
    return _TOKEN.findall(gold) == _TOKEN.findall(prediction)


def why_not_the_string(gold: str, prediction: str) -> str:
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
