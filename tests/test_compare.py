"""python -m nanocogs report --compare."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, args, write_verdicts

import data
from data import Row
from evaluate import judge
from nanocogs.files import tsv
from nanocogs.report import records
from nanocogs.report.command import main
from nanocogs.report.compare import difference
from nanocogs.report.sides import Mark
from nanocogs.settings import Metric

PLAIN = "gen-limit1"  # the evaluation that the stored run has


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored_run(folder, **flags):
    shutil.copytree(ROOT / "tests/format1/tagger", folder)
    record = json.loads((folder / "run.json").read_text())
    record["flags"] |= flags
    (folder / "run.json").write_text(json.dumps(record | {"seed": record["flags"]["seed"]}))
    return folder


def rescored(run, name, **fields):
    """Give a stored run another evaluation."""
    result = json.loads((run / f"scores-{PLAIN}.json").read_text())
    (run / f"scores-{name}.json").write_text(json.dumps(result | fields | {"name": name}))
    return shutil.copy(run / f"predictions-{PLAIN}.tsv", run / f"predictions-{name}.tsv")


def verdicts(path, **right):
    """Twenty rows a category, of which the first so many are right."""
    rows = [(Row(f"={name} {i}", "a ( 1 )", name), i < count) for name, count in right.items() for i in range(20)]
    write_verdicts(
        path, [judge(row, "a ( 2 )" if is_right else "b ( 2 )", Metric("semantic")) for row, is_right in rows]
    )
    return path


def scored(path, gold, predictions, category="x", metric="semantic", ignore_case=False):
    rows = [Row(f"Secret {i} .", gold, category) for i in range(len(predictions))]
    write_verdicts(path, [judge(*pair, Metric(metric, ignore_case)) for pair in zip(rows, predictions, strict=True)])
    return path


def comparisons(*flags):
    """From comparison.md: each table's rows, by category."""
    main(args("--compare", *flags))
    tables = []
    for text in Path("report/comparison.md").read_text("utf-8").split("## ")[1:]:
        rows = (line.replace("|", " ").split() for line in text.splitlines() if line.startswith("|"))
        tables.append({row[0]: row[1:] for row in rows})
    return tables


def compared(*flags):
    (table,) = comparisons(*flags)
    return table


def test_two_files(tmp_path):
    rows = compared(verdicts(tmp_path / "a.tsv", x=5, y=9), verdicts(tmp_path / "b.tsv", x=15, y=8, z=1))
    assert rows["x"][:4] == ["20", "25.0", "75.0", "+50.0"]
    assert rows["x"][-3:] == ["0", "10", f"{2 * 2 / 1024:.2g}"]
    assert 0 < float(rows["x"][4]) < 50 < float(rows["x"][6])
    assert rows["y"][-3:] == ["1", "0", "1"]
    assert "z" not in rows
    assert "Only the 40 rows that all have" in (tmp_path / "report/comparison.md").read_text()
    lines = (tmp_path / "report/comparison.tsv").read_text().splitlines()
    assert len(lines) == 12
    assert lines[1].startswith("x\t'=x 5\t0 of 1\t1 of 1")


def test_seeds_that_disagree_widen_the_interval(tmp_path):
    for name, counts in ("a", (4, 4, 4)), ("steady", (12, 12, 12)), ("wild", (4, 12, 20)):
        for seed, count in enumerate(counts):
            verdicts(tmp_path / f"{name}{seed}.tsv", x=count)
    steady, wild = (compared("a?.tsv", f"{b}?.tsv")["x"] for b in ("steady", "wild"))
    assert steady[3] == wild[3] == "+40.0"
    assert float(wild[4]) < 0 < float(steady[4])


@pytest.mark.parametrize("seeds", [3, 8])
def test_under_no_effect_the_interval_excludes_0_about_once_in_20(seeds):
    """Rows differ in difficulty and seeds in skill, alike on both sides."""
    rng = np.random.default_rng(0)
    right, wrong = Mark("", True), Mark("", False)
    excluded = 0
    for _ in range(400):
        skill = rng.normal(size=100) + rng.normal(size=(2, seeds, 1)) + rng.logistic(size=(2, seeds, 100))
        a, b = ([[right if x > 0 else wrong for x in seed] for seed in side] for side in skill.tolist())
        low, high = map(float, difference(a, b, list(range(100)))[0][4].split(" to "))
        excluded += not low <= 0 <= high
    assert 0.02 < excluded / 400 < 0.07


def test_another_gold_is_refused(tmp_path, fails):
    a, b = (scored(tmp_path / f"{noun}.tsv", f"{noun} ( 1 )", ["cat ( 1 )"]) for noun in ("cat", "dog"))
    assert "the gold differs" in fails(main, "--compare", a, b)
    assert "the gold differs" in fails(main, "--compare", f"{a},{b}", a)


@pytest.mark.parametrize(
    "how,outputs",
    [
        ({"metric": "string"}, ["a ( 3 ) ; b ( 3 , 3 )", "c ( 1 )"]),
        ({"metric": "f1"}, ["a ( 3 )", "c ( 1 )"]),
        ({"ignore_case": True}, ["c ( 1 )", "A ( 1 ) ; b ( 1 , 1 )"]),
    ],
)
def test_another_metric_is_refused(tmp_path, fails, how, outputs):
    a = scored(tmp_path / "a.tsv", "a ( 1 ) ; b ( 1 , 1 )", ["a ( 5 ) ; b ( 5 , 5 )", "A ( 1 ) ; b ( 1 , 1 )"])
    b = scored(tmp_path / "b.tsv", "a ( 1 ) ; b ( 1 , 1 )", outputs, **how)
    assert "the metric differs" in fails(main, "--compare", a, b)


@pytest.mark.parametrize("fields,flag", [({"metric": "f1"}, "--metric f1"), ({"ignore_case": True}, "--ignore-case")])
def test_what_a_run_recorded_counts(tmp_path, fails, fields, flag):
    run = stored_run(tmp_path / "a")
    assert flag in fails(main, "--compare", run, rescored(run, "gen-other", **fields))


def test_slogs_locked_rows_are_never_shown(tmp_path, capsys, fails):
    a, b = (scored(tmp_path / f"{x}.tsv", "hid ( 1 )", ["no", f"{x} ( 1 )"], "CP_3") for x in ("hid", "hide"))
    main(args("--compare", a, b))
    written = (tmp_path / "report/comparison.tsv").read_text()
    assert "row 2 of A" in written
    assert "hid" not in written
    assert "Secret" not in written + capsys.readouterr().out
    assert "Secret" not in fails(main, "--compare", a, scored(tmp_path / "c.tsv", "cat ( 1 )", ["no"], "CP_3"))


def test_runs_and_their_seeds(tmp_path, fails):
    for seed in 0, 1:
        rescored(stored_run(tmp_path / f"a/seed{seed}", seed=seed), "gen-unconstrained", constrained=False)
    assert compared("a", "a/seed0")["(overall)"][0] == "11"
    note = (tmp_path / "report/comparison.md").read_text()
    assert "With 2 and 1 seeds" in note and "not the benchmark" in note and "unconstrained" not in note
    main(args("--compare", "a", "a/seed0", "--evaluation", "gen-unconstrained"))
    assert "unconstrained" in (tmp_path / "report/comparison.md").read_text()

    (tmp_path / f"a/seed1/scores-{PLAIN}.json").unlink()
    assert "--evaluation can be gen-unconstrained" in fails(main, "--compare", "a", "a/seed0")
    stored_run(tmp_path / "a/seed2", seed=2, lr=0.5)
    assert "not seeds of one system" in fails(main, "--compare", "a", "a/seed0")


def test_refusals(tmp_path, fails):
    run = stored_run(tmp_path / "a")
    other = verdicts(tmp_path / "b.tsv", x=1)
    assert "no row in common" in fails(main, "--compare", other, run)
    assert f"can be {PLAIN}" in fails(main, "--compare", other, run, "--evaluation", "none")
    assert "does not exist" in fails(main, "--compare", other, "none*")
    assert "needs --compare" in fails(main, run, "--evaluation", PLAIN)
    assert "quote a pattern" in fails(main, "--compare", run, run, run)
    (tmp_path / "comparison.md").write_text("mine")
    assert "choose another --out" in fails(main, "--compare", run, run, "--out", tmp_path)
    assert (tmp_path / "comparison.md").read_text() == "mine"


# ---------------------------------------------------------------- runs, results and files of predictions alike


def answers(path, rows):
    """A file of predictions that has these rows of the builtin corpus right."""
    Path(path).write_text(tsv([("sentence", "prediction"), *((row.sentence, row.lf) for row in rows)]))
    return path


def builtin_gen(limit):
    return data.sample(data.find("builtin").rows("gen"), limit)


def test_a_run_against_predictions_their_result_and_their_verdicts(tmp_path, score):
    run = stored_run(tmp_path / "a")
    file = answers("llm.tsv", builtin_gen(2))
    Path(file).write_text(Path(file).read_text().replace("ccomp", "theme"))
    result = score("--predictions", file, "--data", "builtin", "--limit", 2, "--verdicts", "v.tsv")
    Path("llm.json").write_text(json.dumps(result))
    assert not any(row.sentence in json.dumps(result) for row in builtin_gen(2))
    table = compared(run, "v.tsv")
    assert table["cp_recursion"][:3] == ["1", "100.0", "0.0"] and table["(overall)"][0] == "11"
    assert compared(run, file) == table
    assert compared(run, "llm.json") == table
    assert "ccomp" in Path("report/comparison.tsv").read_text()  # the run has the text
    main(["--record", "kept", str(run)])
    assert compared("kept/a.json", "llm.json") == table


def test_a_result_of_other_gold_or_without_marks_is_refused(tmp_path, score, fails):
    run = stored_run(tmp_path / "a")
    Path("gold.tsv").write_text(tsv(row._replace(lf=f"odd ( 99 ) ; {row.lf}") for row in builtin_gen(1)))
    result = score("--predictions", answers("llm.tsv", builtin_gen(1)), "--gold", "gold.tsv", "--metric", "semantic")
    Path("llm.json").write_text(json.dumps(result))
    assert "the gold differs" in fails(main, "--compare", run, "llm.json")
    del result["marks"]
    Path("llm.json").write_text(json.dumps(result))
    assert "not each row's verdict" in fails(main, "--compare", run, "llm.json")


def test_both_decodings_are_compared_with_no_name_to_type(tmp_path):
    run = shutil.copytree(ROOT / "tests/817f6ae/verbatim", tmp_path / "t5")  # scored only with --max-length
    rows = [verdict.row for verdict in records.verdicts(run, "gen-limit1-max_length40")]
    write_verdicts(Path("v.tsv"), [judge(row, row.lf, Metric("semantic")) for row in rows])
    assert len(comparisons(run, run)) == 2  # like against like
    assert [table["(overall)"][2] for table in comparisons(run, "v.tsv")] == ["100.0", "100.0"]
    page = Path("report/index.html").read_text("utf-8")
    assert page.index("same rows (greedy)") < page.index("same rows (fresh variables)")
    assert page.count("with p = ") == 2 and Path("report/comparison-2.tsv").exists()
    compared(run, "v.tsv", "--evaluation", "gen-limit1-max_length40-fresh")
    assert not Path("report/comparison-2.tsv").exists()


def test_of_several_that_fit_none_is_picked_in_silence(tmp_path, fails, capsys):
    run = stored_run(tmp_path / "a")
    for limit in 8, 9:
        rescored(run, f"gen-max_length{limit}", max_length=limit)
    compared(run, run)
    assert "gen-max_length8, gen-max_length9" in capsys.readouterr().err
    rescored(run, "gen", code="other")  # plain ones need no name, whatever code scored them
    assert compared(run, run)["(overall)"][0] == "11"
    for name in PLAIN, "gen":
        (run / f"scores-{name}.json").unlink()
    assert "--evaluation can be gen-max_length8, gen-max_length9" in fails(main, "--compare", run, run)


def test_a_report_of_two_systems_compares_them(tmp_path):
    main(args(stored_run(tmp_path / "a"), answers("llm.tsv", builtin_gen(1))))
    assert "On 11 rows, A gets 100.0% and B 100.0%" in Path("report/index.html").read_text("utf-8")
