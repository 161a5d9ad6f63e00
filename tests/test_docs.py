"""The manual's commands and snippets run, and its links and records are there."""

import json
import re
import shlex
import shutil
import sys

import pytest
from conftest import ROOT, args, hub, real

import evaluate
import t5_load
import train_mlm
import train_seq2seq
from nanocogs.__main__ import main as nanocogs_main
from nanocogs.files import tsv

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)


@pytest.fixture
def shell(small_t5, small_bert, small_data, tmp_path, monkeypatch, capsys):
    """Runs a command as it is printed, but with tiny models, few rows and few steps. Returns what it prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NANOCOGS_DATA", str(tmp_path))
    for name in "cogs", "recogs_v1":
        (tmp_path / name).symlink_to(small_data)
    monkeypatch.setattr(t5_load, "T5_NAMES", dict.fromkeys(t5_load.T5_NAMES, str(small_t5)))
    monkeypatch.setattr(t5_load, "BERT_TINY", str(small_bert))
    less = {"train-mlm": "--max-steps 1 --per-cell 1", "train-seq2seq": "--max-steps 1", "evaluate": "--max-length 2"}

    def run(line):
        command, _, file = line.partition(" > ")
        name, *flags = shlex.split(re.sub(r"^!?(python( -m nanocogs)?|nanocogs) ", "", command), comments=True)
        name = name.removesuffix(".py").replace("_", "-")
        flags += [] if "--predictions" in flags else less.get(name, "").split()
        monkeypatch.setattr(sys, "argv", ["nanocogs", name, *flags])
        capsys.readouterr()
        nanocogs_main()
        out = capsys.readouterr().out
        if file:
            (tmp_path / file.split()[0]).write_text(out, "utf-8")
        return out

    return run


def test_the_notebook_has_the_readmes_commands_and_can_be_run_again(shell, tmp_path):
    cells = json.loads((ROOT / "tools/colab.ipynb").read_text())["cells"]
    commands = [line.strip() for cell in cells for line in cell["source"] if line.startswith("!")]
    for line in blocks("README.md", "sh")[1].splitlines():
        assert any(command.startswith("!" + line.partition("#")[0].strip()) for command in commands), line
    first = [shell(command) for command in commands]
    assert "Table 3" in first[0] and "fresh variables" in first[3] and (tmp_path / "report/index.html").exists()
    assert [shell(command) for command in commands[:4]] == first[:4]


def test_the_laptops_commands_and_the_example_of_scoring(shell, tmp_path):
    for line in blocks("docs/replicate.md", "sh")[2].splitlines()[1:]:  # the first is the notebook's too
        shell(line)
    file, shown = re.findall(r"^```\n(.*?)^```", (ROOT / "docs/evaluation.md").read_text("utf-8"), re.S | re.M)[:2]
    (tmp_path / "mine.tsv").write_text(file)
    assert set(shown.splitlines()) <= set(shell("python evaluate.py --predictions mine.tsv --errors 1").splitlines())
    for line in blocks("docs/evaluation.md", "sh")[0].splitlines():
        assert shell(line)


def test_from_your_own_data_to_a_table(shell, tmp_path):
    pairs = [
        (f"{who} {did} .", f"{did} ( {who} )")
        for did in ("sang", "fell", "swam")
        for who in "Ada Leo Iris Hugo Nina".split()
    ]
    (tmp_path / "my_data").mkdir()
    (tmp_path / "my_data/train.tsv").write_text(tsv(pair for i, pair in enumerate(pairs) if i % 7))
    (tmp_path / "my_data/test.tsv").write_text(tsv(pairs[::7]))
    replies = [(question, f"Sure!\nAnswer: `{term}`") for question, term in pairs[::7]]
    (tmp_path / "llm.tsv").write_text(tsv([("sentence", "prediction"), *replies]))
    for line in blocks("docs/data.md", "sh")[0].splitlines():
        shell(line)
    table = (tmp_path / "report/tables.md").read_text("utf-8").splitlines()
    assert any(line.startswith("| llm") and "100.0" in line for line in table)


def test_the_api_examples(mlm_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.tsv").write_text(tsv(real("slog").rows("train")[::10]))
    train_seq2seq.main(args("--arch", "grammar", "--data", "train.tsv", "--out", "runs/mine"))
    shutil.copytree(mlm_run, "runs/mlm")
    exec(blocks("docs/api.md", "python")[0].replace('.rows("test")', '.rows("test")[:50]'), {})
    out = capsys.readouterr().out
    assert "sleep . agent ( x _ 2 , x _ 1 )" in out and "(overall)" in out and "('burned', " in out


def test_the_walkthrough_prints_what_its_comments_say(capsys):
    hub(t5_load.T5_NAMES["small"]), hub(t5_load.BERT_TINY)
    code = blocks("docs/api.md", "python")[1]
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print.*  # (.*)", code, re.M)


@pytest.mark.parametrize("script", [train_mlm, train_seq2seq, evaluate], ids=lambda script: script.__name__)
def test_every_command_in_the_manual_has_flags_that_go_together(script):
    text = "".join(page.read_text("utf-8") for page in PAGES)
    commands = re.findall(rf"(?m)^python {script.__name__}\.py(.*?)(?: > .*)?$", text)
    assert commands
    for flags in commands:
        script.parse_flags(shlex.split(flags, comments=True))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_every_record_is_cited():
    names = re.findall(r"`([\w*.-]*-[\w*.-]*)`", "".join(page.read_text("utf-8") for page in PAGES))
    cited = {path for name in names for path in (ROOT / "results").glob(f"{name}.json")}
    assert set((ROOT / "results").iterdir()) - cited == set()
