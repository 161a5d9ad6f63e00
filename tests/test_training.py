"""The loop: one update is the same however it is shared out, and a run survives whatever stops it."""

import itertools
import json
import os
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from conftest import ROOT, args, script
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_pre_hook

import evaluate
import t5_load
import train_mlm
import train_seq2seq
from data import Example, count_labels
from model import T5, T5Config, collate
from nanocogs import devices, fast, runs
from nanocogs.record import Facts
from nanocogs.report import records, systems
from nanocogs.run_folder import CHECKPOINT
from nanocogs.settings import Job, Recipe, Settings
from train_seq2seq import main


@pytest.fixture
def flags(small_t5, small_data):
    return args("--model", small_t5, "--data", small_data, "--batch-size", 5, "--max-steps", 9, "--lr", 3e-3)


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


@contextmanager
def before_steps(action, only=None):
    """Call `action` with the parameters, once their gradients are ready: at each step, or at step number `only`."""
    steps = itertools.count(1)

    def hook(optimizer, *_):
        if only in (next(steps), None):
            action([parameter for group in optimizer.param_groups for parameter in group["params"]])

    with register_optimizer_step_pre_hook(hook):
        yield


def interrupted(command, flags, step, code=signal.SIGINT):
    with before_steps(lambda _: os.kill(os.getpid(), code), step), pytest.raises(SystemExit) as stop:
        command(args(*flags))
    assert stop.value.code == 128 + code


def trained(model, examples, folder, precision="fp32", max_tokens=None, **recipe):
    """By the scripts' own loop, in batches of all the examples. Returns the state, and the first step's gradient."""
    run = runs.Run(folder, Settings("parser", job=Job(max_tokens=max_tokens)), Facts("test", {}, precision=precision))
    recipe = Recipe(**{"epochs": 1, "lr": 1e-3, "batch_size": len(examples), "clip": None} | recipe)
    gradient = []
    with before_steps(lambda parameters: gradient.extend(p.grad.flatten().cpu().clone() for p in parameters), 1):
        state = train_seq2seq.train(fast.accelerate(model), examples, examples[:2], recipe, run)
    return state, torch.cat(gradient)


def test_micro_batches_have_the_gradient_of_one_padded_batch_and_it_is_clipped(tmp_path):
    examples, whole = random_examples(64), random_model()
    loss = whole(collate(examples, torch.device("cpu"))) / count_labels(examples)
    expected = torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, list(whole.parameters()))])
    assert len(train_seq2seq.micro_batches(examples, whole, 100)) > 10
    state, gradient = trained(random_model(), examples, tmp_path, max_tokens=100)
    torch.testing.assert_close(gradient, expected, atol=1e-6, rtol=1e-4)
    assert state.log[0]["loss"] == pytest.approx(loss.item())
    assert trained(random_model(), examples, tmp_path, clip=0.01)[1].norm() == pytest.approx(0.01, rel=1e-3)


def test_only_the_position_tables_take_their_own_rate(tmp_path):
    before, after = random_model(), random_model()
    trained(after, random_examples(8), tmp_path, position_lr=0.1)
    for (name, a), b in zip(before.named_parameters(), after.parameters(), strict=True):
        rate = 0.1 if name in ("encoder.position.weight", "decoder.position.weight") else 1e-3
        assert (a - b).abs().max().item() == pytest.approx(rate, rel=0.01), name  # Adam's first step is the rate


def test_the_rate_warms_up_and_falls(tmp_path):
    state, _ = trained(random_model(), random_examples(2), tmp_path, epochs=40, warmup=0.25)
    assert [row["lr"] * 1e3 for row in state.log] == pytest.approx([0.1, 1, 21 / 30, 11 / 30, 1 / 30])


def test_bf16_gives_nearly_the_gradient_of_fp32_and_keeps_fp32_weights(tmp_path):
    model = random_model()
    rounded = trained(model, random_examples(8), tmp_path, "bf16")[1]
    assert 0.99 < torch.cosine_similarity(rounded, trained(random_model(), random_examples(8), tmp_path)[1], 0) < 1
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}


def test_a_run_resumes_in_the_precision_that_the_hardware_has_or_that_is_asked_for(flags, tmp_path, monkeypatch):
    flags = [*flags, "--max-steps", "5", "--resume", "--device", "cpu", "--out", str(tmp_path)]
    for cpu, asked in ("avx512_bf16", "auto"), ("avx2", "auto"), ("avx512_bf16", "auto"), ("avx2", "fp16"):
        monkeypatch.setattr(devices, "cpu_info", lambda cpu=cpu: f"flags: {cpu}")
        interrupted(main, [*flags, "--precision", asked], 1)
    main([*flags, "--precision", "bf16"])
    record = runs.read(tmp_path)
    earlier = [(each["precision"], each["until_step"]) for each in record["earlier_precisions"]]
    assert (earlier, record["precision"]) == ([("bf16", 1), ("fp32", 3), ("fp16", 4)], "bf16") and record["finished"]


def test_kill_9_then_resume_ends_bit_for_bit_the_same(flags, tmp_path, fails):
    flags = [*flags, "--max-steps", "40", "--position-lr", "0.1"]  # so the optimizer has two groups to restore
    main([*flags, "--out", str(tmp_path / "alone")])
    folder = tmp_path / "killed"
    again = [*flags, "--out", str(folder), "--resume", "--save-every", "1"]  # so the kill may well land in a save
    with subprocess.Popen(script("train_seq2seq", *again), stderr=subprocess.PIPE, text=True) as process:
        while not (folder / CHECKPOINT).exists() or len(log(folder)) < 2:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.002)
        process.send_signal(signal.SIGSTOP)
        assert "another process" in fails(main, *again)
        process.kill()
    main(again)
    assert weights(folder) == weights(tmp_path / "alone")
    assert [row["step"] for row in log(folder)] == sorted({row["step"] for row in log(folder)})
    assert {path.name for path in folder.iterdir()} == {path.name for path in (tmp_path / "alone").iterdir()}


def test_sigterm_saves_a_bert_which_then_ends_the_same(small_bert, small_data, tmp_path):
    flags = args("--recipe", "shifted", "--model", small_bert, "--data", small_data, "--epochs", 2, "--per-cell", 1)
    train_mlm.main([*flags, "--out", str(tmp_path / "alone")])
    interrupted(train_mlm.main, [*flags, "--out", tmp_path / "run"], 7, signal.SIGTERM)
    train_mlm.main([*flags, "--out", str(tmp_path / "run"), "--resume"])
    assert weights(tmp_path / "run") == weights(tmp_path / "alone")


def test_colabs_stop_saves_though_it_sends_two_signals(flags, tmp_path, capsys):
    with before_steps(lambda _: os.kill(os.getpid(), signal.SIGINT), 2):
        interrupted(main, [*flags, "--out", tmp_path], 2)
    assert "stopped and saved at step 2" in capsys.readouterr().err


def test_checkpoints_fill_no_bin_and_a_kill_at_any_moment_leaves_one(flags, tmp_path, monkeypatch):
    """Drive keeps each file that is deleted, and perhaps each that a rename replaces."""
    run = tmp_path / "run"
    binned = []
    kills = []

    def watched(name):
        function = getattr(os, name)

        def instead(*paths, **named):
            lost = Path(paths[1] if name in ("replace", "rename") else paths[0])
            if name != "truncate" and lost.suffix == ".safetensors" and lost.exists():
                binned.append(lost.stat().st_size)
            function(*paths, **named)
            if lost.name.startswith("checkpoint") and not runs.read(run)["finished"]:
                kills.append(shutil.copytree(run, tmp_path / f"kill{len(kills)}"))

        return instead

    with monkeypatch.context() as patch:
        for name in "replace", "rename", "unlink", "truncate":
            patch.setattr(os, name, watched(name))
        main([*flags, "--max-steps", "3", "--save-every", "1", "--out", str(run)])
    assert len(binned) == 4 and sum(binned) == 0 and len(kills) == 6
    for folder in kills:
        interrupted(main, ["--resume", "--out", folder], 1)
        assert runs.read(folder)["steps"] > 1
        main(args("--resume", "--out", folder))
        assert weights(folder) == weights(run)


def test_a_third_ctrl_c_keeps_the_last_checkpoint(flags, tmp_path, capfd):
    def press_thrice(_):
        os.kill(os.getpid(), signal.SIGINT)
        assert "ending this step to save it" in capfd.readouterr().err
        os.kill(os.getpid(), signal.SIGINT)
        os.kill(os.getpid(), signal.SIGINT)

    with before_steps(press_thrice, 5), pytest.raises(SystemExit) as stop:
        main([*flags, "--save-every", "3", "--out", str(tmp_path)])
    assert stop.value.code == 130
    main([*flags, "--resume", "--out", str(tmp_path)])
    assert "resuming at step 3" in capfd.readouterr().err


def test_a_timed_run_resumes_its_budget(flags, tmp_path, monkeypatch):
    clock = [0.0]
    flags = [*flags, "--max-steps", "60", "--out", str(tmp_path), "--minutes", "0.5", "--resume"]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with before_steps(lambda _: clock.insert(0, clock[0] + 1)):  # each step takes a second
        interrupted(main, flags, 12)
        unfinished = runs.summary(tmp_path)
        clock[0] += 1000
        main(flags)
    assert (unfinished["steps"], unfinished["seconds"], unfinished["threads"]) == (12, 12, 1)
    record = runs.read(tmp_path)
    assert (record["steps"], record["seconds"], record["stopped_by"]) == (30, 30, "minutes")
    assert log(tmp_path)[-1]["lr"] == pytest.approx(3e-3 / 30)


def test_a_cpu_hears_how_long_it_takes_before_the_weights_are_fetched(tmp_path, monkeypatch, capsys):
    def stop(*_):
        raise KeyboardInterrupt

    def told(*flags):
        with pytest.raises(SystemExit):
            main(args(*flags))
        return capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(t5_load, "t5_config", lambda name: T5Config(num_layers=24 if "base" in name else 6))
    monkeypatch.setattr(train_seq2seq, "make_codec", stop)
    said = told("--size", "base", "--data", "builtin", "--device", "cpu", "--epochs", 10_000)
    laptop, quick = (shlex.split(line)[2:] for line in said.splitlines() if line.startswith("  python"))
    slow, faster = (float(re.search(r"roughly ([\d.]+) days", text)[1]) for text in (said, told(*laptop)))
    assert slow > 1 < faster and "laptop" not in told(*laptop) and "roughly" not in told(*quick)


@pytest.mark.parametrize("fault,message", [("disk", "No space"), ("nan", "not finite"), ("memory", "--max-tokens")])
def test_a_fault_keeps_the_last_good_checkpoint(flags, tmp_path, monkeypatch, fails, capsys, fault, message):
    def half_written(tensors, path, metadata):
        path.write_bytes(b"half")
        raise SafetensorError("No space left on device")

    def strike(parameters):
        if fault == "disk":
            patch.setattr(t5_load, "save_file", half_written)
        elif fault == "nan":
            parameters[-1].data[0] = torch.nan
        else:
            torch.empty(2**60, dtype=torch.uint8)

    flags = [*flags, "--save-every", "3", "--out"]
    with monkeypatch.context() as patch, before_steps(strike, 5):
        assert message in fails(main, *flags, tmp_path / "run")
    assert not list((tmp_path / "run").glob("*.part"))
    main(args(*flags, tmp_path / "run", "--resume"))
    assert "resuming at step 3" in capsys.readouterr().err
    main(args(*flags, tmp_path / "alone"))
    assert weights(tmp_path / "run") == weights(tmp_path / "alone")


@pytest.mark.parametrize("retry", ["--max-tokens 1000 --resume", "--max-tokens 1000", "--batch-size 2"])
def test_after_running_out_of_memory_at_once_any_retry_is_taken(flags, tmp_path, fails, retry):
    with before_steps(lambda _: torch.empty(2**60, dtype=torch.uint8), 1):
        assert re.search(r"--max-tokens \d+ --resume$", fails(main, *flags, "--out", tmp_path))
    main(args(*flags, *retry.split(), "--max-steps", 1, "--out", tmp_path))
    assert runs.read(tmp_path)["finished"]


def test_a_run_that_diverged_resumes_at_a_lower_rate(flags, tmp_path, fails):
    flags = [*flags, "--save-every", "3", "--resume", "--out", str(tmp_path)]
    with before_steps(lambda parameters: parameters[-1].data.fill_(torch.nan), 5):
        assert "--lr 0.001 --resume" in fails(main, *flags)
    assert "--seed was 0" in fails(main, *flags, "--lr", 1e-4, "--seed", 1)
    main([*flags, "--lr", "1e-4"])
    record = runs.read(tmp_path)
    assert (record["flags"]["lr"], record["diverged_at"]) == (1e-4, [{"lr": 3e-3}]) and "diverged" not in record
    assert log(tmp_path)[-1]["lr"] == pytest.approx(1e-4 / 9)


@pytest.mark.parametrize("best", [2, 3])
def test_a_score_gives_the_step_of_the_weights_that_were_kept(flags, tmp_path, monkeypatch, capsys, score, best):
    losses = iter(1.0 if step == best else 2.0 for step in (1, 2, 3))
    monkeypatch.setattr(train_seq2seq, "mean_loss", lambda *_: next(losses))
    monkeypatch.setattr(train_seq2seq, "DEV_GAP", 1)
    main([*flags, "--max-steps", "3", "--patience", "3", "--out", str(tmp_path)])
    rows = "--run", tmp_path, "--limit", 1, "--max-length", 5, "--greedy"
    evaluate.main(args(*rows))
    title = " ".join(capsys.readouterr().out.split())
    assert f"{best} of its recipe's" in title and ("the best on dev of 3 trained" in title) == (best == 2)
    assert score(*rows)["run"]["steps"] == best
    [row] = systems.what_was_run(systems.group(records.load([tmp_path]))).rows
    assert row[-2].endswith("(best on dev: 2)") == (best == 2)


def test_early_stopping_keeps_the_best_weights(flags, tmp_path, monkeypatch):
    losses, seen = iter([3.0, 1.0, 2.0, 1.5]), []

    def dev_loss(model, *_):
        seen.append(model.embedding.weight.detach().clone())
        return next(losses)

    monkeypatch.setattr(train_seq2seq, "mean_loss", dev_loss)
    monkeypatch.setattr(train_seq2seq, "DEV_GAP", 1)
    main([*flags, "--max-steps", "20", "--patience", "2", "--out", str(tmp_path), "--tensorboard"])
    record = runs.read(tmp_path)
    assert (record["stopped_by"], record["best_step"], record["steps"]) == ("early stopping", 4, 8)
    assert torch.equal(load_file(tmp_path / "model.safetensors")["shared.weight"], seen[1])
    assert b"dev_loss" in next((tmp_path / "tensorboard").iterdir()).read_bytes()


def torchrun(name, *flags):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command += ["--local-addr=127.0.0.1", "--", str(ROOT / f"{name}.py"), *args(*flags)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


def test_two_processes_train_and_score_as_one(flags, tmp_path, score):
    """600 rows in batches of 599 end each epoch with one example, which leaves a process with none."""
    one, two = tmp_path / "one", tmp_path / "two"
    flags = [*flags, *"--head tagger --batch-size 599 --dropout 0 --max-steps 4 --device cpu --precision fp32".split()]
    main([*flags, "--out", str(one)])
    assert torchrun("train_seq2seq", *flags, "--out", two).stderr.count("saved ") == 1
    assert [row["loss"] for row in log(two)] == pytest.approx([row["loss"] for row in log(one)], rel=1e-5)
    torch.testing.assert_close(*(load_file(run / "model.safetensors") for run in (one, two)), atol=1e-4, rtol=0)
    assert runs.read(two)["processes"] == 2
    flags = "--run", two, "--data", "builtin", "--limit", 15, "--unconstrained", "--device", "cpu", "--verdicts"
    assert json.loads(torchrun("evaluate", "--json", *flags, tmp_path / "two.tsv").stdout)["decoded"] == 165
    next(two.glob("decoded-*")).unlink()
    score(*flags, tmp_path / "one.tsv")
    assert (tmp_path / "one.tsv").read_text() == (tmp_path / "two.tsv").read_text()


@pytest.mark.parametrize("system", ["", "--trim-vocab"])
def test_an_unfinished_run_is_scored_as_such_and_a_finished_one_keeps_little(flags, tmp_path, score, system):
    alone, run = tmp_path / "alone", tmp_path / "run"
    flags = [*flags, *system.split(), "--max-steps", "22", "--resume", "--out"]
    rows = "--limit", 1, "--max-length", 5, "--greedy"
    main(args(*flags, alone, "--snapshots"))
    score("--run", alone, "--step", 20, *rows)
    interrupted(main, [*flags, run], 20)
    assert score("--run", run, *rows)["unfinished"] == {"steps": 20, "of": 22}
    assert next(run.glob("predictions-*-step20-unfinished.tsv")).read_text() == next(alone.glob("pred*")).read_text()
    main(args(*flags, run))
    assert weights(run) == weights(alone)
    assert [path.name for path in run.glob("*.safetensors")] == ["model.safetensors"]


@pytest.mark.parametrize("killed", ["in the pairs", "at the hand-over"])
def test_a_finished_exposure_outlives_a_kill(flags, tmp_path, monkeypatch, capsys, killed):
    def kill(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("nanocogs.parsers.exposure.PER_CELL", 1)
    (text := tmp_path / "text.txt").write_text("Ada sang to a fox .\nThe owl on a roof fell .\n")
    flags = [*flags, *args("--max-steps", 3, "--expose", text, "--expose-steps", 4, "--save-every", 2, "--resume")]
    main([*flags, "--out", str(tmp_path / "alone")])
    with monkeypatch.context() as patch, before_steps(kill, 5), pytest.raises(SystemExit):
        if killed == "at the hand-over":
            patch.setattr(type(text), "replace", kill)
        main([*flags, "--out", str(tmp_path / "run")])
    capsys.readouterr()
    main([*flags, "--out", str(tmp_path / "run")])
    assert "sentences without LFs" not in capsys.readouterr().err
    assert weights(tmp_path / "run") == weights(tmp_path / "alone")
    assert runs.read(tmp_path / "run")["exposure"]["surprisal"]["subject_pp 1"] > 0
