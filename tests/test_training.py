"""One update is the same however it is shared out, and a run survives whatever stops it."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from conftest import ROOT, args, script
from safetensors import SafetensorError
from safetensors.torch import load_file

import devices
import evaluate
import run_folder
import systems
import t5_load
import train_mlm
import training
import training_run
from cli import UserError
from model import T5, T5Config
from run_folder import CHECKPOINT
from train_seq2seq import main
from training import Example, Learner, collate, count_labels


@pytest.fixture
def flags(small_t5, small_data):
    return args("--model", small_t5, "--data", small_data, "--batch-size", 7, "--max-steps", 60, "--lr", 3e-3)


def random_examples(count):
    rng = random.Random(0)
    return [Example(*(rng.choices(range(2, 50), k=rng.randint(1, 40)) for _ in "st")) for _ in range(count)]


def random_model(dropout=0.0):
    torch.manual_seed(0)
    return T5(T5Config(50, 32, 8, 64, 2, 2, 4, dropout_rate=dropout))


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def log(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def stop_at(monkeypatch, step, action):
    update, calls = Learner.update, iter(range(1, 10**6))

    def patched(self, *given):
        if next(calls) == step:
            action(self)
        return update(self, *given)

    monkeypatch.setattr(Learner, "update", patched)


def test_a_split_batch_has_the_gradient_of_the_padded_one():
    examples, whole, cut = random_examples(64), random_model(), random_model()
    (whole(collate(examples, torch.device("cpu"))) / count_labels(examples)).backward()
    assert len(training.split(examples, cut, 100)) > 10
    Learner(cut, max_tokens=100).backward(examples)
    for a, b in zip(whole.parameters(), cut.parameters(), strict=True):
        torch.testing.assert_close(a.grad, b.grad, atol=1e-6, rtol=1e-4)


def test_only_the_position_tables_take_their_own_rate():
    before, after = random_model(), random_model()
    Learner(after, position_gain=100).update(random_examples(8), 1e-3)
    for (name, a), b in zip(before.named_parameters(), after.parameters(), strict=True):
        rate = 0.1 if name in ("encoder.position.weight", "decoder.position.weight") else 1e-3
        assert (a - b).abs().max().item() == pytest.approx(rate, rel=0.01), name  # Adam's first step is the rate


def test_the_bf16_path_on_cpu():
    examples, learner = random_examples(8), Learner(random_model(0.1), precision="bf16")
    exact = training.mean_loss(learner.model, examples)
    rounded = training.mean_loss(learner.model, examples, precision="bf16")
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.02)
    losses = [learner.update(examples, 3e-3).item() for _ in range(15)]
    assert losses[-1] < 0.9 * losses[0] and {p.dtype for p in learner.model.parameters()} == {torch.float32}


def test_bf16_gives_nearly_the_gradient_of_fp32():
    gradients = []
    for precision in "fp32", "bf16":
        Learner(model := random_model(), precision=precision).backward(random_examples(8))
        gradients.append(torch.cat([p.grad.flatten() for p in model.parameters()]))
    assert 0.99 < torch.cosine_similarity(*gradients, 0) < 1


def test_auto_follows_the_hardware_and_a_resumed_run_keeps_its_precision(flags, tmp_path, monkeypatch, fails):
    def interrupt(*_):
        raise KeyboardInterrupt

    flags = [*flags, "--max-steps", "3", "--save-every", "1", "--resume", "--device", "cpu", "--out", str(tmp_path)]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(devices, "cpu_info", lambda: "flags: avx2 avx512_bf16")
        patch.setattr(training, "keep_best", interrupt)
        main(flags)
    monkeypatch.setattr(devices, "cpu_info", lambda: "flags: avx2")
    assert devices.best_precision(torch.device("cpu")) == "fp32"
    assert "--precision was bf16" in fails(main, *flags, "--precision", "fp32")
    main(flags)
    assert run_folder.read(tmp_path)["precision"] == "bf16"


def test_kill_9_then_resume_ends_bit_for_bit_the_same(flags, tmp_path, fails):
    flags = [*flags, "--position-lr", "0.1"]  # so the optimizer has two groups to restore
    main([*flags, "--out", str(tmp_path / "alone")])
    folder = tmp_path / "killed"
    again = [*flags, "--out", str(folder), "--resume", "--save-every", "1"]
    for lines in 2, 5:  # saving at every step makes it likely that the kill lands in a save
        with subprocess.Popen(script("train_seq2seq", *again), stderr=subprocess.PIPE, text=True) as process:
            path = folder / "metrics.jsonl"
            wait_for(lambda path=path, lines=lines: path.exists() and path.read_text().count("\n") >= lines, process)
            process.send_signal(signal.SIGSTOP)
            assert "another process" in fails(main, *again)
            process.kill()
            assert ("starting afresh" if lines == 2 else "resuming at step") in process.stderr.read()
    main(again)
    assert weights(folder) == weights(tmp_path / "alone")
    assert [row["step"] for row in log(folder)] == sorted({row["step"] for row in log(folder)})
    assert {path.name for path in folder.iterdir()} == {path.name for path in (tmp_path / "alone").iterdir()}


@pytest.mark.parametrize("code", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits(small_bert, small_data, tmp_path, monkeypatch, code):
    flags = args("--recipe", "shifted", "--model", small_bert, "--data", small_data, "--epochs", 2, "--per-cell", 2)
    train_mlm.main([*flags, "--out", str(tmp_path / "alone")])
    stop_at(monkeypatch, 7, lambda _: os.kill(os.getpid(), code))
    with pytest.raises(SystemExit) as stop:
        train_mlm.main([*flags, "--out", str(tmp_path / "run")])
    assert stop.value.code == 128 + code and (tmp_path / "run" / CHECKPOINT).exists()
    train_mlm.main([*flags, "--out", str(tmp_path / "run"), "--resume"])
    assert weights(tmp_path / "run") == weights(tmp_path / "alone")


def test_a_timed_run_resumes_its_budget(flags, tmp_path, monkeypatch):
    clock, flags = [0.0], [*flags, "--out", str(tmp_path), "--minutes", "0.5", "--resume"]
    update = Learner.update

    def one_second(self, *given):
        clock[0] += 1
        if clock[0] == 12:
            os.kill(os.getpid(), signal.SIGTERM)
        return update(self, *given)

    monkeypatch.setattr(Learner, "update", one_second)
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with pytest.raises(SystemExit):
        main(flags)
    clock[0] += 1000
    main(flags)
    record = run_folder.read(tmp_path)
    assert (record["steps"], record["seconds"], record["stopped_by"]) == (30, 30, "minutes")
    assert log(tmp_path)[-1]["lr"] == pytest.approx(3e-3 / 30)


def test_a_run_is_never_overwritten_unasked(flags, small_data, tmp_path, fails, capsys):
    flags = [*flags, "--max-steps", "2", "--out", str(tmp_path)]
    main(flags)
    before = weights(tmp_path)
    assert "already holds a run" in fails(main, *flags)
    assert "--lr was 0.003, is 0.5" in fails(main, *flags, "--resume", "--lr", 0.5)
    assert "the check sum of train was" in fails(main, *flags, "--resume", "--data", "builtin")
    assert "--columns was None" in fails(main, *flags, "--resume", "--columns", "sentence=1,gold=2")
    main([*flags, "--resume"])
    assert "already finished" in capsys.readouterr().err and weights(tmp_path) == before
    (tmp_path / "notes.txt").write_text("mine")
    main([*flags, "--overwrite", "--seed", "1"])
    assert weights(tmp_path) != before and (tmp_path / "notes.txt").exists()
    (tmp_path / "run.json").unlink()
    assert "not a run folder" in fails(main, *flags, "--overwrite")


@pytest.mark.parametrize("fault,message", [("disk", "No space"), ("nan", "not finite"), ("memory", "out of memory")])
def test_a_fault_keeps_the_last_good_checkpoint(flags, tmp_path, monkeypatch, fails, fault, message):
    def half_written(tensors, path, metadata):
        path.write_bytes(b"half")
        raise SafetensorError("No space left on device")

    def strike(learner):
        if fault == "disk":
            patch.setattr(t5_load, "save_file", half_written)
        elif fault == "nan":
            learner.model.encoder.norm.weight.data[0] = torch.nan
        else:
            torch.empty(2**60, dtype=torch.uint8)

    flags = [*flags, "--max-steps", "9", "--save-every", "3", "--out"]
    with monkeypatch.context() as patch:
        stop_at(patch, 5, strike)
        assert message in fails(main, *flags, tmp_path / "run")
    assert not list((tmp_path / "run").glob("*.part"))
    assert load_file(tmp_path / "run" / CHECKPOINT)["0/step"] == 3
    main(args(*flags, tmp_path / "run", "--resume"))
    main(args(*flags, tmp_path / "alone"))
    assert weights(tmp_path / "run") == weights(tmp_path / "alone")


def test_early_stopping_keeps_the_best_weights(flags, tmp_path, monkeypatch):
    losses, seen = iter([3.0, 1.0, 2.0, 1.5]), []

    def dev_loss(model, *_):
        seen.append(model.embedding.weight.detach().clone())
        return next(losses)

    monkeypatch.setattr(training, "mean_loss", dev_loss)
    monkeypatch.setattr(training, "DEV_GAP", 1)
    main([*flags, "--patience", "2", "--out", str(tmp_path), "--tensorboard"])
    record = run_folder.read(tmp_path)
    assert (record["stopped_by"], record["best_step"], record["steps"]) == ("early stopping", 12, 24)
    assert torch.equal(load_file(tmp_path / "model.safetensors")["shared.weight"], seen[1])
    assert b"dev_loss" in next((tmp_path / "tensorboard").iterdir()).read_bytes()


def torchrun(name, *flags):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command += ["--local-addr=127.0.0.1", "--", str(ROOT / f"{name}.py"), *args(*flags)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


def test_two_processes_do_as_one(flags, tmp_path, capsys):
    """600 rows in batches of 599 end each epoch with one example, which leaves a process with none."""
    one, two = tmp_path / "one", tmp_path / "two"
    flags = [*flags, "--batch-size", "599", "--dropout", "0", "--max-steps", "4", "--lr", "1e-3", "--device", "cpu"]
    flags += ["--precision", "fp32"]
    main([*flags, "--out", str(one)])
    assert torchrun("train_seq2seq", *flags, "--out", two).stderr.count("saved ") == 1
    assert [row["loss"] for row in log(two)] == pytest.approx([row["loss"] for row in log(one)], rel=1e-5)
    torch.testing.assert_close(*(load_file(run / "model.safetensors") for run in (one, two)), atol=1e-4, rtol=0)
    assert run_folder.read(two)["processes"] == 2


def test_two_processes_agree_to_stop_early(flags, tmp_path):
    flags += ["--precision", "fp32"]
    torchrun(
        "train_seq2seq", *flags, "--max-steps", 300, "--lr", 30, "--patience", 1, "--device", "cpu", "--out", tmp_path
    )
    assert run_folder.read(tmp_path)["stopped_by"] == "early stopping"


def test_two_processes_score_as_one(tagger_run, tmp_path, capsys):
    for name in "one", "two":
        shutil.copytree(tagger_run, tmp_path / name, ignore=shutil.ignore_patterns("decoded-*"))
    evaluate.main(args("--run", tmp_path / "one", "--json", "--device", "cpu"))
    one = json.loads(capsys.readouterr().out)
    two = json.loads(torchrun("evaluate", "--json", "--device", "cpu", "--run", tmp_path / "two").stdout)
    assert one["categories"] == two["categories"] and one["overall"]["correct"] and two["decoded"] == 1100


def test_emulated_bf16_gets_a_warning(tmp_path, monkeypatch, capsys):
    for flags, warned in ("avx2", True), ("avx2 avx512_bf16", False):
        monkeypatch.setattr(devices, "cpu_info", lambda flags=flags: flags)
        assert training_run.settle_precision(tmp_path, {}, torch.device("cpu"), "bf16") == "bf16"
        assert ("emulated" in capsys.readouterr().err) == warned


def interrupted(monkeypatch, flags, step):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        stop_at(patch, step, lambda _: os.kill(os.getpid(), signal.SIGINT))
        main(flags)


def test_ctrl_c_is_answered_within_the_step_and_a_second_keeps_the_last_checkpoint(flags, tmp_path, monkeypatch, capfd):
    def press_twice(_):
        os.kill(os.getpid(), signal.SIGINT)
        assert "to save it as a checkpoint" in capfd.readouterr().err
        os.kill(os.getpid(), signal.SIGINT)

    stop_at(monkeypatch, 5, press_twice)
    with pytest.raises(SystemExit) as stop:
        main([*flags, "--save-every", "3", "--out", str(tmp_path)])
    assert stop.value.code == 130 and load_file(tmp_path / CHECKPOINT)["0/step"] == 3


def test_a_log_file_shows_progress_within_a_slow_step(flags, tmp_path, monkeypatch, capsys):
    seconds = iter(range(10**9, 10**10, 10**9))
    monkeypatch.setattr(time, "perf_counter", lambda: next(seconds, 0))
    main([*flags, "--max-steps", "1", "--max-tokens", "60", "--out", str(tmp_path)])
    err = capsys.readouterr().err
    assert err.index("no step done yet; pass 2 of") < err.index("step 1, loss") < err.index("nats a token")


@pytest.mark.parametrize("more,warned", [([], True), (["--minutes", "5"], False)])
def test_a_cpu_hears_before_the_first_step_what_takes_days(flags, tmp_path, monkeypatch, capsys, more, warned):
    monkeypatch.setattr(training_run, "_LAPTOP_FLOPS", 1e3)
    interrupted(monkeypatch, [*flags, *more, "--device", "cpu", "--out", str(tmp_path)], 1)
    assert ("takes days. For a parser in minutes" in capsys.readouterr().err) == warned


@pytest.mark.parametrize("system", ["", "--trim-vocab", "--head tagger"])
def test_an_unfinished_run_is_scored_as_such(flags, tmp_path, monkeypatch, capsys, system):
    monkeypatch.chdir(tmp_path)
    flags, run = [*flags, *system.split(), "--max-steps", "30", "--resume", "--out"], tmp_path / "runs/mine"
    rows = args("--limit", 1, "--max-length", 9)
    main([*flags, "alone", "--snapshots"])
    evaluate.main(["--run", "alone", "--step", "20", *rows])
    interrupted(monkeypatch, [*flags, str(run)], 20)
    capsys.readouterr()
    evaluate.main(rows)
    out, err = capsys.readouterr()
    assert "newest unfinished" in err and "step 20, of at most 30" in err and "unfinished" in out
    ((name, scores),) = run_folder.summary(run)["scores"].items()
    assert name.endswith("-step20-unfinished") and scores["unfinished"] == {"steps": 20, "of": 30}
    assert next(run.glob("predictions-*")).read_text() == next(tmp_path.glob("alone/predictions-*")).read_text()
    with pytest.raises(UserError, match="unfinished"):
        systems.open_parser(run)
    main([*flags, str(run)])
    assert weights(run) == weights(tmp_path / "alone") and not list(run.glob("unfinished-*"))


def test_a_run_that_diverged_resumes_at_a_lower_rate(flags, tmp_path, monkeypatch, fails):
    flags = [*flags, "--max-steps", "9", "--save-every", "3", "--resume", "--out", str(tmp_path)]
    with monkeypatch.context() as patch:
        stop_at(patch, 5, lambda learner: learner.model.encoder.norm.weight.data.fill_(torch.nan))
        assert "a lower --lr" in fails(main, *flags)
    assert "--seed was 0" in fails(main, *flags, "--lr", 1e-4, "--seed", 1)
    main([*flags, "--lr", "1e-4"])
    record = run_folder.read(tmp_path)
    assert (record["flags"]["lr"], record["diverged_at"]) == (1e-4, [{"lr": 3e-3}]) and "diverged" not in record
    assert log(tmp_path)[-1]["lr"] == pytest.approx(1e-4 / 9)


def test_a_resumed_run_keeps_its_dev_sample_on_another_device(flags, tmp_path, monkeypatch):
    flags = [*flags, "--max-steps", "3", "--device", "cpu", "--resume", "--out"]
    monkeypatch.setitem(training_run.DEV_ROWS, "cpu", 5)
    main([*flags, str(tmp_path / "alone")])
    interrupted(monkeypatch, [*flags, str(tmp_path / "moved")], 1)
    monkeypatch.setitem(training_run.DEV_ROWS, "cpu", 20)
    main([*flags, str(tmp_path / "moved")])
    assert log(tmp_path / "moved")[-1]["dev_loss"] == log(tmp_path / "alone")[-1]["dev_loss"]


@pytest.mark.parametrize("killed", ["in the pairs", "at the hand-over"])
def test_a_finished_exposure_outlives_a_kill(flags, tmp_path, monkeypatch, capsys, killed):
    def kill(*_):
        raise KeyboardInterrupt

    (text := tmp_path / "text.txt").write_text("Ada sang to a fox .\nThe owl on a roof fell .\n")
    flags = [*flags, *args("--max-steps", 3, "--expose", text, "--expose-steps", 4, "--save-every", 2, "--resume")]
    main([*flags, "--out", str(tmp_path / "alone")])
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        stop_at(patch, 5, kill) if killed == "in the pairs" else patch.setattr(type(text), "replace", kill)
        main([*flags, "--out", str(tmp_path / "run")])
    capsys.readouterr()
    main([*flags, "--out", str(tmp_path / "run")])
    assert "sentences without LFs" not in capsys.readouterr().err
    assert weights(tmp_path / "run") == weights(tmp_path / "alone")
