"""Terms lose their brackets, and get them back."""

import random

import pytest

from nanocogs.cli import UserError
from nanocogs.parsers.prefix_notation import arities_of, restore, shorten


def random_term(rng, depth):
    if not depth or rng.random() < 0.3:
        return rng.choice(["a", "b", "f", "new york", "salt lake f"])
    name = rng.choice("fgh")
    count = rng.choice([1, 2, 3]) if rng.random() < 0.2 else "fgh".index(name) + 1
    return f"{name} ( {' , '.join(random_term(rng, depth - 1) for _ in range(count))} )"


def test_any_term_comes_back():
    rng = random.Random(0)
    terms = [random_term(rng, 4) for _ in range(400)]
    arities = arities_of(terms[:200])
    assert arities == {"f": 1, "g": 2, "h": 3}
    assert [restore(shorten(term, arities), arities) for term in terms] == terms


def test_only_the_unusual_keeps_brackets():
    arities = {"f": 1, "g": 2}
    assert shorten("g(f(a),f(f(b)))", arities) == "g f a f f b"
    assert shorten("g ( f , f ( new york ) )", arities) == "g f () f ( new york )"


@pytest.mark.parametrize("written", ["g a", "g a b c", ") , (", "", "f " * 5000])
def test_a_broken_output_is_not_made_whole(written):
    assert restore(written, {"f": 1, "g": 2}) != "g ( a , b )"


@pytest.mark.parametrize("outputs", [["JUMP JUMP"], ["( and ( f a ) b )", "f ( a )"], ["f ( a )", "f ( ) ) ("]])
def test_other_outputs_are_refused_or_come_back(outputs):
    try:
        arities = arities_of(outputs)
    except UserError as error:
        assert "needs logical forms" in str(error)
    else:
        assert [restore(shorten(output, arities), arities) for output in outputs] == outputs
