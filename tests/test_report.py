"""The report, its records, and users' text in each format."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from conftest import ROOT, args

import accuracy
import evaluate
import figures
import findings
import grammar
import run_folder
import summary
import train_seq2seq
from reader import tsv
from report import main
from tables import Table, latex_file

NASTY = r"<b>$x^$|\end{a}&[a](b)_%"


@pytest.fixture
def runs(tmp_path):
    """A stored BERT and a stored tagger, both on the builtin corpus."""
    only_the_run = shutil.ignore_patterns("scores-*", "link-*")
    for name in "mlm", "tagger":
        shutil.copytree(ROOT / "tests/format1" / name, tmp_path / "runs" / name, ignore=only_the_run)
    evaluate.main(args("--run", tmp_path / "runs/tagger", "--limit", 10))
    return tmp_path / "runs"


def result(percent, **fields):
    """A score on 200 rows of test."""
    tally = {"percent": percent, "correct": 2 * percent, "total": 200}
    about = {"split": "test", "gold": "recogs_v1 test", "checksum": "t", "metric": "semantic", "caveat": ""}
    how = {"ignore_case": False, "skip": None, "category": None, "constrained": False}
    return {"overall": tally, "categories": {}, **about, **how, **fields}


def t5(*results, **flags):
    """A record of T5-small by the paper's recipe, but for `flags`."""
    flags = {"arch": "t5", "size": "small", "model": "t5", "init": "pretrained", "target": "verbatim"} | flags
    flags = {"head": "decoder", "nonce": False, "epochs": 4, "lr": 3e-4, "batch_size": 64, "seed": 0} | flags
    data = {"name": "recogs_v1", "benchmark": "recogs_v1", "checksums": {"test": "t"}, "official": []}
    work = {"finished": repr(flags), "seconds": 9, "examples_seen": 6400, "best_step": 100, "hardware": "a CPU"}
    scores = {"scores": dict(zip("abcdefgh", results, strict=False)), "curve": [], "link": {}}
    return (
        {"format": 1, "kind": "parser", "name": "t5", "flags": flags, "seed": flags["seed"], "data": data}
        | work
        | scores
    )


def unfinished(record):
    lacking = "seconds", "examples_seen", "best_step", "hardware"
    return {key: value for key, value in record.items() if key not in lacking} | {"finished": False}


def our_rows(*records):
    table = accuracy.accuracy_tables(records)[0]
    return {row[0]: row[-1] for row in table.rows if row[1]}


def report_of(folder, *records):
    for i, record in enumerate(records):
        (folder / f"{i}.json").write_text(json.dumps(record))
    main(args(folder, "--out", folder / "out"))
    return (folder / "out/index.html").read_text()


def test_escapes():
    table = Table("t", ["h"], [[NASTY + "\n\x1b"]])
    assert NASTY + r"\n\x1b" in table.text()
    assert "&lt;b&gt;" in table.html() and "<b>" not in table.html()
    assert r"\<b\>\$x^\$\|\\end{a}\&\[a\](b)\_%" in table.markdown()
    cells = list(csv.reader(Table("t", ["=h", "b"], [["-a, b", "-1.5"]]).csv().splitlines()))
    assert cells == [["t"], ["'=h", "b"], ["'-a, b", "-1.5"]]
    assert r"\$x\textasciicircum{}\$\textbar{}\textbackslash{}end\{a\}\&{[}a](b)\_\%" in table.latex()


def test_the_page_is_whole_and_users_text_stays_text(runs, tmp_path):
    scores = runs / "tagger/scores-gen-limit10.json"
    scores.write_text(scores.read_text().replace('"cp_recursion"', json.dumps(NASTY)))
    record = run_folder.read(runs / "tagger") | {"hardware": "<b>\n"}
    (runs / "tagger/run.json").write_text(json.dumps(record | {"flags": record["flags"] | {"model": NASTY}}))
    main(args(runs, "--out", out := tmp_path / "report"))
    page = (out / "index.html").read_text()
    assert all(text in page for text in ("Table 1", "Table 2", "Table 3", "Accuracy on builtin", "on &lt;b&gt;"))
    assert "<b>" not in page and "http" not in page.replace("base64,", "\0").split("\0")[0]
    assert page.count('src="') == page.count('src="data:') == len(list(out.glob("*.svg"))) == 4
    assert NASTY in "".join(ElementTree.parse(out / "accuracy-by-depth-builtin.svg").getroot().itertext())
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
    assert a == b == c and "Accuracy on builtin" in b and "no figures" in capsys.readouterr().err


def test_seeds_are_pooled_and_other_settings_are_told_apart_in_words():
    others = (
        t5(result(70), lr=0.5),
        t5(result(5), lr=0.5, max_steps=250, minutes=None),
        t5(result(6), lr=0.5, new_flag=2),
    )
    assert our_rows(t5(result(10)), t5(result(20), seed=1), *others) == {
        "T5-small verbatim, the paper's recipe": "15.0 ± 7.1",
        "T5-small verbatim, changed recipe, 4 epochs, no new flag": "70.0",
        "T5-small verbatim, changed recipe, up to 250 steps": "5.0",
        "T5-small verbatim, changed recipe, 4 epochs, new flag 2": "6.0",
    }


def test_only_the_papers_recipe_is_called_so():
    assert summary.recipe_of(t5(lr=0.5)) == "changes to the paper's recipe: learning rate 0.5"
    bert = json.loads((ROOT / "results/mlm-paper-cogs-seed0.json").read_text())
    bert = run_folder.check(bert, Path())
    assert summary.system_name(bert) == "BERT-tiny, the paper's recipe"
    short = summary.system_name(bert | {"flags": bert["flags"] | {"max_steps": 5}})
    assert short == "BERT-tiny, up to 5 steps, learning rate 5e-05"


def test_an_unfinished_score_never_passes_for_a_finished_one(tmp_path):
    early, late = (result(steps // 10, unfinished={"steps": steps, "of": 900}) for steps in (20, 30))
    records = t5(early, result(10)), unfinished(t5(early, late, seed=1)), t5(late, seed=2)
    name = "T5-small verbatim, the paper's recipe"
    assert our_rows(*records) == {name: "10.0", f"{name}, unfinished at step 30": "3.0"}
    page = report_of(tmp_path, *records)
    assert "Unfinished: scored at step 30 of 900" in page and "unfinished, at step 30 of 900" in page


def test_the_record_of_an_unfinished_run_gives_way_to_its_own_later_one(runs, tmp_path, fails):
    path, scores = runs / "tagger/run.json", runs / "tagger/scores-gen-limit10.json"
    done = json.loads(path.read_text())
    scores.write_text(json.dumps(json.loads(scores.read_text()) | {"unfinished": {"steps": 3, "of": 9}}))
    for record in unfinished(done), done:
        path.write_text(json.dumps(record))
        main(args(runs, "--record", tmp_path / "kept"))
        assert json.loads((tmp_path / "kept/tagger.json").read_text())["finished"] == record["finished"]
    path.write_text(json.dumps(unfinished(done)))
    assert "record of another run" in fails(main, runs, "--record", tmp_path / "kept")


def test_sampling_has_rows_of_its_own():
    sampled = (result(int(100 * p), variables="sample", top_p=p, seed=0) for p in (0.9, 1.0))
    rows = our_rows(t5(*sampled, result(8)))
    ways = {name.removeprefix("T5-small verbatim, the paper's recipe"): cell for name, cell in rows.items()}
    assert ways == {"": "8.0", ", sampling": "100.0", ", top-p 0.9, sampling": "90.0"}


def test_snapshots_are_drawn_with_their_used_number_ratio():
    record = t5(result(1, step=10, used_number_ratio=1.1), result(40, used_number_ratio=0.2))
    assert accuracy.over_training(record) == {"": {640: 1, 6400: 40}}
    assert b"a used number" in figures.over_training([record])[0][1]
    assert b"a used number" not in figures.over_training([t5(result(1, step=10), result(40))])[0][1]


def test_the_first_screen_sets_the_paper_beside_the_run_that_is_most_like_it(tmp_path):
    further = t5(result(77), lr=0.5) | {"examples_seen": 99_000}
    records = further, t5(result(4), result(60, variables="fresh"), minutes=5.0)
    table = findings.overview(findings.beside_the_paper(summary.labelled(records)))
    assert table.rows[0][1:] == ["test", "31", "4.0", "60.0"] and "1% as many" in table.note
    assert findings.overview(findings.beside_the_paper([further])).header[2:] == ["the paper", "ours"]
    first = report_of(tmp_path, *records).split("<h2>")[0]
    assert first.count("<table>") == first.count("<img") == 1


@pytest.mark.parametrize(
    "data,depths",
    [
        ({"benchmark": "cogs"}, {1, 2}),
        ({"benchmark": "slog"}, {1, 2, 4}),
        ({"benchmark": "cogs", "made": {"max_depth": 1}}, {1}),
        ({"benchmark": "cogs", "made": {"sample": 9, "sample_depth": 3}}, {1, 2, 3}),
        ({"benchmark": None}, set()),
    ],
)
def test_trainings_depth_comes_from_the_record(data, depths):
    assert summary.trained_depths([{"data": {"name": "mine"} | data}]) == depths


def test_own_data_gets_one_table_of_runs_and_outside_predictions(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine").mkdir()
    for split in "train", "test":
        Path(f"mine/{split}.tsv").write_text(tsv(row[:2] for row in grammar.corpus()[split][-200:]))
    train_seq2seq.main(args("--arch", "grammar", "--data", "mine", "--out", "runs/a/seed0"))
    evaluate.main(args("--run", "runs/a/seed0", "--split", "test"))
    record = run_folder.read(shutil.copytree(Path("runs/a/seed0"), Path("runs/a/seed1")))
    Path("runs/a/seed1/run.json").write_text(json.dumps(record | {"seed": 1, "finished": "later"}))
    Path("outputs.txt").write_text("".join(f"{row[1]}\n" for row in grammar.corpus()["test"][-200:]))
    for name, gold in ("llm-seed1", "--data mine"), ("llm-seed2", "--gold mine/test.tsv --verdicts other.tsv"):
        capsys.readouterr()
        evaluate.main(args("--predictions", "outputs.txt", *gold.split(), "--json"))
        Path(f"{name}.json").write_text(capsys.readouterr().out)
    main(args("runs", "llm-seed1.json", "llm-seed2.json", "other.tsv"))
    title, header, *rows = csv.reader(Path("report/tables.csv").read_text().split("\n\n")[0].splitlines())
    assert (title, header) == (["Accuracy on mine"], ["system", "seeds", "test"])
    assert rows[0][:2] == ["grammar", "2"] and rows[1:] == [["llm", "2", "100.0 ± 0.0"], ["other", "1", "100.0"]]
    markdown = Path("report/tables.md").read_text()
    assert markdown.count("## Accuracy") == 1 and "benchmark" not in markdown and "Other evaluations" not in markdown
    main(args("runs", "--record", "kept"))
    assert sorted(path.name for path in Path("kept").iterdir()) == ["a-seed0.json", "a-seed1.json"]


def test_nothing_to_report(tmp_path, fails):
    (tmp_path / "notes.tsv").write_text(tsv([("a", "b")]))
    assert "no finished runs" in fails(main, tmp_path)
    assert "does not exist" in fails(main, tmp_path / "nowhere")


def test_nothing_imperfect_shows_as_100(runs, tmp_path):
    scores = runs / "tagger/scores-gen-limit10.json"
    result = json.loads(scores.read_text())
    scores.write_text(json.dumps(result | {"overall": result["overall"] | {"percent": 99.96}}))
    with matplotlib.rc_context({"text.usetex": True}):
        main(args(runs, "--out", tmp_path))
    page = (tmp_path / "index.html").read_text()
    assert "gets 99.96% of 110 gen rows right" in page and ">99.96<" in page
    assert "10 rows a gen category" in page and "Trained on " in page and "designed knowing" in page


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


def test_it_draws_when_imported_as_a_package(tmp_path):
    (tmp_path / "nanocogs").symlink_to(ROOT)
    code = f"from nanocogs import report; report.main([{str(ROOT / 'tests/format1/results/mlm.json')!r}])"
    subprocess.run([sys.executable, "-E", "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "report/surprisal-by-depth-builtin.svg").exists()
