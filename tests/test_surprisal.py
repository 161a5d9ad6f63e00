"""The surprisal command at probes and minimal pairs, and the link to accuracy."""

import json
import math
import shutil
from statistics import fmean, median

import pytest
from conftest import ROOT, args
from language_models import column, run, save_gpt2, values

import data
import nanocogs
from nanocogs import runs
from nanocogs.files import tsv
from nanocogs.surprisal import link
from nanocogs.surprisal.command import main


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return save_gpt2(tmp_path_factory.mktemp("gpt2"))


@pytest.fixture
def file(tmp_path):
    def write(*rows, header=("sentence", "target")):
        (tmp_path / "file.tsv").write_text(tsv([header, *rows]), encoding="utf-8")
        return tmp_path / "file.tsv"

    return write


def test_a_users_probes(mlm_run, file, capsys):
    given = [("Ada saw a fox [MASK] a roof .", "on", ""), ("Ada saw a fox [mask] a roof", "on", "0")]
    given += [("Ada saw a fox [MASK] a roof.", "on", "3"), ("A zebra saw a [MASK].", "ladder", "")]
    flags = "--run", mlm_run, "--probes", file(*given, header=("Sentence", "target", "shift"))
    rows, err = run(capsys, *flags)
    bits = column(rows)
    assert [tuple(row.values())[:-1] for row in rows] == given and "never had: zebra" in err
    assert bits[0] == bits[1] != bits[2]
    assert bits[3] == pytest.approx(nanocogs.load(mlm_run).surprisal(*given[3][:2]), abs=1e-3)
    nats = column(run(capsys, *flags, "--unit", "nats", "--as-written")[0], "surprisal_nats")
    assert nats[0] == pytest.approx(bits[0] * math.log(2), abs=1e-3) and nats[1] != nats[0]


def test_without_position_numbers_a_shifted_probe_gets_no_value(gpt2, file, capsys):
    path = file(("小狗[MASK]院子里。", "在", "0"), ("It [MASK].", "is", "2"), header=("sentence", "target", "shift"))
    rows, err = run(capsys, "--run", gpt2, "--probes", path)
    assert column(rows[:1]) == pytest.approx(values(nanocogs.load(gpt2).words("小狗在"))[2:], abs=1e-3)
    assert rows[1]["surprisal_bits"] == "" and "`shift`" in err


@pytest.mark.parametrize(
    "row,message",
    [
        (("Ada sang .", "on"), "has none"),
        (("[MASK] [MASK] .", "on"), "has 2"),
        (("Ada [MASK] .", ""), "no target"),
        (("Ada [MASK] .", "☃"), "cannot spell"),
        (("The fox[MASK] fell.", "fox"), "whole words"),
        (("a " * 130 + "[MASK] .", "on"), "the model has 128"),
    ],
)
def test_a_bad_probe_is_named_by_its_line(small_bert, file, fails, row, message):
    error = fails(main, "--run", small_bert, "--probes", file(("Ada [MASK] .", "sang"), row))
    assert "file.tsv:3: " in error and message in error


def test_pairs_in_blimps_layout(gpt2, tmp_path, capsys):
    pairs = [("It is.", "It zq xv is.", "a"), ("The zq heron.", "The.", "a"), ("Is it?", "Is it zq xv?", "b")]
    keys = "sentence_good", "sentence_bad", "UID"
    path = tmp_path / "x.jsonl"
    path.write_text("\n".join(json.dumps(dict(zip(keys, pair, strict=True))) for pair in pairs))
    rows, err = run(capsys, "--run", gpt2, "--pairs", path)
    model = nanocogs.load(gpt2)
    for side, name in enumerate(["good_bits", "bad_bits"]):
        assert column(rows, name) == pytest.approx([sum(values(model.words(p[side]))) for p in pairs], abs=1e-3)
    assert "a: the good one is likelier in 1/2" in err and "(all): the good one is likelier in 2/3" in err


def test_a_pair_that_the_model_cannot_spell_is_not_counted(small_bert, file, capsys):
    path = file(("Ada sang.", "Ada Ada Ada sang."), ("A fox fell.", "Quux."), header=("good", "bad"))
    rows, err = run(capsys, "--run", small_bert, "--pairs", path)
    assert rows[1]["bad_bits"] == "" and "likelier in 1/1 pairs" in err


@pytest.mark.parametrize("flag", ["--sentences", "--sentences --by good", "--pairs", "--probes"])
def test_no_cell_is_written_as_a_formula(gpt2, file, capsys, flag):
    sentence = "=It [MASK]." if flag == "--probes" else "=It is."
    path = file((sentence, "@is", "+It is.", "-It is."), header=("sentence", "target", "good", "bad", "=note"))
    job, *more = flag.split()
    rows, _ = run(capsys, "--run", gpt2, job, path, *more)
    assert list(rows[0].values())[:4] == [f"'{sentence}", "'@is", "'+It is.", "'-It is."] and "'=note" in rows[0]


@pytest.mark.parametrize(
    "flags",
    ["--probes x --by item", "--sentences x --order n", "--sentences x --by= --separate", "--verdicts x --unit nats"],
)
def test_flags_that_contradict_each_other(fails, flags):
    assert flags.split()[-2].rstrip("=") in fails(main, "--run", "nowhere", *flags.split())


def test_the_link_finds_a_parser_that_fails_where_surprisal_is_high(mlm_run, tmp_path, file, capsys):
    folder = shutil.copytree(mlm_run, tmp_path / "run")
    rows = data.sample(data.find("builtin").rows("gen"), 4)
    model = nanocogs.load(folder)
    bits = [fmean(values(model.words(row.sentence))) for row in rows]
    verdicts = [(*row, float(value < median(bits))) for row, value in zip(rows, bits, strict=True)]
    flags = args("--run", folder, "--verdicts", file(*verdicts, header=("sentence", "gold", "category", "score")))
    name = f"{tmp_path.name}-file"
    (folder / f"link-{name}.json").write_text("my notes")
    main(flags)
    link.store(folder, name, runs.summary(folder)["link"][f"{name}-2"])  # again, which replaces only our own
    assert (folder / f"link-{name}.json").read_text() == "my notes"
    (result,) = runs.summary(folder)["link"].values()
    assert result["name"] == f"{name}-2" and len(result["category"]) == 11
    assert result["correlations"]["by item, sentence"]["rho"] == pytest.approx(-math.sqrt(3) / 2, abs=0.01)
    assert result["correlations"]["by item, site"]["n"] == 12 and "-0.87" in capsys.readouterr().out


def test_spearman_with_ties_and_without_variation():
    found = link.spearman([(1, 1), (2, 3), (2, 2), (9, 40)])
    assert found["rho"] == pytest.approx(4.5 / math.sqrt(4.5 * 5)) and found["low"] < found["rho"] <= found["high"]
    assert link.spearman([(1, 1), (2, 1), (3, 1)])["rho"] is None and link.spearman([])["rho"] is None


def test_a_stored_link_makes_tables():
    stored = ROOT / "tests/format1/mlm/link-tagger-gen-limit1.json"
    out = "".join(table.text() for table in link.tables("x", [json.loads(stored.read_text())] * 2))
    category = json.loads(stored.read_text())["category"]["pp_recursion"]
    assert f"{category['site']:.2f} ± 0.00" in out and "Rank correlation" in out
