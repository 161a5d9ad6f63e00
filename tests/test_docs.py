"""The manual's snippets run and print what it says, and its links lead somewhere."""

import re
import shlex

import pytest
from conftest import ROOT, hub

import evaluate
import report
import t5_load
import train_seq2seq
from reader import tsv

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.S | re.M)


def test_the_walkthrough_prints_what_its_comments_say(capsys):
    hub(t5_load.T5_NAMES["small"]), hub(t5_load.BERT_TINY)
    code = "".join(blocks("walkthrough.md", "python"))
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^# (.*)", code, re.M)


def test_from_your_own_data_to_a_table(tmp_path, monkeypatch, capsys):
    """The page's commands, with a tiny T5 in place of the pretrained one."""
    monkeypatch.chdir(tmp_path)
    pairs = [(f"{how} {what}", f"{how} ( {what} )") for how in ("count", "list", "largest") for what in "abcdef"]
    (tmp_path / "my_data").mkdir()
    (tmp_path / "my_data/train.tsv").write_text(tsv(pair for i, pair in enumerate(pairs) if i % 7))
    (tmp_path / "my_data/test.tsv").write_text(tsv(pairs[::7]))
    replies = [(question, f"Sure!\nAnswer: `{term}`") for question, term in pairs[::7]]
    (tmp_path / "llm.tsv").write_text(tsv([("sentence", "prediction"), *replies]))
    model = tmp_path / "t5"
    model.mkdir()
    tokenizer = t5_load.word_tokenizer(" ".join(pair) for pair in pairs)
    t5_load.save(model, t5_load.T5(t5_load.T5Config(tokenizer.get_vocab_size(), 8, 4, 8, 1, 1, 2)), tokenizer)
    monkeypatch.setitem(t5_load.T5_NAMES, "small", str(model))

    scripts = {"train_seq2seq.py": train_seq2seq, "evaluate.py": evaluate, "report.py": report}
    for line in "".join(blocks("own-data.md", "sh")).splitlines():
        command, _, file = line.partition(" > ")
        _, script, *flags = shlex.split(command, comments=True)
        capsys.readouterr()
        scripts[script].main(flags + ["--max-steps", "2"] * (script == "train_seq2seq.py"))
        if file:
            (tmp_path / file).write_text(capsys.readouterr().out)
    table = [line for line in (tmp_path / "report/tables.md").read_text().splitlines() if line.startswith("|")]
    assert any(re.match(r"\| T5-small.* \| 3 \|", line) for line in table)
    assert any(line.startswith("| llm") and "100.0" in line for line in table)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
