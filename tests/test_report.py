"""python -m nanocogs report: its page, tables, figures and records."""

import csv
import json
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from conftest import ROOT, args, write_verdicts

import evaluate
import t5_load
import train_mlm
import train_seq2seq
from data import Row
from nanocogs import run_folder, runs
from nanocogs.files import tsv
from nanocogs.report import contents, figures, formats, records
from nanocogs.report.command import main
from nanocogs.settings import Metric
from nanocogs.tables import Table, wilson

NASTY = r"=<b>$x^$|\end{a}&[a](b)_%"
T5 = "T5-small verbatim (t5)"
MINI = ROOT / "tests/cases/training/mini"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_figures(monkeypatch):
    """As without matplotlib, which is also much faster."""
    monkeypatch.setitem(sys.modules, "matplotlib", None)


@pytest.fixture
def stored():
    """A BERT and a tagger of the first release, both on the builtin corpus, under runs/."""
    for name in "mlm", "tagger":
        shutil.copytree(ROOT / "tests/format1" / name, Path("runs", name))


def change(path, **fields):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | fields))


def result(correct, total=200, split="test", **fields):
    low, high = wilson(correct, total)
    tally = {"correct": correct, "total": total, "percent": 100 * correct / total, "low": 100 * low, "high": 100 * high}
    gold = {"split": split, "gold": f"recogs_v1 {split}", "benchmark": "recogs_v1", "checksum": split, "caveat": ""}
    gold["constrained"] = False  # as evaluate.py records it for any target but frames
    categories = {"obj_pp_to_subj_pp" if split == "gen" else "all": tally}
    return {"metric": "semantic", "overall": tally, "categories": categories} | gold | fields


def t5(*results, **changes):
    """A record of T5-small by train_seq2seq.py's default recipe, but for `changes`."""
    flags = {"arch": "t5", "size": "small", "model": t5_load.T5_NAMES["small"], "init": "pretrained", "nonce": False}
    flags |= {"target": "verbatim", "head": "decoder", "trim_vocab": False} | asdict(train_seq2seq.PAPER) | changes
    record = {"format": 1, "kind": "parser", "name": "t5", "flags": flags, "seed": flags["seed"], "curve": []}
    record["data"] = {"name": "recogs_v1", "benchmark": "recogs_v1", "checksums": {"test": "test"}, "official": []}
    record |= {"finished": "today", "seconds": 600, "examples_seen": 64_000, "hardware": "a CPU, 8 cores", "threads": 2}
    return record | {"steps": 1000, "planned_steps": 1000, "best_step": 1000, "scores": dict(enumerate(results))}


def read_tables(folder="report"):
    """From tables.csv: by title, each row by its label, and then each cell by its heading."""
    tables = {}
    for block in Path(folder, "tables.csv").read_text(encoding="utf-8").split("\n\n"):
        (title,), header, *rows, (note,) = csv.reader(block.splitlines())
        tables[title] = {"note": note}
        above = ""
        for row in rows:
            label = f"{above}: {row[0].strip()}" if row[0].startswith(" ") else (above := row[0])
            tables[title][label] = dict(zip(header[1:], row[1:], strict=True))
    return tables


def report(*kept):
    Path("kept").mkdir(exist_ok=True)
    for number, record in enumerate(kept):
        Path(f"kept/{number}.json").write_text(json.dumps(record))
    main(["kept"])
    return read_tables()


def column(table, heading="test overall"):
    """Our figures."""
    return {label: row[heading] for label, row in table.items() if f"{label}: rows" in table}


def predictions(capsys, name, *flags, rows=10, spell=str):
    """Score right answers to the first so many rows of a small set, into NAME.json."""
    gold = [line.split("\t") for line in (MINI / "test.tsv").read_text().splitlines()][-10:]
    Path("outputs.tsv").write_text(tsv([("sentence", "prediction"), *((r[0], spell(r[1])) for r in gold[:rows])]))
    capsys.readouterr()
    evaluate.main(args("--predictions", "outputs.tsv", "--json", *(flags or ["--data", MINI])))
    Path(f"{name}.json").write_text(capsys.readouterr().out)
    return f"{name}.json"


def svg_text(svg):
    return " ".join(" ".join(ElementTree.fromstring(svg).itertext()).split())


# ---------------------------------------------------------------- tables

TABLE_4 = "Table 4. Semantic exact match on recogs_v1"


def test_table_4_has_both_decodings_with_their_rows_beside_the_papers(no_figures):
    tables = report(t5(result(120, variables="fresh"), result(8), result(50, 100, "gen")))
    table = tables[TABLE_4]
    assert list(column(table).items()) == [(f"{T5}, greedy", "4.0"), (f"{T5}, fresh variables", "60.0")]
    assert table[f"{T5}, greedy: rows"]["obj pp to subj pp"] == "100"
    assert table[f"{T5}, greedy: 95% interval"]["obj pp to subj pp"] == "40.4 to 59.6"
    assert list(table["published: paper T5-small"].values()) == ["", "22", "", "31"]
    ran = [
        "recogs_v1",
        "seed 0",
        "epochs=4, lr=0.0003, batch_size=64",
        "",
        "a CPU, 8 cores",
        "1,000 of 1,000",
        "10.0 min",
    ]
    assert list(tables["Runs"][T5].values()) == ran


def test_seeds_are_pooled_only_where_they_were_scored_alike(no_figures):
    seeds = [t5(result(20)), t5(result(40), seed=1), t5(result(60, ignore_case=True), seed=2)]
    tables = report(*seeds, t5(result(5, 10, limit=10), seed=3), t5(result(80, metric="f1"), seed=4))
    assert column(tables[TABLE_4]) == {f"{T5}, greedy": "15.0 ± 7.1", f"{T5}, greedy, ignoring case": "30.0"}
    assert list(column(tables[TABLE_4], "seeds").values()) == ["seeds 0, 1", "seed 2"]
    assert tables[f"{TABLE_4}, on samples of the rows"][f"{T5}, greedy: rows"] == {"seeds": "", "test overall": "10"}
    assert list(tables["Conjunct F1 on recogs_v1"])[1] == f"{T5}, greedy"  # and nothing published


def test_a_sample_and_other_gold_of_one_name_stand_apart(no_figures):
    samples = result(5, 10, limit=10), result(5, 20, limit=20)
    _, *tables = report(t5(*samples, result(20)), t5(result(40, checksum="edited"), seed=1)).items()
    assert {title.removeprefix(TABLE_4): column(table)[f"{T5}, greedy"] for title, table in tables} == {
        "": "10.0",
        " (another file, edited)": "20.0",
        ", on samples of the rows": "25.0",
    }


def test_every_category_is_in_some_table(no_figures):
    categories = {f"kind{i}": result(i)["overall"] for i in range(14)}
    report(t5(result(1, split="gen", categories=categories)))
    headers = [line for line in Path("report/tables.md").read_text("utf-8").splitlines() if "| kind" in line]
    assert [line.count("kind") for line in headers] == [6, 6, 2]


def test_systems_of_one_name_are_told_apart_and_none_is_lost(no_figures):
    edited = t5(result(6), lr=0.2) | {"name": "smoothed", "finished": "later"}  # the same flags, but other code
    table = report(t5(result(2), lr=0.1), t5(result(4), lr=0.2), edited)[TABLE_4]
    assert column(table) == {
        "T5-small verbatim (smoothed), greedy": "3.0",
        "T5-small verbatim (t5, no. 1), greedy": "1.0",
        "T5-small verbatim (t5, no. 2), greedy": "2.0",
    }


def test_a_shortened_run_says_so(no_figures):
    table = report(t5(result(2), max_steps=3))[TABLE_4]
    assert column(table) == {"T5-small verbatim, shortened (t5), greedy": "1.0"}


def test_an_unfinished_score_never_passes_for_a_finished_one(no_figures):
    early, late = (result(steps, unfinished={"steps": steps, "of": 1000}) for steps in (20, 30))
    table = report(t5(early, result(100)), t5(early, late, seed=1) | {"finished": False})[TABLE_4]
    assert column(table) == {
        "T5-small verbatim (t5, no. 1), greedy": "50.0",
        "T5-small verbatim, unfinished (t5, no. 2), at step 30, greedy": "15.0",
    }


def test_tables_1_to_3_and_each_kind_of_language_model(no_figures):
    bert = json.loads((ROOT / "tests/format1/results/mlm.json").read_text())
    bert["data"] |= {"name": "cogs", "benchmark": "cogs"}
    kinds = [(name, "bert", t5_load.BERT_TINY) for name in ("paper", "continued")]
    kinds.append(("pretrained", "t5", t5_load.T5_NAMES["base"]))
    flags = [{"recipe": r, "arch": arch, "model": model} | asdict(train_mlm.RECIPES[r]) for r, arch, model in kinds]
    tables = list(report(*(bert | {"flags": each, "name": each["recipe"]} for each in flags)).values())
    names = ["BERT-tiny as stated (paper)", "BERT-tiny continued (continued)"]
    names.append("T5-base pretrained (pretrained)")
    cells = bert["surprisal"]["generated"]["cells"]
    control = cells["embedded_subject_pp"]["1"]["word"][0]
    assert column(tables[1], "control") == dict.fromkeys(names, f"{control:.2f}")
    assert tables[2]["published, with no unit"]["depth 4"] == "9.51"
    assert tables[3][names[0]]["control for 6"] == f"{cells['pp_moved']['6']['word'][0]:.2f}"
    assert tables[3][f"{names[0]}: rows"]["depth 1"] == "2"


def test_the_records_of_every_release_open(no_figures):
    main(args(ROOT / "results", ROOT / "tests/format1", ROOT / "tests/c84d912"))
    titles = " ".join(read_tables())
    assert all(text in titles for text in ("Table 1", "Table 2", "Table 3", "Table 4", "on the builtin corpus"))


# ---------------------------------------------------------------- scores made elsewhere


def test_own_data_has_its_table_with_seeds_and_conditions(no_figures, capsys):
    names = [predictions(capsys, "llm-seed1"), predictions(capsys, "llm-seed2")]
    names.append(predictions(capsys, "loud", "--data", MINI, "--ignore-case", "--verdicts", "v.tsv", spell=str.upper))
    names.append(predictions(capsys, "chat", "--data", MINI, "--extract", spell="`{}`".format))
    names.append(predictions(capsys, "wrong", "--data", MINI, "--missing", "wrong", rows=2))
    names.append(predictions(capsys, "skip", "--data", MINI, "--missing", "skip", rows=2))
    Path(names[0]).write_text(Path(names[0]).read_text(), encoding="utf-16")  # as PowerShell redirects it
    main([*names, "v.tsv"])
    tables = {title.split(" on ", 1)[-1]: table for title, table in read_tables().items()}
    assert {name.split(" [")[0]: cell for name, cell in column(tables["mini"]).items()} == {
        "llm": "100.0 ± 0.0",
        "loud, ignoring case": "100.0",
        "chat, answers extracted": "100.0",
        "wrong": "20.0",
    }
    assert tables["mini, only on the rows that have a prediction"]["skip [1]: rows"]["test overall"] == "2"
    assert column(tables["v.tsv"], "overall") == {"v, ignoring case [1]": "100.0"}


def test_a_score_in_another_precision_has_its_own_row(no_figures):
    run = t5(result(8, precision="bf16"), result(4, precision="fp32")) | {"precision": "bf16"}
    assert column(report(run)[TABLE_4]) == {f"{T5}, greedy": "4.0", f"{T5}, in fp32, greedy": "2.0"}


def test_an_unfinished_run_has_kept_no_step_yet(no_figures):
    tables = report(t5(result(8)) | {"finished": False, "steps": 900, "best_step": 800})
    assert tables["Runs"]["T5-small verbatim, unfinished (t5)"]["steps"] == "900 of 1,000"


def test_the_json_of_runs_has_a_line_for_each_seed_and_both_decodings(no_figures):
    run = {"model": "t5", "target": "verbatim", "data": "recogs_v1", "steps": 5, "full_steps": 50}
    lines = []
    for seed in 0, 1:
        about = {"run": run | {"seed": seed, "folder": f"runs/t5/seed{seed}"}}
        lines.append(result(0, **about, fresh_variables=result(100 + 20 * seed, variables="fresh", **about)))
    Path("mine.json").write_text("".join(json.dumps(line) + "\n" for line in lines))
    main(["mine.json"])
    assert column(read_tables()[TABLE_4]) == {
        "mine (runs/t5), greedy": "0.0 ± 0.0",
        "mine (runs/t5), fresh variables": "55.0 ± 7.1",
    }


def test_files_of_one_name_stay_apart(no_figures):
    for folder, correct in ("a", 20), ("b", 40):
        Path(folder).mkdir()
        Path(folder, "llm.json").write_text(json.dumps(result(correct)))
    main(["a", "b"])
    assert column(read_tables()[TABLE_4]) == {"a/llm": "10.0", "b/llm": "20.0"}


def test_a_file_of_verdicts_has_its_own_table(no_figures, stored):
    shutil.copy("runs/tagger/predictions-gen-limit1.tsv", "all.tsv")
    main(["runs/tagger", "all.tsv"])
    text = Path("report/tables.md").read_text("utf-8")
    assert "match on all.tsv" in text and "| overall |" in text and "| gen overall |" in text
    assert "| gen overall | overall |" not in text


# ---------------------------------------------------------------- the page, its figures, and users' text


def test_each_format_keeps_text_as_text():
    table = Table("t", ["h", "i"], [[NASTY + "\n\x1b", "-1.5"]])
    assert r"=\<b\>\$x^\$\|\\end{a}\&\[a\](b)\_%" in formats.markdown(table)
    assert r"\$x\textasciicircum{}\$\textbar{}\textbackslash{}end\{a\}\&{[}a](b)\_\%" in formats.latex(table)
    assert list(csv.reader(formats.csv(table).splitlines()))[2] == [rf"'{NASTY}\n\x1b", "-1.5"]


def test_the_page_is_whole_and_everything_on_it_says_how_it_was_scored(stored):
    flags = runs.read(Path("runs/tagger"))["flags"]
    change("runs/tagger/run.json", hardware=NASTY, flags=flags | {"model": NASTY})
    change("runs/tagger/scores-gen-limit1.json", ignore_case=True, overlap=3)
    with matplotlib.rc_context({"text.usetex": True}):
        main([])
    page = Path("report/index.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page and "<b>" not in page and "http:" not in page and "https:" not in page
    drawn = {path.name: svg_text(path.read_bytes()) for path in Path("report").glob("*.svg")}
    assert page.count("src=") == page.count('src="data:') == len(drawn) == 3
    tables = read_tables()
    assert all("builtin corpus" in text for text in [*drawn.values(), *list(tables)[1:]])
    for text in drawn["figure-2.svg"], *map(repr, list(tables.items())[4:]):
        assert all(words in text for words in ("ignoring case", "it was trained on", "samples of the rows"))
    assert NASTY in drawn["figure-2.svg"]


def test_the_page_begins_with_table_4_and_has_misses_dev_loss_and_origins(stored, capsys):
    run = Path("runs/verbatim")
    shutil.copytree(ROOT / "tests/817f6ae/verbatim", run)
    change(run / "scores-gen-limit1-max_length40.json", weights="0123456789", code="abcdefabcd")
    main([])
    page = Path("report/index.html").read_text("utf-8")
    places = [page.index(text) for text in ("<h3>Semantic", "<h2>Misses", "<h3>Table 1", "<h2>Training", "<h3>Runs")]
    assert places == sorted(places)
    assert "<td>0123456789</td><td>abcdefabcd</td>" in page and "<td>seed 0</td>" in page
    misses = [verdict for verdict in records.verdicts(run, "gen-limit1-max_length40") if verdict.cause]
    cause, count = Counter(miss.cause for miss in misses).most_common(1)[0]
    assert f"{cause} ({count})" in page and any(miss.row.sentence in page for miss in misses)
    assert any("Loss on dev" in svg_text(path.read_bytes()) for path in Path("report").glob("*.svg"))


def test_examples_stay_text_and_are_never_of_slogs_locked_rows(no_figures):
    for name, category in ("open", "mine"), ("locked", "CP_3"):
        row = Row(f"{name}-sentence {NASTY}", f"{name}_gold ( 1 )", category)
        write_verdicts(Path(f"{name}.tsv"), [evaluate.judge(row, f"{name}_output ( 1 )", Metric("semantic"))])
    main(["open.tsv", "locked.tsv"])
    written = "".join(path.read_text("utf-8") for path in Path("report").iterdir())
    assert "open-sentence =&lt;b&gt;" in written and "open_output" in written
    assert "locked-sentence" not in written and "locked_" not in written


def test_the_terminals_tables_fit_80_columns(no_figures):
    found = records.find([ROOT / "results"])
    tables = contents.build(*found, []).headlines
    assert len(tables) > 5
    for table in tables:
        assert max(map(len, replace(table, title="", note="").text().splitlines())) <= 80


def test_the_two_decodings_over_training():
    greedy = [result(step // 10, step=step, limit=200, reused=200 - step // 10) for step in (100, 500)]
    fresh = [result(190, step=step, limit=200, variables="fresh") for step in (100, 500)]
    svg = figures.decodings_over_training(runs.upgrade(t5(*greedy, *fresh, result(7, 3000)), Path()))
    text = svg_text(svg)
    assert all(words in text for words in ("greedy", "fresh variables", "reuse a number", "T5-small at its end: 31"))
    assert "200 rows of test" in text and "1,000 steps" in text and "fill: #ffffff" in svg

    def points(colour):
        """In the SVG's units, where y grows downwards. The last mark is the legend's."""
        marks = [use for use in ElementTree.fromstring(svg).findall(".//{*}use") if colour in use.get("style")]
        return [(float(use.get("x")), float(use.get("y"))) for use in marks[:-1]]

    (_, at_5), (_, at_25) = points(figures.ORANGE)
    (_, at_95), _ = points(figures.BLUE)
    assert (at_5 - at_25) / (at_5 - at_95) == pytest.approx(20 / 90)
    assert points(figures.GREY)[0] == points(figures.BLUE)[0]  # 95% reuse a number


def test_it_needs_no_torch(stored):
    code = "import sys; sys.modules['torch'] = sys.modules['matplotlib'] = None"
    code += f"; sys.path.insert(0, {str(ROOT)!r}); from nanocogs.report.command import main; main([])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "Table 1" in done.stdout and "no figures" in done.stderr


# ---------------------------------------------------------------- what is read, and what is replaced


def test_it_reads_only_runs(no_figures, stored, fails, capsys):
    Path("results").mkdir()
    Path("results/t5.json").write_text(json.dumps(t5(result(1))))
    Path("runs/notes.json").write_text('{"mine": 1}')
    shutil.copytree("runs/mlm", Path("runs/tagger", run_folder.STAGING))
    change(Path("runs/tagger", run_folder.STAGING, "run.json"), finished=False, steps=0)
    for places in [], ["."]:
        main(places)
        assert list(read_tables()["Runs"]) == ["note", "bert converged (mlm)", "t5 tagger (tagger)"]
    assert "notes.json is left out" in capsys.readouterr().err
    shutil.rmtree("runs")
    assert "runs does not exist" in fails(main)


@pytest.mark.parametrize(
    "name,content",
    [
        ("runs/tagger/metrics.jsonl", b'{"step": "\xff"}\n'),
        ("given.json", b'{"a": 1}'),
        ("given.json", b"\xff["),
        ("given.json", json.dumps(t5(result(1) | {"overall": {}})).encode()),
        ("given.json", json.dumps(result(1) | {"categories": {"a": 1}}).encode()),
    ],
)
def test_a_bad_file_gives_one_line(stored, fails, name, content):
    Path("given.json").write_text(json.dumps(t5()))
    Path(name).write_bytes(content)
    assert Path(name).name in fails(main, "runs", "given.json")


@pytest.mark.parametrize("name", ["index.html", "tables.md", "tables.tex", "tables.csv"])
@pytest.mark.parametrize("has_report", [False, True])
def test_a_file_of_the_users_is_never_replaced(no_figures, stored, fails, name, has_report):
    Path("report").mkdir()
    if has_report:
        main([])
    with open(f"report/{name}", "a") as file:
        file.write("mine")
    before = {path: path.read_bytes() for path in Path("report").iterdir()}
    assert name in fails(main)
    assert {path: path.read_bytes() for path in Path("report").iterdir()} == before


def test_our_stale_figures_go_and_the_users_stay(stored, monkeypatch):
    main(["runs/mlm"])
    shutil.copy("report/figure-1.svg", "report/for-my-talk.svg")
    main(["--compare", "runs/tagger", "runs/tagger"])
    assert len(list(Path("report").glob("*.svg"))) == 3
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    main(["runs/tagger"])
    assert [path.name for path in Path("report").glob("*.svg")] == ["for-my-talk.svg"]
    assert Path("report/comparison.md").exists()


# ---------------------------------------------------------------- records


def test_records_hold_no_paths_and_no_rows_and_give_the_same_tables(no_figures, stored, tmp_path):
    run = runs.read(Path("runs/tagger"))
    flags = run["flags"] | {"model": str(tmp_path / "t5"), "expose": str(tmp_path / "seen.txt")}
    change("runs/tagger/run.json", flags=flags, data=run["data"] | {"name": str(tmp_path / "builtin")})
    change("runs/tagger/scores-gen-limit1.json", run={"model": r"C:\Users\me\t5"})
    main(["--record", "kept"])
    written = Path("kept/tagger.json").read_text()
    sentences = [
        line.split("\t")[0] for line in Path("runs/tagger/predictions-gen-limit1.tsv").read_text().splitlines()
    ]
    assert not any(text in written for text in (tmp_path.name, "Users", *sentences[1:]))
    for name, places in ("a", ["runs"]), ("b", ["kept"]), ("c", ["runs", "kept"]):
        main([*places, "--out", name])
    assert read_tables("a") == read_tables("b") == read_tables("c")


def test_the_record_of_an_unfinished_run_has_its_cost_and_gives_way_to_a_later_one(stored, fails):
    path = Path("runs/tagger/run.json")
    done = path.read_text()
    unfinished = {key: value for key, value in json.loads(done).items() if key not in ("steps", "seconds")}
    path.write_text(json.dumps(unfinished | {"finished": False}))
    main(["runs/tagger", "--record", "kept"])
    (record,) = records.load([Path("kept")])
    assert (record["steps"], record["seconds"]) == (record["curve"][-1]["step"], record["curve"][-1]["seconds"])
    assert json.loads(Path("kept/tagger.json").read_text())["steps"] == record["steps"] > 0
    path.write_text(done)
    main(["runs/tagger", "--record", "kept"])
    change(path, finished="another day")
    assert "not a record of this run" in fails(main, "runs/tagger", "--record", "kept")


def test_a_record_replaces_no_other_file(stored, fails):
    shutil.move("runs/mlm", "runs/seed0")
    Path("tagger.json").write_text('{"mine": 1}')
    assert "tagger.json is not a record" in fails(main, "--record", ".")
    assert [path.name for path in Path().glob("*.json")] == ["tagger.json"]
    main(["--record", "kept"])
    assert sorted(path.name for path in Path("kept").iterdir()) == ["runs-seed0.json", "tagger.json"]
    shutil.copytree("runs/tagger", "runs/again/tagger")
    assert "two runs" in fails(main, "--record", "other")
