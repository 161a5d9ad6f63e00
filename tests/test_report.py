"""The report, its records, and users' text in each format."""

import json
import shutil
import sys
from xml.etree import ElementTree

import matplotlib
import pytest
from conftest import args

import evaluate
import figures
import grammar
import run_folder
import summary
from reader import tsv
from report import main
from tables import Table, latex_file

NASTY = r"<b>$x^$|\end{a}&[a](b)_%"


@pytest.fixture
def runs(tagger_run, mlm_run, tmp_path):
    only_the_run = shutil.ignore_patterns("scores-*", "link-*")
    shutil.copytree(mlm_run, tmp_path / "runs/mlm", ignore=only_the_run)
    parser = shutil.copytree(tagger_run, tmp_path / "runs/tagger", ignore=only_the_run)
    evaluate.main(args("--run", parser, "--limit", 10))
    return tmp_path / "runs"


def test_escapes():
    table = Table("t", ["h"], [[NASTY + "\n\x1b"]])
    assert NASTY + r"\n\x1b" in table.text()
    assert "&lt;b&gt;" in table.html() and "<b>" not in table.html()
    assert r"\<b\>\$x^\$\|\\end{a}\&\[a\](b)\_%" in table.markdown()
    assert r"\$x\textasciicircum{}\$\textbar{}\textbackslash{}end\{a\}\&{[}a](b)\_\%" in table.latex()


def test_the_page_is_whole_and_users_text_stays_text(runs, tmp_path):
    scores = runs / "tagger/scores-gen-limit10.json"
    scores.write_text(scores.read_text().replace('"cp_recursion"', json.dumps(NASTY)))
    (runs / "tagger").rename(runs / "<b>")
    main(args(runs, "--out", out := tmp_path / "report"))
    page = (out / "index.html").read_text()
    assert all(text in page for text in ("Table 1", "Table 2", "Table 3", "Table 4", "Sample errors: &lt;b&gt;"))
    assert "<b>" not in page and "http" not in page.replace("base64,", "\0").split("\0")[0]
    assert page.count('src="') == page.count('src="data:') == len(list(out.glob("*.svg"))) == 6
    assert NASTY in "".join(ElementTree.parse(next(out.glob("accuracy-by-category*"))).getroot().itertext())
    assert NASTY not in (out / "tables.md").read_text() + (out / "tables.tex").read_text()


def test_records_hold_no_rows_and_give_the_same_tables_without_matplotlib(runs, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    run = json.loads((runs / "tagger/run.json").read_text())
    run["data"]["name"] = str(tmp_path / "builtin")
    (runs / "tagger/run.json").write_text(json.dumps(run))
    main(args(runs, "--record", tmp_path / "results"))
    records = "".join(path.read_text() for path in (tmp_path / "results").iterdir())
    assert str(tmp_path) not in records
    assert not any(sentence in records for sentence, _, _ in grammar.corpus()["gen"])
    for name, places in ("a", [runs]), ("b", [tmp_path / "results"]), ("c", [runs, tmp_path / "results"]):
        main(args(*places, "--out", tmp_path / name))
    a, b, c = ((tmp_path / name / "tables.md").read_text() for name in "abc")
    assert a == c and a.startswith(b) and "Table 4" in b and "no figures" in capsys.readouterr().err


def test_seeds_are_pooled_and_other_settings_are_not(runs):
    def variant(percent, **flags):
        record = run_folder.summary(runs / "tagger")
        record["scores"]["gen-limit10"]["overall"]["percent"] = percent
        return record | {"seed": flags["seed"], "flags": record["flags"] | flags}

    table = summary.accuracy_tables([variant(10, seed=0), variant(20, seed=1), variant(70, seed=0, lr=0.5)])[0]
    assert [(row[0].split(", ")[-1], row[-1]) for row in table.rows] == [("lr 0.001", "15.0 ± 7.1"), ("lr 0.5", "70.0")]
    names = summary.group([variant(10, seed=0), variant(20, seed=0, newer_flag=2)], "parser")
    assert [name.split(", ")[-1] for name in names] == ["newer_flag None", "newer_flag 2"]


def test_nothing_to_report(tmp_path, fails):
    (tmp_path / "notes.tsv").write_text(tsv([("a", "b")]))
    assert "no finished runs" in fails(main, tmp_path)
    assert "does not exist" in fails(main, tmp_path / "nowhere")


def test_findings_come_first_and_nothing_imperfect_shows_as_100(runs, tmp_path):
    scores = runs / "tagger/scores-gen-limit10.json"
    result = json.loads(scores.read_text())
    scores.write_text(json.dumps(result | {"overall": result["overall"] | {"percent": 99.96}}))
    with matplotlib.rc_context({"text.usetex": True}):
        main(args(runs, "--out", tmp_path))
    findings, rest = (tmp_path / "index.html").read_text().split("<table>", 1)
    assert "gets 99.96% of 110 gen rows right" in findings and ">99.96<" in rest
    assert "10 rows a gen category" in rest and "examples in " in rest and "designed knowing" in rest


def test_published_figures_stand_only_beside_their_own_data(runs):
    def published(benchmark):
        record = run_folder.summary(runs / "tagger")
        table = summary.accuracy_tables([record | {"data": record["data"] | {"benchmark": benchmark}}])[0]
        return [row[0] for row, remark in zip(table.rows, table.remarks, strict=True) if remark == "As published."]

    assert "paper T5-base" in published("recogs_v1") and "AM-Parser" in published("slog")
    assert published("cogs") == ["Transformer", "LSTM"] and published("recogs_v2") == []


def test_every_series_looks_different():
    looks = figures.styles(f"run {i}{how}" for i in range(30) for how in ("", summary.FREE))
    assert len({repr(style) for style in looks.values()}) == 60


def test_latex_splits_a_table_that_outgrows_the_page():
    rows = [[f"row {i}", *(f"{i}.{j:04}" for j in range(20))] for i in range(80)]
    parts = Table("t", ["", *(f"column {j}" for j in range(20))], rows).latex().split(r"\end{table}")[:-1]
    assert len(parts) == 6 and all(sum(f" {cell} " in part for part in parts) == 1 for row in rows for cell in row[1:])


def test_latex_never_leaves_more_than_ten_floats_waiting():
    pages = latex_file(Table(f"t{i}", ["a"], [[r"\end{table}"]]) for i in range(25)).split(r"\clearpage")
    assert [page.count(r"\begin{table}") for page in pages] == [10, 10, 5]
