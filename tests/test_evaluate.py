"""Scoring a run, through the command."""

import io
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from conftest import CASES, ROOT, args, outside_check, real, script
from test_training import interrupted

import evaluate
import nanocogs
import t5_load
import train_seq2seq
from evaluate import exact_match, main
from model import T5, greedy
from nanocogs import runs
from nanocogs.datasets import builtin
from nanocogs.files import tsv
from nanocogs.parsers.search import sampler
from nanocogs.scores import Score

GEN = builtin.corpus()["gen"]
FEW = "--limit", 1, "--max-length", 30


def copy(run, folder):
    return shutil.copytree(run, folder, ignore=shutil.ignore_patterns("decoded-*", "scores-*", "predictions-*"))


@pytest.fixture
def tagger(tagger_run, tmp_path):
    return copy(tagger_run, tmp_path / "runs/tagger")


@pytest.fixture
def verbatim(verbatim_run, tmp_path):
    return copy(verbatim_run, tmp_path / "runs/verbatim")


def counts(result):
    return result["overall"]["correct"], result["overall"]["total"]


def test_a_run(score, tagger, fails):
    test, gen = score("--run", tagger, "--split", "test"), score("--run", tagger, "--limit", 5)
    assert test["overall"]["percent"] > 60 and counts(gen)[1] == 55
    assert counts(score("--predictions", tagger / "predictions-test.tsv")) == counts(test)
    more = score("--run", tagger, "--skip", 5, "--limit", 2)
    assert counts(more)[0] + counts(gen)[0] == counts(score("--run", tagger, "--limit", 7))[0]
    assert list(score("--run", tagger, "--category", "cp_recursion", "--limit", 2)["categories"]) == ["cp_recursion"]
    assert "no category 'cp'" in fails(main, "--run", tagger, "--category", "cp")
    assert gen["depths"]["cp"] and gen["structural"]["total"] == 15 and gen["lexical"]["total"] == 40


def test_random_variables_are_decoded_both_ways(score, verbatim, capsys):
    both = score("--run", verbatim, *FEW)
    greedy, fresh = (score("--run", verbatim, *FEW, way) for way in ("--greedy", "--fresh-variables"))
    assert "fresh_variables" not in greedy and (greedy["decoded"], fresh["decoded"]) == (0, 0)
    assert both["categories"] == greedy["categories"] and both["fresh_variables"]["categories"] == fresh["categories"]
    assert both["reused"] > fresh["reused"]
    assert runs.summary(verbatim)["scores"].keys() == {"gen-limit1-max_length30", "gen-limit1-max_length30-fresh"}
    main(args("--run", verbatim, *FEW))
    title = header = " ".join(capsys.readouterr().out.partition("-----")[0].split())
    assert "greedy" in header and "fresh" in header
    assert str(verbatim) in title and "target verbatim" in title and "40 of its recipe's 2,550 steps" in title

    typed = "--run", verbatim, "--sentence", "Ada saw a fox."
    assert score(*typed) == score(*typed, "--fresh-variables") != score(*typed, "--greedy")
    assert nanocogs.load(verbatim).parse("Ada saw a fox.") == score(*typed)["lf"]
    assert nanocogs.load(verbatim, fresh_variables=False).parse("Ada saw a fox.") == score(*typed, "--greedy")["lf"]


def test_each_way_of_decoding_has_its_own_outputs_and_scores(score, verbatim, fails):
    for way in "--greedy", "--sample", "--sample --seed 1", "--sample --top-p 1e-6", "--beams 2", "--greedy --step 20":
        score("--run", verbatim, *FEW, *way.split())
    assert len(runs.summary(verbatim)["scores"]) == 6
    assert len({path.read_text() for path in verbatim.glob("decoded-*")}) == 5  # the narrowest nucleus is greedy
    assert score("--run", verbatim, *FEW, "--no-shared-piece", "--number-ratio")["used_number_ratio"] > 0
    assert "it has these: [20, 40]" in fails(main, "--run", verbatim, "--step", 7)


def test_a_number_ratio_near_1_keeps_its_digits(score, verbatim, monkeypatch):
    monkeypatch.setattr("nanocogs.parsers.search.used_number_ratio", lambda *_: 1.001)
    assert "is 1.00 times as likely" in score("--run", verbatim, *FEW, "--greedy", "--number-ratio")["remarks"][-1]


def test_the_narrowest_nucleus_breaks_ties_as_greedy_decoding_does():
    logits = torch.randint(3, (8, 200), generator=torch.Generator().manual_seed(0)).bfloat16()
    step = logits, list(range(8)), [[]] * 8
    assert sampler("abcdefgh", top_p=1e-6, seed=0)(*step) == greedy(*step)


def test_with_no_run_the_newest_is_taken_finished_or_not_with_its_seeds(
    small_t5, small_data, tmp_path, monkeypatch, capsys, fails
):
    def scored():
        capsys.readouterr()
        main(args("--json", "--greedy", "--limit", 1, "--max-length", 1))
        return [json.loads(line)["run"]["folder"] for line in capsys.readouterr().out.splitlines()]

    monkeypatch.chdir(tmp_path)
    assert "no parser under runs/" in fails(main)
    flags = args("--model", small_t5, "--data", small_data, "--max-steps", 2)
    train_seq2seq.main([*flags, "--seeds", "0", "1", "--out", "runs/z"])
    assert scored() == ["runs/z/seed0", "runs/z/seed1"]
    interrupted(train_seq2seq.main, [*flags, "--lr", 0.1, "--out", "runs/a"], 1)
    os.utime("runs/z/seed0/run.json")  # as a copy or a backup does
    assert scored() == ["runs/a"]


def test_rows_that_the_run_was_trained_on_need_a_flag_even_once_its_data_is_gone(tmp_path, score, fails):
    mini, run = CASES / "training/mini", tmp_path / "run"
    (both := tmp_path / "all.tsv").write_text((mini / "train.tsv").read_text() + (mini / "test.tsv").read_text())
    train_seq2seq.main(args("--arch", "grammar", "--data", both, "--out", run))
    both.unlink()
    assert "--allow-overlap" in fails(main, "--run", run, "--gold", mini / "test.tsv")
    assert "--allow-overlap" in fails(main, "--run", run, "--data", mini)
    result = score("--run", run, "--gold", mini / "test.tsv", "--allow-overlap")
    assert (counts(result), result["overlap"], result["allow_overlap"]) == ((10, 10), 10, True)


def test_decoding_does_not_see_gold(score, tagger_run, tmp_path):
    written = []
    for name, rows in ("a", GEN[:20]), ("b", [(sentence, "x ( 1 )", "x") for sentence, _, _ in GEN[:20]]):
        (tmp_path / "gold.tsv").write_text(tsv(rows))
        score("--run", copy(tagger_run, tmp_path / name), "--gold", tmp_path / "gold.tsv", "--verdicts", tmp_path / "v")
        written.append([line.split("\t")[2] for line in (tmp_path / "v").read_text().splitlines()[1:]])
    assert written[0] == written[1] and len(set(written[0])) == 20


def test_stored_outputs_survive_a_torn_write_and_never_outlive_their_weights(score, tagger):
    def decoded(*flags):
        return score("--run", tagger, "--limit", 1, *flags)["decoded"]

    assert (decoded(), decoded()) == (11, 0)
    (stored,) = tagger.glob("decoded-*")
    stored.write_bytes(stored.read_bytes()[:-9])
    assert (decoded(), decoded(), decoded("--unconstrained")) == (1, 0, 11)
    tensors = t5_load.read_tensors(tagger / "model.safetensors")
    t5_load.write_tensors(tagger / "model.safetensors", {name: 1.01 * tensor for name, tensor in tensors.items()})
    assert decoded() == 11


def test_a_batch_that_outgrows_the_memory_is_halved(score, verbatim_run, tmp_path, monkeypatch, fails):
    def begin(self, source, max_length):
        if len(source) > room:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return plain(self, source, max_length)

    flags = *FEW, "--precision", "fp32"  # bf16 rounds differently in a batch of another size
    expected = score("--run", copy(verbatim_run, tmp_path / "a"), *flags)
    plain, room = T5.begin, 3
    monkeypatch.setattr(T5, "begin", begin)
    assert score("--run", copy(verbatim_run, tmp_path / "b"), *flags)["categories"] == expected["categories"]
    room = 0
    assert "--device" in fails(main, "--run", copy(verbatim_run, tmp_path / "c"))


def test_typed_sentences(tagger, capsys, monkeypatch, fails):
    gold = "* owl ( 1 ) ; sing ( 2 ) AND agent ( 2 , 1 )"
    main(args("--run", tagger, "--sentence", "The owl sang."))
    assert exact_match(gold, capsys.readouterr().out)
    monkeypatch.setattr(sys, "stdin", io.StringIO("the owl sang\n\nThe zebra sang!\n"))
    main(args("--run", tagger, "--sentence", "-"))
    out, err = capsys.readouterr()
    assert exact_match(gold, out.splitlines()[0]) and out.splitlines()[1] == "" and "does not know: zebra" in err
    assert "empty" in fails(main, "--run", tagger, "--sentence", " ")


@pytest.mark.parametrize(
    "flags,message",
    [
        ("--top-p 0.9", "needs --sample"),
        ("--seed 0", "needs --sample"),
        ("--greedy --beams 2", "not allowed with"),
        ("--fresh-variables --limit 1", "one way of decoding"),
        ("--sentence Ada --readings", "--arch grammar"),
        ("--sentence Ada --limit 3", "not for --sentence"),
        ("--missing skip", "needs --predictions"),
    ],
)
def test_flags_that_do_not_fit(tagger, fails, flags, message):
    assert message in fails(main, "--run", tagger, *flags.split())


def test_no_evaluation_replaces_another_or_a_file_of_the_users(score, tagger, tmp_path, fails):
    for i, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "gold.tsv").write_text(tsv(GEN[: i + 1]))
        score("--run", tagger, "--gold", tmp_path / name / "gold.tsv")
    (mine := tagger / "predictions-gen-limit1.tsv").write_text("mine")
    score("--run", tagger, "--limit", 1)
    score("--run", tagger, "--limit", 1, "--metric", "f1")
    assert len(runs.summary(tagger)["scores"]) == 4
    assert "not a file of verdicts" in fails(main, "--run", tagger, "--verdicts", mine)
    assert mine.read_text() == "mine"


def test_metrics_and_errors(score, tmp_path):
    gold = "Ada ( 1 ) ; sing ( 2 ) AND agent ( 2 , 1 )"
    guesses = gold, gold.replace("1", "7"), gold.lower().replace("and", "AND"), gold.replace("agent", "theme")
    (tmp_path / "file").write_text(tsv([("Ada sang .", gold, guess) for guess in guesses]))
    flags = "--predictions", tmp_path / "file"
    assert [counts(score(*flags, *more))[0] for more in ([], ["--ignore-case"], ["--metric", "string"])] == [2, 3, 1]
    assert score(*flags, "--metric", "f1")["overall"]["percent"] == pytest.approx(100 * (2 + 4 / 3) / 4, abs=1e-3)
    (error,) = score(*flags, "--errors", 5, "--ignore-case")["errors"]
    assert (error["cause"], error["lacks"], error["adds"]) == ("wrong role", "agent ( 2 , 1 )", "theme ( 2 , 1 )")


def test_a_miss_is_shown_in_golds_numbers_with_the_difference_marked(tmp_path, capsys):
    gold = "Ada ( 1 ) ; sing ( 2 ) AND agent ( 2 , 1 )"
    (tmp_path / "file").write_text(tsv([("Ada sang .", gold, "Ada(7); owl(1); sing(9) AND agent(9, 1)")]))
    main(args("--predictions", tmp_path / "file", "--errors", 1))
    lines = capsys.readouterr().out.splitlines()
    assert "      gold  Ada ( 1 ) ; sing ( 2 ) AND [[agent ( 2 , 1 )]]" in lines
    assert "prediction  Ada ( 1 ) ; [[owl ( 1' )]] ; sing ( 2 ) AND [[agent ( 2 , 1' )]]" in lines


def test_spaces_can_be_ignored_and_the_flag_is_named(tmp_path, score):
    rows = [("a", "lambda $0 e", "lambda $ 0 e"), ("b", "flight $1", "flight $ 1"), ("c", "city $0", "town $ 0")]
    (tmp_path / "file").write_text(tsv([("sentence", "gold", "prediction"), *rows]))
    plain, loose = (score("--predictions", tmp_path / "file", *flag) for flag in ([], ["--ignore-spaces"]))
    assert counts(plain) == (0, 3) and "--ignore-spaces" in plain["headline"] and not plain["ignore_spaces"]
    assert counts(loose) == (2, 3) and loose["ignore_spaces"]
    assert nanocogs.score([(*row[:2], "x") for row in rows], [row[2] for row in rows], ignore_spaces=True).correct == 2


def test_a_long_job_shows_a_sample_first_and_an_unfinished_run_says_so_at_once(
    small_t5, tmp_path, monkeypatch, capsys, fails
):
    interrupted(train_seq2seq.main, ["--model", small_t5, "--data", "builtin", "--out", tmp_path], 1)
    monkeypatch.setattr("nanocogs.gold.LONG_JOB", 100)
    main(args("--run", tmp_path, "--max-length", 2, "--greedy"))
    out = capsys.readouterr().out
    assert re.findall(r"\(overall\) +0/(\d+)", out) == ["99", str(len(GEN))]
    assert "a sample of 9 rows a category" in out.splitlines()[0] and len(runs.summary(tmp_path)["scores"]) == 1
    monkeypatch.setattr(evaluate, "load", lambda *_: sys.exit(0))
    with pytest.raises(SystemExit):
        main(args("--run", tmp_path))
    assert "is unfinished: it has had 1 of its" in capsys.readouterr().err


def test_all_that_is_printed_fits_a_terminal(verbatim_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nanocogs.cli.WIDTH", 100)
    main(args("--run", copy(verbatim_run, "run"), "--data", real("recogs_v1").name, *FEW, "--errors", 9))
    out, err = capsys.readouterr()
    tables = out.partition("Misses by cause")[0] + out[out.index("Per cent right, beside") :]
    assert max(map(len, tables.splitlines())) <= 80 < max(map(len, (out + err).splitlines())) <= 100


@pytest.mark.parametrize(
    "categories,shown",
    [
        (["all", "all"], ["(overall)"]),
        (["a", "pp_recursion"], ["pp_recursion", "a", "(overall)"]),
        (["a_to_b", "b_to_a"], ["a_to_b", "b_to_a", "(overall)"]),
        (
            ["a_to_b", "only_seen_as_a", "cp_13_to_24"],
            ["a_to_b", "cp_13_to_24", "only_seen_as_a", "(lexical)", "(overall)"],
        ),
    ],
)
def test_no_row_of_the_table_repeats_another(categories, shown):
    table = str(nanocogs.score([("a", "A", name) for name in categories], ["A"] * len(categories)))
    assert [line.split()[0] for line in table.splitlines()[3:]] == shown


def test_two_decodings_meet_the_papers_figures_in_a_table_of_their_own(capsys):
    rows = [("a", "cat ( 1 ) ; nap ( 2 ) AND agent ( 2 , 1 )", name) for name in ("cp_recursion", "a_to_b")]
    about = {"benchmark": "recogs_v1", "split": "gen"}
    greedy = nanocogs.score(rows, ["dog ( 1 )"] * 2).result | about
    fresh = nanocogs.score(rows, [lf for _, lf, _ in rows]).result | about | {"variables": "fresh"}
    evaluate.show([Score.from_json(greedy), Score.from_json(fresh)], evaluate.parse_flags([]))
    lines = capsys.readouterr().out.splitlines()
    assert lines[-1].split() == "cp recursion 0.0 100.0 0 10 0 2".split() and "T5-base" in " ".join(lines[-5:])
    assert "T5-base" not in lines[1] and "fresh" in lines[1]


def test_the_papers_figures_stand_beside_the_benchmark_only(tagger, capsys):
    main(args("--run", tagger, "--limit", 1))
    out = " ".join(capsys.readouterr().out.split())
    assert "trained on the builtin corpus" in out and "not the benchmark" in out and "paper T5" not in out
    flags = "--data", real("recogs_v1").name, "--missing", "skip"
    main(args("--predictions", outside_check("bakeoff_llm.tsv"), *flags))
    (*_, line) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("obj pp to subj pp"))
    assert line.split()[-4:] == ["0", "4", "22", "61"]


def test_a_file_is_scored_without_torch_and_printed_whatever_the_consoles_encoding(tmp_path):
    (tmp_path / "file").write_text(
        tsv([("sentence", "gold", "prediction", "category"), *[("a", "b", "b", c) for c in "문≤"]]), "utf-8"
    )
    (tmp_path / "torch.py").write_text("raise ImportError")
    env = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        script("evaluate", "--predictions", tmp_path / "file"), cwd=ROOT, env=env, capture_output=True
    )
    assert done.returncode == 0 and "문" in done.stdout.decode()
