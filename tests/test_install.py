"""The installed product, from a wheel and from a git URL, beside Hugging Face's `evaluate`."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
from conftest import ROOT, args
from test_layout import clone

pytestmark = pytest.mark.slow


def run(*command, cwd=None):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(args(*command), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_install(tmp_path, small_bert, small_data):
    source, home, bin_ = tmp_path / "source", tmp_path / "home", tmp_path / "env/bin"
    clone(source)
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, source)
    shutil.copytree(ROOT / "tools", source / "tools")
    for step in "init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m test":
        run("git", *step.split(), cwd=source)
    run(sys.executable, "-m", "venv", bin_.parent)
    pip = bin_ / "python", "-m", "pip"
    run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    # pip chooses every version, as it does for a user. Only torch, which can be gigabytes, is held unless asked.
    torch = [] if os.environ.get("NANOCOGS_NEWEST_TORCH") else [f"torch=={version('torch').split('+')[0]}"]
    run(*pip, "install", "--no-compile", *tmp_path.glob("*.whl"), *torch)

    home.mkdir()
    for name in "data", "model", "t5_load":
        (home / f"{name}.py").write_text("raise SystemExit('the user has a file of this name')")
    (home / "probes.tsv").write_text("sentence\ttarget\nAda [MASK] .\tsang\n")

    def nanocogs(words, *more):
        return run(bin_ / "nanocogs", *words.split(), *more, cwd=home)

    nanocogs("train-seq2seq --size tiny --head tagger --max-steps 5 --data", small_data)
    assert json.loads(nanocogs("evaluate --split test --json"))["overall"]["total"] == 24
    assert "Table 1" in nanocogs(
        "train-mlm --recipe paper --per-cell 2 --out runs/mlm --data", small_data, "--model", small_bert
    )
    assert "surprisal_bits" in nanocogs("surprisal --run runs/mlm --probes probes.tsv")
    assert "tagger" in nanocogs("report")
    nanocogs("probes --per-cell 1 --out made.tsv --data", small_data)
    nanocogs("splits --max-depth 1 --out split --data", small_data)
    assert (home / "made.tsv").exists() and (home / "split/gen.tsv").exists()
    nanocogs("train-seq2seq --arch grammar --out rules --data", small_data)
    run(*pip, "install", "--no-compile", "evaluate")
    code = "import evaluate, nanocogs; print(nanocogs.load('rules').parse('A fox fell.'), evaluate.load.__module__)"
    assert re.fullmatch(r"fox \( 1 \) ; fall .* evaluate.loading\n", run(bin_ / "python", "-c", code, cwd=home))
    code = "from nanocogs.logical_form import exact_match; import sys"
    code += "; print(exact_match('a(1)', 'a(2)'), 'torch' in sys.modules)"
    assert run(bin_ / "python", "-c", code, cwd=home) == "True False\n"

    code = "import nanocogs; reveal_type(nanocogs.dataset('cogs').rows('dev')[0].lf)"
    checked = run(sys.executable, "-m", "mypy", "--python-executable", bin_ / "python", "-c", code, cwd=tmp_path)
    assert re.search('Revealed type is "(builtins.)?str"', checked)

    run(*pip, "uninstall", "--yes", "nanocogs")
    run(*pip, "install", f"git+{source.as_uri()}")
    assert json.loads(nanocogs("evaluate --split dev --json"))["overall"]["total"] == 24
