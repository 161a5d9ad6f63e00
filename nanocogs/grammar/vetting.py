"""Find the training rows that disagree with the rest, so that a wrong LF teaches the grammar nothing."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from difflib import SequenceMatcher

from data import Row, words
from nanocogs.grammar import chart
from nanocogs.grammar.rules import CLAUSE, Form, Grammar, Rule, Use

ODDS = 8  # one thing outvotes another if it is so many times as common
ENOUGH = 3  # uses of a rule, before it may speak for itself
_SAMPLE = 20  # rows that are parsed, to judge a rule
Lessons = dict[Row, list[Use]]  # what each row shows


def wrong_lemmas(grammar: Grammar, lessons: Lessons, noisy: bool) -> dict[Row, str]:
    """The rows that give a word another lemma than it usually has, or give a word seen once the lemma of another.

    The second is also how a rare form of a verb looks. So it is believed in a category that inflects, if the two are
    spelt alike or the data is not known to be `noisy`.
    """
    senses = Counter[tuple[str, str, str]]()
    changed, sizes = Counter[str](), Counter[str]()  # by category: the uses whose word is not its lemma, and all
    for use, count in grammar.uses.items():
        senses[use.word, use.form.category, use.lemma] += count
        changed[use.form.category] += count * (use.word != use.lemma)
        sizes[use.form.category] += count
    lemmas = grammar.count("lemma")
    usual: dict[tuple[str, str], int] = {}  # the count of a word's commonest lemma
    wrong = set()
    for sense, count in senses.most_common():
        word, category, lemma = sense
        if usual.setdefault((word, category), count) >= ODDS * count:
            wrong.add(sense)
        elif count == 1 < lemmas[lemma] and word.lower() != lemma.lower():
            inflects = ODDS * changed[category] >= sizes[category]
            if not inflects or (noisy and SequenceMatcher(None, word, lemma).ratio() < 0.5):
                wrong.add(sense)
    return {
        row: f"its LF takes {use.word!r} for {use.lemma!r}"
        for row, uses in lessons.items()
        for use in uses
        if wrong and (use.word, use.form.category, use.lemma) in wrong
    }


def wrong_rules(grammar: Grammar, lessons: Lessons) -> dict[Row, str]:
    """The rows that have a rule, or a form of a head, whose sentences are mostly read better with far commoner ones.

    A rare rule stays if its sentences need it, or if its verbs prefer it.
    """
    counts = grammar.count("rule") + grammar.count("form")
    unattested = {use for use in grammar.uses if min(counts[use.rule], counts[use.form]) < ENOUGH}
    attested = replace(grammar, uses=Counter({use: n for use, n in grammar.uses.items() if use not in unattested}))
    rare_rows = [row for row, uses in lessons.items() if unattested and not unattested.isdisjoint(uses)]
    attested.guesses = guess_verbs(attested, rare_rows)
    parser = chart.Chart(attested)

    def outvoted(rule: Rule | Form, row: Row) -> bool:
        try:
            _, tree = next(chart.readings(parser.parse(words(row.sentence))))
        except chart.NoParse:
            return False
        read = {part for node in [tree, *tree.nodes()] for part in (node.rule, node.head.form)}
        rivals = read - _rules_and_forms(lessons[row])
        return rule not in read and all(counts[rival] >= ODDS * counts[rule] for rival in rivals)

    users = defaultdict(list)
    for row, uses in lessons.items():
        if row.kind == row.category:  # not marked as ambiguous
            for rule in _rules_and_forms(uses):
                users[rule].append(row)
    wrong: dict[Row, str] = {}
    for rule in sorted(users, key=str):
        sample = users[rule][:: len(users[rule]) // _SAMPLE + 1]
        if 2 * sum(outvoted(rule, row) for row in sample) > len(sample):
            wrong |= dict.fromkeys(users[rule], f"its LF needs {rule}")
    return wrong


def _rules_and_forms(uses: list[Use]) -> set[Rule | Form]:
    return {use.rule for use in uses} | {use.form for use in uses}


def guess_verbs(grammar: Grammar, left_out: Iterable[Row]) -> dict[str, str]:
    """A word that only rows left out have may be a verb. This gives each the lemma that it would then have."""
    verbs = {use.word: use.lemma for use in grammar.uses if use.form.category == CLAUSE}
    known = {*grammar.count("word"), *verbs.values(), *grammar.function_words(), *grammar.fillers}
    guesses = {}
    for row in left_out:
        for word in filter(str.islower, sorted(set(words(row.sentence)) - known)):
            in_its_lf = [lemma for lemma in words(row.lf) if lemma[:3] == word[:3] and lemma not in known]
            guesses[word] = in_its_lf[0] if in_its_lf else _by_analogy(word, verbs)
    return guesses


def _by_analogy(word: str, verbs: dict[str, str]) -> str:
    """Change its ending as the verbs do that end most like it: `shipped` gives `ship`, as `snapped` gives `snap`."""
    votes: dict[int, Counter[str]] = defaultdict(Counter)  # by the length of the shared ending
    for other, lemma in verbs.items():
        stem = len(os.path.commonprefix([other, lemma]))
        shared = len(os.path.commonprefix([other[::-1], word[::-1]]))
        if len(other) - stem <= shared < len(word):
            votes[shared][word.removesuffix(other[stem:]) + lemma[stem:]] += 1
    return votes[max(votes)].most_common(1)[0][0] if votes else word
