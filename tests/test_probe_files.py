"""The command that writes probes and the challenge set."""

import pytest
from conftest import args

import data
from nanocogs import probes
from nanocogs.datasets import builtin, pairs, probe_files, reader
from nanocogs.files import tsv


@pytest.fixture
def write(tmp_path):
    (source := tmp_path / "train.tsv").write_text(tsv(builtin.corpus()["train"][:150]))

    def run(name, *flags):
        probe_files.main(args("--data", source, "--per-cell", 3, "--out", tmp_path / name, *flags))
        return tmp_path / name

    return run


def rows(path):
    return [cells for _, cells in reader.read_table(path).rows]


def test_probes_follow_from_the_seed_and_replace_no_file(write, fails):
    path = write("a")
    assert path.read_text().startswith("sentence\ttarget\tstructure\tdepth\tshift\n")
    assert all(sentence.count(probes.MASK) == 1 for sentence, *_ in rows(path))
    assert rows(path) == rows(write("b")) != rows(write("c", "--seed", 1))
    assert "exists" in fails(lambda _: write("a", "--challenge"))


def test_a_new_family_is_added_and_changes_no_other(write, monkeypatch):
    before = rows(write("a"))
    monkeypatch.setitem(probes.FAMILIES, "mine", lambda fill: [fill.probe("DGDPT", "recipient_pp")])
    after = rows(write("b"))
    assert after[:-3] == before and [cells[2] for cells in after[-3:]] == ["recipient_pp"] * 3
    controls = {cells[2] for cells in rows(write("c", "--controls"))}
    assert "subject_thing" in controls and not controls & {cells[2] for cells in after}


def test_the_challenge_is_gold_that_is_deeper_than_gen(write):
    made = pairs.read_rows(write("a", "--challenge"))
    assert len(made) == 7 * 3 and data.has_lfs(made)
    for category, role in ("cp_13_to_24", "ccomp"), ("pp_13_to_24", "nmod"):
        assert min(data.depth(row.lf, role) for row in made if row.category == category) > 12
