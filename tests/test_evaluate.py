"""Scoring runs and other people's files, through the command."""

import io
import json
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, args, outside_check, real

import grammar
import train_seq2seq
from evaluate import main
from logical_form import exact_match
from reader import read_table, tsv

GEN = grammar.corpus()["gen"]
GUESSES = [(s, lf, lf.replace("(", "s (", 1) if i % 4 == 0 else lf, c) for i, (s, lf, c) in enumerate(GEN)]


@pytest.fixture
def score(capsys):
    def run(*flags):
        capsys.readouterr()
        main(args("--json", *flags))
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "file").write_text(content if isinstance(content, str) else tsv(content))
        return tmp_path / "file"

    return write


def counts(result):
    return result["overall"]["correct"], result["overall"]["total"]


@pytest.mark.parametrize(
    "name,data,expected,headline",
    [
        ("bakeoff_llm.tsv", "recogs_v1", (131, 420), ""),
        ("bakeoff_multiline.tsv", "recogs_v1", (311, 420), ""),
        ("bakeoff_truncated.tsv", "recogs_v1", (0, 420), "look cut off"),
        ("rasp_positional_test.tsv", "recogs_positional_index", (1335, 3000), "--ignore-case would give 100.0%"),
    ],
)
def test_real_files(score, name, data, expected, headline):
    result = score("--predictions", outside_check(name), "--data", real(data).name)
    assert counts(result) == expected and headline in result["headline"]


def test_only_names_like_those_of_cogs_are_pooled_as_lexical(score, file):
    names = "subj_to_obj_proper", "only_seen_as_x", "obj_pp_to_subj_pp", "cp_13_to_24", "mine"
    rows = [(f"Ada sang {i} .", "Ada ( 1 )", "Ada ( 1 )", name) for i, name in enumerate(names)]
    result = score("--predictions", file([("sentence", "gold", "prediction", "category"), *rows]))
    assert [result[kind]["total"] for kind in ("lexical", "structural", "overall")] == [2, 1, 5]


def test_cogs_against_recogs(score, file):
    rows = [(row.sentence, row.lf) for row in real("cogs").rows("test")[:50]]
    assert "formats differ" in score("--predictions", file(rows), "--data", real("recogs_v1").name)["headline"]


@pytest.mark.parametrize(
    "content,has_gold",
    [
        ([(p,) for _, _, p, _ in GUESSES], False),
        ([(s, g, p) for s, g, p, _ in GUESSES], True),
        (GUESSES, True),
        ([(s, p, c) for s, _, p, c in GUESSES], False),
        ([(s.removesuffix(" .").replace(" ", "  "), p) for s, _, p, _ in reversed(GUESSES)], False),
        ([("", "input", "output", "prediction"), *((i, s, g, p) for i, (s, g, p, _) in enumerate(GUESSES))], True),
        ("".join(json.dumps({"input": s, "prediction": p}) + "\n" for s, _, p, _ in GUESSES), False),
    ],
    ids=["bare", "with gold", "gold and category", "category", "reordered", "pandas", "JSON Lines"],
)
def test_layouts(score, file, content, has_gold):
    assert counts(score("--predictions", file(content), *["--data", "builtin"] * (not has_gold))) == (825, 1100)


def test_a_subset_with_repeated_and_unknown_rows(score, file):
    rows = [(s, p) for s, _, p, _ in GUESSES[:8]] + [GEN[0][:2], ("Nobody said this .", "x ( 1 )")]
    result = score("--predictions", file(rows), "--data", "builtin")
    assert counts(result) == (6, 8)  # the right answer that comes second does not count
    assert (result["missing"], result["repeated"], result["unknown"]) == (1092, 1, 1)


def test_a_blank_line_is_an_empty_prediction_and_shifts_nothing(score, file, fails):
    lines = ["", *(lf for _, lf, _ in GEN[1:])]
    assert counts(score("--predictions", file("\n".join(lines) + "\n"), "--data", "builtin")) == (1099, 1100)
    assert "1,099 predictions" in fails(main, "--predictions", file("\n".join(lines[1:])), "--data", "builtin")


def test_metrics_and_errors(score, file):
    gold = "Ada ( 1 ) ; sing ( 2 ) AND agent ( 2 , 1 )"
    guesses = gold, gold.replace("1", "7"), gold.lower().replace("and", "AND"), gold.replace("agent", "theme")
    flags = "--predictions", file([("Ada sang .", gold, guess) for guess in guesses])
    assert [counts(score(*flags, *more))[0] for more in ([], ["--ignore-case"], ["--metric", "string"])] == [2, 3, 1]
    assert score(*flags, "--metric", "f1")["overall"]["percent"] == pytest.approx(100 * (2 + 4 / 3) / 4, abs=1e-3)
    (error,) = score(*flags, "--errors", 5, "--ignore-case")["errors"]
    assert (error["cause"], error["lacks"], error["adds"]) == ("wrong role", "agent ( 2 , 1 )", "theme ( 2 , 1 )")


def test_verdicts_keep_text_as_text_and_overwrite_nothing_else(score, file, tmp_path, fails):
    path, out = (
        file([("Ada sang .", "Ada ( 1 )", guess) for guess in ("=SUM(1)", 'a\t"b"', "Ada ( 5 )")]),
        tmp_path / "v",
    )
    score("--predictions", path, "--verdicts", out)
    assert [(cells[2], cells[4]) for _, cells in read_table(out).rows] == [
        ("'=SUM(1)", "0"),
        ('a\t"b"', "0"),
        ("Ada ( 5 )", "1"),
    ]
    assert "would overwrite" in fails(main, "--predictions", path, "--verdicts", path)


def test_unclear_columns_ask_for_the_flag_that_settles_them(score, file, fails):
    path = file([("question", "answer", "mine"), *(row[:3] for row in GUESSES[:4])])
    assert "--columns" in fails(main, "--predictions", path)
    assert counts(score("--predictions", path, "--columns", "sentence,gold,prediction")) == (3, 4)


def test_scoring_a_file_does_not_import_torch(file):
    code = "import evaluate, sys; evaluate.main(); sys.exit('torch' in sys.modules)"
    done = subprocess.run(
        args(sys.executable, "-c", code, "--predictions", file(GUESSES)), cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0 and "825/1100" in done.stdout


def test_the_papers_figures_stand_beside_the_benchmark_only(file, capsys):
    main(args("--predictions", file(GUESSES), "--data", "builtin"))
    out = capsys.readouterr().out
    assert "not the benchmark" in out and "paper" not in out
    main(args("--predictions", outside_check("bakeoff_llm.tsv"), "--data", real("recogs_v1").name))
    (line, *_) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("obj_pp_to_subj_pp"))
    assert line.split()[-4:] == ["0", "4", "22", "61"]


def test_a_run(score, tagger_run, tmp_path, monkeypatch, fails):
    monkeypatch.chdir(tmp_path)
    assert "no finished parser" in fails(main)
    run = shutil.copytree(tagger_run, tmp_path / "runs/mine")
    test, gen = score("--split", "test"), score("--limit", 5)
    assert test["overall"]["percent"] > 30 and counts(gen)[1] == 55
    assert counts(score("--predictions", run / "predictions-test.tsv")) == counts(test)
    assert counts(score("--skip", 5))[0] + counts(gen)[0] == counts(score())[0]
    assert list(score("--category", "cp_recursion")["categories"]) == ["cp_recursion"]
    assert "no category 'cp'" in fails(main, "--category", "cp")


def test_decoding_does_not_see_gold(score, tagger_run, file, tmp_path):
    written = []
    for name, rows in ("a", GEN[:20]), ("b", [(sentence, "x ( 1 )", "x") for sentence, _, _ in GEN[:20]]):
        run = shutil.copytree(tagger_run, tmp_path / name, ignore=shutil.ignore_patterns("decoded-*"))
        score("--run", run, "--gold", file(rows), "--verdicts", tmp_path / "v")
        written.append([cells[2] for _, cells in read_table(tmp_path / "v").rows])
    assert written[0] == written[1] and len(set(written[0])) == 20


def test_typed_sentences(tagger_run, capsys, monkeypatch):
    gold = "* owl ( 1 ) ; sing ( 2 ) AND agent ( 2 , 1 )"
    main(args("--run", tagger_run, "--sentence", "The owl sang."))
    assert exact_match(gold, capsys.readouterr().out)
    monkeypatch.setattr(sys, "stdin", io.StringIO("the owl sang\n\nThe zebra sang!\n"))
    main(args("--run", tagger_run, "--sentence", "-"))
    out, err = capsys.readouterr()
    assert exact_match(gold, out.splitlines()[0]) and out.splitlines()[1] == "" and "does not know: zebra" in err


def test_verdicts_may_go_into_an_empty_file(score, file, tmp_path):
    (out := tmp_path / "v").touch()
    score("--predictions", file(GUESSES[:4]), "--verdicts", out)
    assert len(out.read_text().splitlines()) == 5


def test_a_long_evaluation_says_what_limit_would_save(small_t5, small_data, file, tmp_path, capsys):
    train_seq2seq.main(args("--model", small_t5, "--data", small_data, "--max-steps", 1, "--out", tmp_path / "run"))
    flags = args("--run", tmp_path / "run", "--gold", file(GEN * 2), "--max-length", 1, "--device", "cpu")
    main(flags)
    assert "--limit 50 scores a sample of 550 in about 25% of the time" in capsys.readouterr().err
    main([*flags, "--limit", "200"])
    assert "can take hours" not in capsys.readouterr().err


@pytest.mark.parametrize(("arch", "slow"), [("t5", True), ("transformer", False)])
def test_only_t5_warns_of_hours(arch, slow, small_t5, small_data, file, tmp_path, capsys):
    model = ["--model", small_t5] if arch == "t5" else ["--arch", arch]
    train_seq2seq.main(args(*model, "--data", small_data, "--max-steps", 1, "--out", tmp_path / "run"))
    main(args("--run", tmp_path / "run", "--gold", file(GEN * 2), "--max-length", 1, "--device", "cpu", "--sample"))
    assert ("can take hours" in capsys.readouterr().err) == slow
