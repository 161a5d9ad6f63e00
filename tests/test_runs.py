"""A run folder loses nothing: neither its run, nor a file of the user's."""

import errno
import fcntl
import json
import shutil

import pytest
import torch
from conftest import args
from test_training import before_steps, interrupted, weights

import evaluate
from nanocogs import identity, record, runs
from train_seq2seq import main


@pytest.fixture
def flags(small_t5, small_data, tmp_path):
    return args("--model", small_t5, "--data", small_data, "--max-steps", 3, "--out", tmp_path / "run")


@pytest.fixture
def run(flags, tmp_path, score):
    main(flags)
    score("--run", tmp_path / "run", "--limit", 1, "--max-length", 1)
    return tmp_path / "run"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_run_is_never_replaced_unasked(flags, run, fails, capsys):
    before = contents(run)
    assert "already holds a finished run" in fails(main, *flags)
    assert "--lr was 0.001, is 0.5" in fails(main, *flags, "--resume", "--lr", 0.5)
    assert "the check sum of train was" in fails(main, *flags, "--resume", "--data", "builtin")
    assert "--columns was None" in fails(main, *flags, "--resume", "--columns", "sentence=1,gold=2")
    assert "training starts from" in fails(main, *flags, "--model", run, "--overwrite")
    main([*flags, "--resume"])
    assert "already finished" in capsys.readouterr().err and contents(run) == before


def test_resuming_does_not_swallow_an_edit(flags, run, monkeypatch, capsys):
    main([*flags, "--resume"])
    assert "the code has changed" not in capsys.readouterr().err
    monkeypatch.setattr(identity, "CODE", "edited")
    main([*flags, "--resume"])
    assert "the code has changed" in capsys.readouterr().err


def test_overwriting_keeps_the_old_run_until_the_new_one_has_weights(flags, run, fails):
    before = contents(run)
    flags = [*flags, "--overwrite", "--seed", "1"]
    assert "no/such" in fails(main, *flags, "--model", "no/such/folder")
    with before_steps(lambda _: torch.empty(2**60, dtype=torch.uint8), 2):
        assert "out of memory" in fails(main, *flags)
    assert contents(run) == before
    interrupted(main, flags, 2)
    assert runs.read(run)["seed"] == 1 and not [*run.glob("model.*"), *run.glob("scores-*"), *run.glob(".new")]
    main([*flags[:-3], "--seed", "1", "--resume"])
    assert weights(run) != before["model.safetensors"]


def test_overwriting_deletes_only_what_we_wrote(flags, run):
    mine = "notes.txt predictions-gpt4.tsv scores-mine.json link-x.json rules.txt frames.json snapshot-best.safetensors"
    for name in [*mine.split(), "decoded-mine.jsonl", ".notes.part"]:
        (run / name).write_text("mine")
    shutil.copy(next(run.glob("scores-gen*")), run / "scores-gen-kept.json")
    ours = {"run.json", "model.safetensors", "metrics.jsonl", *(path.name for path in run.glob("*gen-limit1*"))}
    ours |= {path.name for path in run.glob("decoded-????????????????.jsonl")}
    kept = {name: content for name, content in contents(run).items() if name not in ours}
    main([*flags, "--overwrite", "--lr", "0.1"])
    assert kept.items() <= contents(run).items() and runs.summary(run)["scores"] == {}
    assert contents(run).keys() - kept.keys() == {"run.json", "model.safetensors", "metrics.jsonl"}


@pytest.mark.parametrize("name", ["config.json", "run.json", "snapshot-3.safetensors"])
def test_a_users_file_with_a_name_of_ours_is_refused(flags, tmp_path, fails, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text('{"mine": 1}')
    assert name in fails(main, *flags, "--overwrite")
    assert (tmp_path / "run" / name).read_text() == '{"mine": 1}'


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_drive_without_locks_leaves_no_marker_to_block_the_next_start(flags, tmp_path, monkeypatch, capsys, code):
    def refuse(*_):
        raise OSError(code, "no locks")

    monkeypatch.setattr(fcntl, "flock", refuse)
    (tmp_path / "run").mkdir()
    (tmp_path / "run/.lock").write_text("4242\nanother-machine\n")  # as a killed run's soft lock would be
    main(flags)
    assert "cannot lock" in capsys.readouterr().err and runs.read(tmp_path / "run")["finished"]


def test_damaged_records_and_logs(run, fails):
    curve, log = runs.summary(run)["curve"], run / "metrics.jsonl"
    log.write_text(log.read_text().replace("\n", "\n\n") + '{"torn')
    assert runs.summary(run)["curve"] == curve != []
    log.write_bytes(b"\xff\xfe\xfd caf\xe9\n")
    with pytest.raises(runs.UserError, match="metrics.jsonl"):
        runs.summary(run)
    newer = json.dumps(runs.read(run) | {"format": record.FORMAT + 1})
    for content, cause in ("[]", "JSON object"), ('{"format": 1, "flags": 3}', "wrong kind"), (newer, "upgrade it"):
        (run / "run.json").write_text(content)
        assert cause in fails(evaluate.main, "--run", run)
    assert "the runs in it are run" in fails(evaluate.main, "--run", run.parent)
