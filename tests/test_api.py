"""The package, imported as a user would: from another folder, beside files named like ours."""

import json
import os
import re
import subprocess
import sys

import pytest
from conftest import ROOT, args, real
from test_interface import accepts

import train_seq2seq


@pytest.fixture
def python(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/nanocogs").symlink_to(ROOT)
    for name in "data", "model", "systems", "evaluate":
        (tmp_path / f"{name}.py").write_text("MINE = True\n")

    def run(code):
        env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def test_the_examples_in_the_docs(python, mlm_run, tmp_path):
    train_seq2seq.main(args("--arch", "grammar", "--data", real("slog").name, "--out", tmp_path / "runs/mine"))
    (tmp_path / "runs/mlm").symlink_to(mlm_run)
    first, *rest = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.S)
    out = python("\n".join([first, "import sys; assert 'torch' not in sys.modules", *rest]))
    assert (
        "sleep . agent ( x _ 2 , x _ 1 )" in out and "(overall)" in out and "('burned', " in out and "'zoomed'" in out
    )


def test_every_module_imports_and_none_takes_the_users_names(python):
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in ROOT.glob("systems/[a-z]*.py")]
    names += [path.stem for path in ROOT.glob("[a-z]*.py")]
    code = f"import data, sys, importlib\nfor name in {names}: importlib.import_module('nanocogs.' + name)\n"
    code += f"print(sorted(set({names}) & set(sys.modules)))\nimport model, evaluate; print(model.MINE, evaluate.MINE)"
    assert python(code) == "['data']\nTrue True\n"


def test_loading_and_parsing_change_nothing(python, tagger_run, mlm_run):
    code = f"""
import ctypes, os, pathlib, random, signal, torch, nanocogs
def state():
    runs = map(pathlib.Path, {args(tagger_run, mlm_run)})
    files = [(path, path.stat().st_mtime_ns) for run in runs for path in run.iterdir()]
    seeds = torch.get_rng_state().tolist(), random.getstate()
    return files, seeds, signal.getsignal(signal.SIGINT), torch.get_num_threads(), torch.is_grad_enabled(), os.listdir()
before, ctypes.CDLL = state(), None
parser = nanocogs.load(pathlib.Path({str(tagger_run)!r}), torch.device("cpu"))
rows = nanocogs.dataset("builtin").rows("test")
lfs = parser.parse_all(row.sentence for row in rows)
assert parser.parse(rows[0].sentence) == lfs[0] and parser.parse_all(["", "Zork zorked"])[0] == ""
assert nanocogs.score(rows, lfs).correct > 0.5 * len(rows)
assert nanocogs.load({str(mlm_run)!r}, torch.device("cpu")).surprisal("Ada saw a fox [MASK] a roof.", "on") > 0
assert state() == before
"""
    assert python(code) == ""


def test_each_mistake_raises_the_one_exception(python, tagger_run, mlm_run):
    mistakes = [
        "load('no/such/run')",
        "load('.')",
        "load(3)",
        f"load({str(tagger_run)!r}, device='tpu')",
        f"load({str(tagger_run)!r}).parse(None)",
        f"load({str(tagger_run)!r}).parse_all('one string')",
        f"load({str(tagger_run)!r}).parse('owl ' * 2000)",
        f"load({str(mlm_run)!r}).surprisal('no mask', 'on')",
        f"load({str(mlm_run)!r}).words('')",
        "dataset('nope')",
        "dataset('builtin').rows('validation')",
        "score(dataset('builtin').rows('dev'), ['too few'])",
        "score([3], ['x'])",
        "score([{'input': 'A .', 'output': 'a ( 1 )', 'type': 'x'}], ['a ( 1 )'])",
        "score([('A .', 'a ( 1 )', 'x')], {'A .': 'a ( 1 )'})",
        "score([{'A .', 'a ( 1 )', 'x'}], ['a ( 1 )'])",
        "score(None, ['x'])",
        f"load({str(tagger_run)!r}, device=0)",
    ]
    tried = "".join(f"try: {mistake}\nexcept UserError: print('raised')\n" for mistake in mistakes)
    assert python(f"from nanocogs import *\n{tried}") == "raised\n" * len(mistakes)


def test_the_released_names_and_arguments(python):
    released = {
        "Dataset.rows": ["self", "split", "nonce=", "bare="],
        "Parser.parse": ["self", "sentence"],
        "Parser.parse_all": ["self", "sentences"],
        "Parser.readings": ["self", "sentence"],
        "LanguageModel.surprisal": ["self", "sentence", "target"],
        "LanguageModel.words": ["self", "sentence"],
        "Row": ["sentence", "lf", "category"],
        "Score": ["tally", "result="],
        "UserError": None,
        "dataset": ["name"],
        "load": ["source", "device=", "precision=", "constrain=", "fresh_variables="],
        "score": ["rows", "lfs", "metric=", "ignore_case="],
    }
    code = f"import json, sys; sys.path.append({str(ROOT / 'tests')!r}); from interface import parameters, resolve\n"
    code += f"print(json.dumps([parameters(resolve('nanocogs:' + name)) for name in {list(released)}]))"
    for (name, then), now in zip(released.items(), json.loads(python(code)), strict=True):
        assert then is None or accepts(now, then), name


def test_rows_may_be_dicts(python):
    rows = [{"lf": "a ( 1 )", "category": "x", "sentence": "A ."}, {"sentence": "B .", "lf": "b ( 1 )", "id": 7}]
    code = f"import nanocogs; print(nanocogs.score({rows}, ['a ( 2 )', 'a ( 2 )']).categories)"
    assert python(code) == "{'all': 0/1, 'x': 1/1}\n"


def test_a_type_checker_sees_every_name(python, tmp_path):
    pytest.importorskip("mypy")
    names = python("import nanocogs; print(*nanocogs.__all__)").split()
    code = f"from nanocogs import {', '.join(names)}\nreveal_type(score([], []).percent)\nfrom nanocogs import laod"
    flags = "--no-site-packages --ignore-missing-imports --follow-imports=silent --cache-dir".split()
    command = args(sys.executable, "-m", "mypy", *flags, os.devnull, "-c", code)
    out = subprocess.run(command, cwd=tmp_path / "site", capture_output=True, text=True).stdout
    assert re.search('Revealed type is "(builtins.)?float"', out) and 'no attribute "laod"' in out
    assert out.count("error:") == 1
