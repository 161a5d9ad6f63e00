"""Experiment 1: masking, probes, surprisal, and its link to accuracy."""

import json
import math
import random
from collections import Counter

import pytest
import torch
from conftest import args, hub, real

import data
import left_to_right
import probes
import t5_load
import train_mlm
from logical_form import depth
from probes import MASK, Probe, site_of
from reader import tsv
from surprisal import Meter, main
from training import IGNORE, Example
from training_run import Options


@pytest.fixture
def probe_file(tmp_path):
    def write(*rows, header=("sentence", "target")):
        (tmp_path / "probes.tsv").write_text(tsv([header, *rows]))
        return tmp_path / "probes.tsv"

    return write


def test_masking_shares():
    example = Example([2, *[7] * 100_000, 3], ())
    source, target = train_mlm.masker(4, 30_000)(example, random.Random(0))
    assert (source[0], source[-1], target[0], target[-1]) == (2, 3, IGNORE, IGNORE) and set(target) == {7, IGNORE}
    fates = Counter((label, token if token in (4, 7) else None) for token, label in zip(source, target, strict=True))
    assert [fates[7, token] for token in (4, 7, None)] == pytest.approx([12_000, 1500, 1500], abs=250)
    assert (fates[IGNORE, 4], fates[IGNORE, None]) == (0, 2)  # the two ends


@torch.no_grad()
def test_values_against_transformers():
    transformers, name = pytest.importorskip("transformers"), hub(t5_load.BERT_TINY)
    model, tokenizer = (
        transformers.BertForMaskedLM.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )

    def p(text, word):
        ids = tokenizer(text, return_tensors="pt").input_ids
        site = ids[0].tolist().index(tokenizer.mask_token_id)
        return model(ids).logits[0, site].softmax(0)[tokenizer.convert_tokens_to_ids(word)].item()

    meter, text = Meter(t5_load.load_bert(name), t5_load.load_tokenizer(name)), "The Cat [MASK] a mat slept."
    two_pieces = p("A [MASK] [MASK] ran .", "hedge") * p("A hedge [MASK] ran .", "##hog")
    found = meter.word([Probe(text, "on", "", 0), Probe("A [MASK] ran .", "hedgehog", "", 0)])
    assert found == pytest.approx([-math.log2(p(text, "on")), -math.log2(two_pieces)], abs=1e-3)
    either = meter.any_of([Probe(text, "on", "", 0)], ["in", "on"])
    assert either == pytest.approx([-math.log2(p(text, "on") + p(text, "in"))], abs=1e-3)


@pytest.mark.parametrize("name", ["builtin", "cogs"])
def test_generated_probes(name):
    train = (data.find(name, name) if name == "builtin" else real(name)).rows("train")
    lexicon, cells = probes.lexicon_of(train), {}
    made = probes.generate(lexicon, train)
    for probe in made:
        cells.setdefault((probe.structure, probe.depth), []).append(probe)
    assert len(cells) == 3 + 24 + 22 and {len(set(cell)) for cell in cells.values()} == {100}
    assert made == probes.generate(lexicon, train) != probes.generate(lexicon, train, seed=1)
    filled, known = {p.sentence.replace(MASK, p.target) for p in made}, {row.sentence for row in train}
    assert not filled & known and set(" ".join(filled).split()) <= set(" ".join(known).split())
    pairs = zip(*(cells[kind, 1] for kind in ("object_pp", "subject_pp", "embedded_subject_pp")), strict=True)
    for plain, moved, embedded in pairs:
        assert sorted(plain.sentence.lower().split()) == sorted(moved.sentence.lower().split())
        assert site_of(plain) == site_of(embedded) != site_of(moved)
    for kind, sites in ("cp", {"that"}), ("pp", {"in", "on", "beside"}):
        for level in range(2, 13):
            for probe, control in zip(cells[kind, level], cells[f"{kind}_moved", level], strict=True):
                before, after = (sum(w in sites for w in side.split()) for side in probe.sentence.split(MASK))
                assert (before, after) == (level - 1, 0) and site_of(control) + control.shift == site_of(probe)


def test_probes_and_challenge_files(mlm_run, tmp_path, capsys, fails):
    flags = "--data", "builtin", "--per-cell", 3, "--out"
    probes.main(args(*flags, tmp_path / "p.tsv"))
    main(args("--run", mlm_run, "--probes", tmp_path / "p.tsv"))
    assert capsys.readouterr().out.count("\n") == 1 + 49 * 3
    assert "exists" in fails(probes.main, *flags, tmp_path / "p.tsv")
    probes.main(args(*flags, tmp_path / "c.tsv", "--challenge"))
    rows = data.read_rows(tmp_path / "c.tsv")
    assert len(rows) == 21 and all(depth(row.lf, "ccomp") > 12 for row in rows if row.category == "cp_13_to_24")


def test_a_users_probes(mlm_run, probe_file, capsys):
    rows = [(text, "on", "mine") for text in ("Ada saw a fox [MASK] a roof .", "Ada saw a fox [mask] a roof")]
    rows += [("A zebra saw a [MASK].", "ladder", "x")]
    path, results = probe_file(*rows, header=("Sentence", "target", "note")), {}
    for unit in "bits", "nats":
        main(args("--run", mlm_run, "--probes", path, "--unit", unit))
        out, err = capsys.readouterr()
        header, *found = (line.split("\t") for line in out.splitlines())
        assert header == ["Sentence", "target", "note", f"surprisal_{unit}"] and "never had: zebra" in err
        assert [tuple(row[:3]) for row in found] == rows
        results[unit] = [float(row[3]) for row in found]
    assert results["bits"][0] == results["bits"][1] > 0
    assert results["nats"] == pytest.approx([bits * math.log(2) for bits in results["bits"]], abs=1e-3)


@pytest.mark.parametrize(
    "row,message",
    [
        (("Ada sang .", "on"), "has none"),
        (("[MASK] [MASK] .", "on"), "has 2"),
        (("Ada [MASK] .", ""), "no target"),
        (("Ada [MASK] .", "☃"), "cannot spell"),
        (("a " * 130 + "[MASK] .", "on"), "the model has 128"),
    ],
)
def test_a_bad_probe_is_named_by_its_line(mlm_run, probe_file, fails, row, message):
    error = fails(main, "--run", mlm_run, "--probes", probe_file(("Ada [MASK] .", "sang"), row))
    assert "probes.tsv:3: " in error and message in error


def test_the_link_finds_a_parser_that_fails_where_surprisal_is_high(mlm_run, tmp_path):
    rows = data.sample(data.find("builtin", "").rows("gen"), 20)
    meter = Meter(t5_load.load_bert(str(mlm_run)), t5_load.load_tokenizer(str(mlm_run)))
    bits = [sum(found := meter.word(meter.sentence(row.sentence))) / len(found) for row in rows]
    verdicts = [(*row, int(value < sorted(bits)[len(bits) // 2])) for row, value in zip(rows, bits, strict=True)]
    (path := tmp_path / "v.tsv").write_text(tsv([("sentence", "gold", "category", "score"), *verdicts]))
    main(args("--run", mlm_run, "--verdicts", path))
    link = json.loads((mlm_run / f"link-{tmp_path.name}-v.json").read_text())
    assert link["correlations"]["by item, sentence"]["rho"] == pytest.approx(-math.sqrt(3) / 2, abs=0.01)
    assert link["correlations"]["by item, site"]["n"] == 60 and len(link["category"]) == 11


def test_the_three_recipes_side_by_side(small_bert, small_data, tmp_path, capsys):
    train_mlm.main(args("--model", small_bert, "--data", small_data, "--per-cell", 3, "--out", tmp_path))
    out = capsys.readouterr().out
    assert all(text in out for text in ("Table 1", "Table 2", "Table 3", "Bits", "not the benchmark"))
    assert "the paper  " not in out
    loss = {path.name: json.loads((path / "run.json").read_text())["dev_loss"] for path in tmp_path.iterdir()}
    assert loss.keys() == {"paper", "converged", "pretrained"} and loss["converged"] < loss["paper"] - 0.5
    assert (tmp_path / "pretrained/model.safetensors").read_bytes() == (small_bert / "model.safetensors").read_bytes()


def test_train_berts_as_released_is_the_command(small_bert, small_data, tmp_path):
    flags = "--recipe shifted --max-steps 2 --per-cell 2 --model"
    train_mlm.main(args(*flags.split(), small_bert, "--data", small_data, "--out", tmp_path / "a"))
    request = left_to_right.Request("bert", str(small_bert), per_cell=2, out=tmp_path / "b", recipe=["shifted"])
    dataset = data.find(str(small_data), "")
    assert train_mlm.train_berts(request, dataset, *data.train_and_dev(dataset), Options(max_steps=2)) == [request.out]
    for name in "model.safetensors", "surprisal.json":
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
