"""New data sets from old ones, and ambiguous attachment."""

import json
import os
import random
import shutil
import subprocess
import sys
from itertools import islice

import pytest
from conftest import ROOT, args, real

import data
from data import Row, depth, parse
from evaluate import exact_match, graph
from nanocogs.datasets import attachment, folders, splits
from nanocogs.datasets.sampling import Sampler
from nanocogs.downloads import SPLITS
from nanocogs.files import tsv
from nanocogs.grammar import chart, rules
from nanocogs.logical_form import distinct

NOUNS = "Ada ( 0 ) ; * pie ( 3 ) ; mat ( 6 ) ; "
ATE = Row(
    "Ada ate the pie on a mat .",
    NOUNS + "nmod . on ( 3 , 6 ) AND eat ( 1 ) AND agent ( 1 , 0 ) AND theme ( 1 , 3 )",
    "x",
)


@pytest.fixture(scope="module")
def small_data(small_data, tmp_path_factory):
    """With fewer rows to induce a grammar from."""
    folder = shutil.copytree(small_data, tmp_path_factory.mktemp("data") / "small")
    (folder / "train.tsv").write_text(tsv(data.find(str(small_data)).rows("train")[:200]))
    return folder


def make(folder, source, flags):
    splits.main(args("--data", source, "--out", folder, *flags.split()))
    dataset = data.find(str(folder))
    return {split: dataset.rows(split) for split in SPLITS}


def test_held_out_rows_move_to_gen(small_data, tmp_path):
    old, new = (
        data.find(str(small_data)),
        make(tmp_path / "new", small_data, "--hold-out ccomp>recipient --max-depth 1"),
    )
    for row in new["train"] + new["dev"] + new["test"]:
        assert max(depth(row.lf, "ccomp"), depth(row.lf, "nmod")) <= 1
        assert not ("ccomp" in row.lf and "recipient" in row.lf)
    record = json.loads((tmp_path / "new/splits.json").read_text())
    assert {"ccomp>recipient", "cp_depth_over_1", "pp_depth_over_1"} <= record["rows"]["gen"].keys()
    assert sum(map(len, new.values())) + record["dropped_for_new_words"] == sum(len(old.rows(s)) for s in SPLITS)
    words = {split: {word.lower() for row in new[split] for word in row.sentence.split()} for split in new}
    assert words["gen"] <= words["train"]


def test_a_path_follows_edges():
    edges = [("agent", "e", "a"), ("theme", "e", "b"), ("nmod.on", "b", "c")]
    found = [
        splits.has_path(edges, path.split(">")) for path in ("theme>nmod", "nmod.on", "agent>nmod", "nmod.in", "nm")
    ]
    assert found == [True, True, False, False, False]


@pytest.mark.parametrize(
    "flags,cause",
    [
        ("--hold-out agnet", "matches no row; the roles are agent, "),
        ("--hold-out agent>nmod", "matches no row"),
        ("--max-depth 9", "matches no row"),
        ("--hold-out agent --hold-out theme", "every sentence of train"),
        ("--seed 1", "nothing to do"),
    ],
)
def test_a_refusal_writes_nothing(small_data, tmp_path, fails, flags, cause):
    assert cause in fails(splits.main, "--data", small_data, "--out", tmp_path / "new", *flags.split())
    assert not list(tmp_path.iterdir())
    assert "in use" in fails(splits.main, "--data", small_data, "--out", small_data, "--sample", 1)


def test_sampled_pairs_are_new_bounded_and_the_same_for_a_seed(small_data, tmp_path):
    flags = "--sample 200 --sample-depth 5 --exposure 100"
    made = [
        make(tmp_path / name, small_data, f"{flags} --seed {seed}") for name, seed in zip("abc", (1, 1, 2), strict=True)
    ]
    assert all(path.read_bytes() == (tmp_path / "b" / path.name).read_bytes() for path in (tmp_path / "a").iterdir())
    assert made[0]["train"] != made[2]["train"]
    sampled = [row for row in made[0]["train"] if row.category == "sampled"]
    strings = {name: exposed(tmp_path / "a", name) for name in ("exposure", "exposure-familiar")}
    everything = [*(row.sentence for rows in made[0].values() for row in rows), *sum(strings.values(), [])]
    assert len(sampled) == 200 and len(set(everything)) == len(everything)
    assert {depth(row.lf, role) for row in sampled for role in ("ccomp", "nmod")} == set(range(6))

    def unseen(sentence):
        return sentence.count(" that ") > 2 or sentence.split()[2] in ("in", "on", "beside")

    assert any(map(unseen, strings["exposure"])) and not any(map(unseen, strings["exposure-familiar"]))


@pytest.mark.parametrize("name", ["slog", "recogs_positional_index"])
def test_a_sampled_lf_is_a_reading_of_its_sentence(name):
    sampler = Sampler(distinct(real(name).rows("train")[::80]), random.Random(0))
    parser = chart.Chart(sampler.grammar)
    for row in islice(sampler.rows({"cp": 3, "pp": 3, "rc": 2}, anywhere=True), 60):
        trees = islice(chart.readings(parser.parse(row.sentence.split())), 500)
        assert any(exact_match(row.lf, rules.logical_form(sampler.grammar, tree)) for _, tree in trees), row


def test_the_fair_gen_has_one_set_of_lengths(tmp_path, small_data, monkeypatch):
    monkeypatch.setattr(splits, "FAIR_ROWS", 1)
    gen = make(tmp_path / "fair", small_data, "--fair --exposure 10")["gen"]
    assert "drawn from the rules" in " ".join(data.find(str(tmp_path / "fair")).describe("gen", True).caveats)
    for name, deep in ("familiar", ""), ("modifier_in_new_place", ""), ("deeper_cp", "ccomp"), ("deeper_pp", "nmod"):
        rows = [row for row in gen if row.kind == name]
        assert sorted(len(row.sentence.split()) for row in rows) == list(splits.FAIR_LENGTHS)
        assert all((depth(row.lf, role) > 2) == (role == deep) for row in rows for role in ("ccomp", "nmod"))


def exposed(folder, name):
    return (folder / f"{name}.txt").read_text().splitlines()


def embeds_a_recipient(lf):
    return splits.has_path(graph(parse(lf)).edges, ["ccomp", "recipient"])


def test_only_exposure_has_what_is_held_out(small_data, tmp_path):
    new = make(tmp_path, small_data, "--max-depth 1 --hold-out ccomp>recipient --sample 100 --exposure 200")
    assert sum(row.kind == "sampled" for row in new["train"]) == 100
    for row in new["train"] + new["dev"] + new["test"]:
        assert max(depth(row.lf, "ccomp"), depth(row.lf, "nmod")) <= 1 and not embeds_a_recipient(row.lf)
    assert max(sentence.count(" that ") for sentence in exposed(tmp_path, "exposure-familiar")) == 1
    assert max(sentence.count(" that ") for sentence in exposed(tmp_path, "exposure")) > 2


def test_no_fair_category_has_what_is_held_out(small_data, tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "FAIR_ROWS", 1)
    gen = make(tmp_path, small_data, "--hold-out ccomp>recipient --fair --exposure 1")["gen"]
    assert {row.kind for row in gen if embeds_a_recipient(row.lf)} == {"ccomp>recipient"}


def test_a_split_of_a_split_keeps_its_caveat_and_its_hold_out(small_data, tmp_path):
    make(tmp_path / "a", small_data, "--sample 50 --hold-out ccomp>recipient")
    make(tmp_path / "b", tmp_path / "a", "--max-depth 1")
    assert folders.SAMPLED in " ".join(data.find(str(tmp_path / "b")).describe("gen", True).caveats)
    assert not any(embeds_a_recipient(row.lf) for row in make(tmp_path / "c", tmp_path / "b", "--sample 300")["train"])
    splits.main(args("--data", tmp_path / "a/train.tsv", "--out", tmp_path / "d", "--verb-attach", 1))
    assert data.find(str(tmp_path / "d")).record()["made"]["sample"] == 50


@pytest.mark.parametrize("split", ["train", "dev"])
def test_a_gen_sentence_elsewhere_is_refused(tmp_path, fails, split):
    for name in "train", split, "gen":
        (tmp_path / f"{name}.tsv").write_text(tsv([ATE if name in (split, "gen") else ATE._replace(sentence="A b .")]))
    error = fails(splits.main, "--data", tmp_path, "--out", tmp_path / "new", "--verb-attach", 1)
    assert f"{split} holds 1 gen sentence" in error


def test_the_folder_itself_is_kept(small_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lost+found").mkdir()
    splits.main(args("--data", small_data, "--out", ".", "--max-depth", 1))
    assert sorted(os.listdir()) == ["dev.tsv", "gen.tsv", "lost+found", "splits.json", "test.tsv", "train.tsv"]


def test_a_killed_run_is_no_data_set_and_can_be_repeated(small_data, tmp_path):
    flags = args("--data", small_data, "--out", tmp_path / "new", "--max-depth", 1)
    code = "import os; from nanocogs.datasets import splits; move = os.replace"
    code += "; os.replace = lambda a, b: os._exit(9) if b.name == 'train.tsv' else move(a, b)"
    code += f"; splits.main({[*flags, '--exposure', '5']})"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 9
    assert not (tmp_path / "new/train.tsv").exists()
    splits.main(flags)
    assert {path.name for path in tmp_path.rglob("*")} == {"new", "splits.json", *(f"{s}.tsv" for s in SPLITS)}


def test_after_a_full_disk_the_command_can_be_repeated(small_data, tmp_path, fails, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(splits, "write_text", full)
        assert "No space" in fails(splits.main, "--data", small_data, "--out", tmp_path, "--max-depth", 1)
    assert not (tmp_path / "train.tsv").exists()
    assert make(tmp_path, small_data, "--max-depth 1")["train"]


def test_a_users_file_with_one_of_our_names_is_not_replaced(small_data, tmp_path, fails):
    (tmp_path / "gen.tsv").write_text("mine")
    assert "in use" in fails(splits.main, "--data", small_data, "--out", tmp_path, "--max-depth", 1)
    assert os.listdir(tmp_path) == ["gen.tsv"]


def test_only_a_pp_that_ends_its_sentence_is_ambiguous():
    (moved,) = attachment.balance([ATE], 1, random.Random(0))
    assert moved == Row(ATE.sentence, ATE.lf.replace("on ( 3 ,", "on ( 1 ,"), "x+ambiguous")
    assert attachment.balance([moved], 0, random.Random(0))[0].lf == ATE.lf
    subject = Row(
        "The pie on a mat fell .",
        "* pie ( 3 ) ; mat ( 6 ) ; nmod . on ( 3 , 6 ) AND fall ( 1 ) AND theme ( 1 , 3 )",
        "x",
    )
    assert not attachment.sites(subject)
    lf = "* pie ( x _ 3 ) ; eat . theme ( x _ 1 , x _ 3 ) AND pie . nmod . on ( x _ 3 , x _ 6 ) AND mat ( x _ 6 )"
    (moved,) = attachment.balance([ATE._replace(lf=lf)], 1, random.Random(0))
    assert moved.lf == lf.replace("pie . nmod . on ( x _ 3", "eat . nmod . on ( x _ 1")


def test_any_one_pp_of_a_chain_may_go_to_the_verb():
    lf = ATE.lf.replace("nmod", "box ( 9 ) ; nmod . in ( 6 , 9 ) AND nmod")
    for share in 0, 1:
        (row,) = attachment.balance([Row("Ada ate the pie on a mat in a BOX .", lf, "x")], share, random.Random(0))
        first, second = lf.replace("on ( 3 ,", "on ( 1 ,"), lf.replace("in ( 6 ,", "in ( 1 ,")
        assert [attachment.taken(row, each) for each in (lf, first, second)] == [["noun"], ["verb"], ["verb"]]
        assert attachment.taken(row, lf.replace("in ( 6 ,", "in ( 0 ,")) is None


def test_either_reading_is_right_and_each_is_counted(small_data, tmp_path, score):
    new = make(tmp_path / "new", small_data, "--verb-attach 0.5")
    old, marked = data.find(str(small_data)).rows("train"), [r for r in new["train"] if r.kind != r.category]
    moved = sum(a.lf != b.lf for a, b in zip(old, new["train"], strict=True))
    assert len(marked) > 20 and abs(moved - len(marked) / 2) <= 1
    (tmp_path / "nouns.tsv").write_text(tsv([("sentence", "prediction"), *(row[:2] for row in old)]))
    result = score("--predictions", tmp_path / "nouns.tsv", "--gold", tmp_path / "new/train.tsv")
    assert result["overall"]["percent"] == 100
    assert result["attachment"]["verb"] == {"noun": moved, "verb": 0, "neither": 0}
