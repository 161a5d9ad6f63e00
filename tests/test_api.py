"""`import nanocogs`. test_install.py imports it from a wheel, beside files named like ours."""

import subprocess
import sys

import pytest
from conftest import ROOT, args

import nanocogs
from nanocogs import UserError, dataset, load, score


def test_loading_and_parsing_print_nothing_and_change_nothing(tagger_run, mlm_run):
    code = f"""
import ctypes, os, pathlib, random, signal, sys, nanocogs
rows = nanocogs.dataset("builtin").rows("test")[:50]
assert nanocogs.score(rows, [row.lf for row in rows]).percent == 100 and "torch" not in sys.modules
import torch
def state():
    runs = map(pathlib.Path, {args(tagger_run, mlm_run)})
    files = [(path, path.stat().st_mtime_ns) for run in runs for path in run.iterdir()]
    seeds = torch.get_rng_state().tolist(), random.getstate()
    return files, seeds, signal.getsignal(signal.SIGINT), torch.get_num_threads(), torch.is_grad_enabled(), os.listdir()
before, ctypes.CDLL = state(), None
parser = nanocogs.load(pathlib.Path({str(tagger_run)!r}), torch.device("cpu"))
lfs = parser.parse_all(row.sentence for row in rows)
assert parser.parse(rows[0].sentence) == lfs[0] and parser.parse_all(["", "Zork zorked"])[0] == ""
assert nanocogs.score(rows, lfs).correct > 0.5 * len(rows)
assert nanocogs.load({str(mlm_run)!r}, torch.device("cpu")).surprisal("Ada saw a fox [MASK] a roof.", "on") > 0
assert state() == before
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_each_mistake_raises_the_one_exception(tagger_run, mlm_run):
    mistakes = [
        lambda: load("no/such/run"),
        lambda: load(ROOT),
        lambda: load(3),
        lambda: load(tagger_run, device="tpu"),
        lambda: load(tagger_run, device=0),
        lambda: load(tagger_run).parse(None),
        lambda: load(tagger_run).parse(" "),
        lambda: load(tagger_run).parse_all("one string"),
        lambda: load(tagger_run).parse("owl " * 2000),
        lambda: load(mlm_run).surprisal("no mask", "on"),
        lambda: load(mlm_run).words(""),
        lambda: dataset("nope"),
        lambda: dataset("builtin").rows("validation"),
        lambda: score(dataset("builtin").rows("dev"), ["too few"]),
        lambda: score([3], ["x"]),
        lambda: score([{"input": "A .", "output": "a ( 1 )", "type": "x"}], ["a ( 1 )"]),
        lambda: score([("A .", "a ( 1 )", "x")], {"A .": "a ( 1 )"}),
        lambda: score([("A .", "a ( 1 )", "x")], ["a ( 1 )"], metric="bleu"),
        lambda: score([{"A .", "a ( 1 )", "x"}], ["a ( 1 )"]),
        lambda: score(None, ["x"]),
    ]
    for mistake in mistakes:
        with pytest.raises(UserError):
            mistake()
    with pytest.raises(AttributeError):
        nanocogs.laod  # noqa: B018


def test_rows_may_be_dicts_and_numbers_may_be_values():
    rows = [{"lf": "a ( 1 )", "category": "x", "sentence": "A ."}, {"sentence": "B .", "lf": "b ( 1 )", "id": 7}]
    assert str(score(rows, ["a ( 2 )", "a ( 2 )"], metric="semantic").categories) == "{'all': 0/1, 'x': 1/1}"
    assert score([("wait ten seconds", "wait(10)", "all")], ["wait(999)"]).correct == 0
