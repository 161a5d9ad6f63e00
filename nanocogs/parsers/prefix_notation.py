"""Bracketed terms without their brackets, so that a model need not count the closing ones.

If we know how many arguments each function takes (its arity), `f ( g ( a ) , b )` can be written `f g a b`. A call with
an unusual number of arguments, or with one of several words, keeps its brackets. A function's bare name is `f ()`.
"""

import re
from collections import Counter, defaultdict

from nanocogs.cli import UserError

_BARE = "()"


def _tokens(term: str) -> list[str]:
    return re.findall(r"[(),]|[^\s(),]+", term)


def _calls(tokens: list[str]) -> list[tuple[str, list[int]]]:
    """Each call's function, and the places of its brackets and commas."""
    calls: list[tuple[str, list[int]]] = []
    unclosed: list[list[int]] = []
    for i, token in enumerate(tokens):
        if token == "(":
            unclosed.append([i])
        elif token in (",", ")") and unclosed:
            unclosed[-1].append(i)
        if token == ")" and unclosed:
            marks = unclosed.pop()
            calls.append((tokens[marks[0] - 1], marks))
    return [(name, marks) for name, marks in calls if marks[0] > 0 and name not in ("(", ",", ")")]


def arities_of(terms: list[str]) -> dict[str, int]:
    """Each function's usual number of arguments. Refuses terms that would not come back as they were."""
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    for term in terms:
        for name, marks in _calls(_tokens(term)):
            counts[name][len(marks) - 1] += 1
    arities = {name: seen.most_common(1)[0][0] for name, seen in sorted(counts.items())}
    lost = [term for term in terms if restore(shorten(term, arities), arities).split() != _tokens(term)]
    if lost or not arities:
        needs = "logical forms with variables, or terms such as f ( g ( a ) , b )"
        raise UserError(f"--target canonical needs {needs}, and {(lost or terms)[0][:60]!r} is neither")
    return arities


def shorten(term: str, arities: dict[str, int]) -> str:
    tokens = _tokens(term)
    dropped = set()
    for name, marks in _calls(tokens):
        one_word_each = all(tokens[mark + 2 : mark + 3] in (["("], [","], [")"]) for mark in marks[:-1])
        if one_word_each and arities.get(name) == len(marks) - 1:
            dropped.update(marks)
    words = []
    for i, token in enumerate(tokens):
        if i not in dropped:
            words.append(token)
        if token in arities and tokens[i + 1 : i + 2] != ["("]:
            words.append(_BARE)
    return " ".join(words)


def restore(text: str, arities: dict[str, int]) -> str:
    """Put the brackets back. An output with too few or too many arguments stays wrong."""
    words = text.split()
    tokens = []
    awaited: list[int] = []  # for each open call, how many arguments it still awaits; 0 if its brackets are written
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word != _BARE:
            tokens.append(word)
        if word == "(":
            awaited.append(0)
        elif word == "," or (word != ")" and following in ("(", _BARE)):
            continue
        elif word in arities:
            tokens.append("(")
            awaited.append(arities[word])
        else:  # an argument ends here, and perhaps the calls around it
            if word == ")" and awaited:
                awaited.pop()
            while awaited and awaited[-1] == 1:
                tokens.append(")")
                awaited.pop()
            if awaited and awaited[-1]:
                tokens.append(",")
                awaited[-1] -= 1
    return " ".join(tokens)
