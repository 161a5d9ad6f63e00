"""Experiment 1: masking, probes, surprisal, and Tables 1 to 3."""

import hashlib
import json
import math
import random
from collections import Counter, defaultdict

import pytest
import torch
import transformers
from conftest import args, hub, real

import data
import t5_load
import train_mlm
from data import IGNORE, Example
from nanocogs import probes, runs
from nanocogs.probes import MASK, Probe


def test_masking_shares():
    example = Example([2, *[7] * 100_000, 3], ())
    source, target = train_mlm.masker(4, 30_000)(example, random.Random(0))
    assert (source[0], source[-1], target[0], target[-1]) == (2, 3, IGNORE, IGNORE) and set(target) == {7, IGNORE}
    fates = Counter((label, token if token in (4, 7) else None) for token, label in zip(source, target, strict=True))
    assert [fates[7, token] for token in (4, 7, None)] == pytest.approx([12_000, 1500, 1500], abs=250)
    assert (fates[IGNORE, 4], fates[IGNORE, None]) == (0, 2)  # the two ends


@torch.no_grad()
def test_surprisal_against_transformers():
    name = hub(t5_load.BERT_TINY)
    model = transformers.BertForMaskedLM.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def p(text, word):
        ids = tokenizer(text, return_tensors="pt").input_ids
        site = ids[0].tolist().index(tokenizer.mask_token_id)
        return model(ids).logits[0, site].softmax(0)[tokenizer.convert_tokens_to_ids(word)].item()

    meter, text = train_mlm.Meter(t5_load.load_bert(name), t5_load.load_tokenizer(name)), "The Cat [MASK] a mat slept."
    two_pieces = p("A [MASK] [MASK] ran .", "hedge") * p("A hedge [MASK] ran .", "##hog")
    found = meter.word([Probe(text, "on", "", 0), Probe("A [MASK] ran .", "hedgehog", "", 0)])
    assert found == pytest.approx([-math.log2(p(text, "on")), -math.log2(two_pieces)], abs=1e-3)
    either = meter.any_of([Probe(text, "on", "", 0)], ["in", "on"])
    assert either == pytest.approx([-math.log2(p(text, "on") + p(text, "in"))], abs=1e-3)


def site_of(probe):
    return probe.sentence.split().index(MASK)


@pytest.fixture(scope="module")
def cogs():
    train = real("cogs").rows("train")
    return probes.lexicon_of(train), train


def test_the_probes_of_tables_1_to_3(cogs):
    made, cells = probes.generate(*cogs), defaultdict(list)
    for probe in made:
        cells[probe.structure, probe.depth].append(probe)
    assert len(cells) == 3 + 24 + 22 and {len(set(cell)) for cell in cells.values()} == {100}
    filled, known = {probe.whole for probe in made}, {row.sentence for row in cogs[1]}
    assert not filled & known and set(" ".join(filled).split()) <= set(" ".join(known).split())
    pairs = zip(*(cells[kind, 1] for kind in ("object_pp", "subject_pp", "embedded_subject_pp")), strict=True)
    for plain, moved, embedded in pairs:
        assert sorted(plain.sentence.lower().split()) == sorted(moved.sentence.lower().split())
        assert site_of(plain) == site_of(embedded) != site_of(moved)
    for kind, sites in ("cp", {"that"}), ("pp", {"in", "on", "beside"}):
        for depth in range(2, 13):
            for probe, control in zip(cells[kind, depth], cells[f"{kind}_moved", depth], strict=True):
                before, after = (sum(w in sites for w in side.split()) for side in probe.sentence.split(MASK))
                assert (before, after) == (depth - 1, 0) and site_of(control) + control.shift == site_of(probe)
    # The records under results/ were measured on these very sentences.
    assert hashlib.md5(repr(list(map(tuple, made))).encode()).hexdigest().startswith("56e274")


def test_matched_probes_differ_in_depth_alone_and_animacy_in_one_word(cogs):
    cells = defaultdict(list)
    for probe in probes.family("controls", *cogs, per_cell=5):
        cells[probe.structure].append(probe)
    for kind, site in probes.MATCHED:
        group = cells[f"{kind}_at_{site}"]
        assert {site_of(probe) for probe in group} == {site}
        assert len({len(probe.sentence.split()) for probe in group}) == 1 < len({probe.depth for probe in group})
        markers = {"that"} if kind == "cp" else {"in", "on", "beside"}
        assert all(sum(word in markers for word in probe.whole.split()) == probe.depth for probe in group)
    for place in probes.PLACES:
        assert len(cells[f"{place}_thing"]) == 5
        for a, b in zip(cells[f"{place}_animate"], cells[f"{place}_thing"], strict=True):
            differ = [i for i, (x, y) in enumerate(zip(a.whole.split(), b.whole.split(), strict=True)) if x != y]
            assert differ == [site_of(a) - 1] and a.target == "on"


def test_the_default_ends_with_three_tables_and_a_shortened_run_with_no_conclusion(
    small_bert, small_data, tmp_path, capsys
):
    flags = args("--model", small_bert, "--data", small_data, "--max-steps", 2, "--per-cell", 2, "--out", tmp_path)
    train_mlm.main(flags)
    out = capsys.readouterr().out
    assert [line[:7] for line in out.splitlines() if line.startswith("Table")] == ["Table 1", "Table 2", "Table 3"]
    cells = json.loads((tmp_path / "converged/surprisal.json").read_text())["generated"]["cells"]
    assert "{:.2f} ± {:.2f}".format(*cells["subject_pp"]["1"]["word"]) in out and "5.46" not in out
    assert out.splitlines()[1].split() == "2 steps (1) 2 steps (2) 2 steps (3) pretrained".split()
    assert "do not test the paper's claims" in out and "as stated" not in out and "The paper says" not in out
    assert "pp_moved" in (tmp_path / "paper/tables.txt").read_text("utf-8")

    # Only `continued` trains the pretrained weights.
    start = t5_load.load_bert(str(small_bert)).embedding.weight
    moved = {run.name: (t5_load.load_bert(str(run)).embedding.weight - start).abs().max() for run in tmp_path.iterdir()}
    assert 0 == moved["pretrained"] < moved["continued"] < 2e-4 < moved["converged"]
    train_mlm.main([*flags, "--seed", "1", "--recipe", "paper", "--out", str(tmp_path / "other")])
    assert (t5_load.load_bert(str(tmp_path / "other")).embedding.weight - start).abs().max() > 0.01

    capsys.readouterr()
    train_mlm.main([*flags, "--resume"])
    assert capsys.readouterr().out == out


def test_the_conclusion_follows_from_the_cells(small_bert, small_data, tmp_path, capsys):
    flags = args("--model", small_bert, "--data", small_data, "--recipe", "paper", "--per-cell", 2, "--out", tmp_path)
    train_mlm.main(flags)
    assert capsys.readouterr().out.count("  Not clearly: as stated.") == 3
    stored = json.loads((tmp_path / "surprisal.json").read_text())
    stored["generated"]["cells"]["subject_pp"]["1"]["word"][0] += 3
    (tmp_path / "surprisal.json").write_text(json.dumps(stored))
    train_mlm.main([*flags, "--resume"])
    first, second, third = capsys.readouterr().out.split("The paper says yes.")[1:]
    assert "Yes: as stated" in first and "position: as stated" in first and "Yes" not in second + third


def test_it_learns_more_than_a_count_of_words(mlm_run):
    record = runs.summary(mlm_run)
    assert record["dev_loss"] / math.log(2) < record["surprisal"]["unigram"] < record["surprisal"]["uniform"]


def test_bare_sentences_train_and_give_no_probes(small_bert, tmp_path, capsys):
    rows = data.find("builtin").rows("train")[-200:]
    (path := tmp_path / "text.txt").write_text("".join(f"{row.sentence}\n" for row in rows))
    train_mlm.main(args("--recipe", "paper", "--model", small_bert, "--data", path, "--out", tmp_path / "run"))
    assert "no probes" in capsys.readouterr().out and runs.read(tmp_path / "run")["finished"]


@pytest.mark.parametrize(
    "flags,cause", [("--alpha 1", "is for --arch cbr"), ("--recipe pretrained --lr 1", "is trained")]
)
def test_flags_that_do_not_fit(fails, flags, cause):
    assert cause in fails(train_mlm.main, *flags.split())
