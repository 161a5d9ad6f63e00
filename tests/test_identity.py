"""Every number belongs to the weights, the code and the data that made it, whatever goes on meanwhile."""

import errno
import json
import os
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import torch
from conftest import ROOT, args
from test_layout import clone, edit, run_in
from test_report import column, read_tables
from test_training import before_steps, interrupted, log, weights

import data
import evaluate
import model
import t5_load
import train_mlm
import train_seq2seq
from nanocogs import downloads, identity, progress, runs
from nanocogs.datasets import builtin
from nanocogs.files import tsv
from nanocogs.report.command import main as report
from train_seq2seq import main

FEW = "--limit", 1, "--max-length", 12
TRAINED = ROOT / "tests/d0eb8d3/verbatim"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "matplotlib", None)


@pytest.fixture
def flags(small_data):
    """Each step changes the outputs."""
    return args("--model", TRAINED, "--data", small_data, "--batch-size", 4, "--max-steps", 6, "--lr", 0.02)


def outputs(path):
    return [line.split("\t")[2] for line in Path(path).read_text().splitlines()[1:]]


def quietly(score, folder):
    """The weights' identity and both decodings' outputs, from a copy that holds nothing that was stored."""
    copy = Path(tempfile.mkdtemp(dir="."), "copy")
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("decoded-*", "scores-*", "predictions-*"))
    return scored(score, copy)


def scored(score, folder):
    result = score("--run", folder, *FEW, "--verdicts", "v.tsv")
    assert result["weights"] == result["fresh_variables"]["weights"]
    return result["weights"], outputs("v.tsv"), outputs("v-fresh.tsv")


@contextmanager
def once_before(owner, name, action):
    """Do `action` just before the next call of this function."""
    before = getattr(owner, name)
    with pytest.MonkeyPatch.context() as patch:

        def instead(*inputs, **named):
            patch.undo()
            with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
                action()
            return before(*inputs, **named)

        patch.setattr(owner, name, instead)
        yield


def rows_of_report():
    report([])
    (table,) = (table for title, table in read_tables().items() if "exact match" in title)
    return {label: seeds.partition(" ")[2] for label, seeds in column(table, "seeds").items()}


def advised(text):
    """The flags of each command in a message."""
    return [shlex.split(command)[2:] for command in re.findall(r":\s+(python .*?)(?: \| |$)", text, re.M)]


# ---------------------------------------------------------------- wrong numbers


def test_a_checkpoint_that_lands_during_scoring_changes_no_output(flags, score):
    flags = [*flags, "--resume", "--out", "run"]
    interrupted(main, flags, 1)
    found = []
    for _ in range(2):
        expected = quietly(score, "run")
        with once_before(model, "generate", lambda: interrupted(main, flags, 2)):
            found.append(scored(score, "run"))
        assert found[-1] == expected
    assert found[0][2] != found[1][2]


@pytest.mark.parametrize("meanwhile", ["--resume", "--overwrite --seed 1"])
@pytest.mark.parametrize("function", ["read_tensors", "load_tokenizer"])
def test_files_that_are_replaced_while_they_are_read_are_read_again(flags, score, meanwhile, function):
    interrupted(main, [*flags, "--out", "run"], 1)
    before = quietly(score, "run")
    with once_before(t5_load, function, lambda: main([*flags, "--out", "run", *meanwhile.split()])):
        found = scored(score, "run")
    is_whole_and_own = function == "load_tokenizer" and meanwhile == "--resume"  # its weights were loaded by then
    assert found == (before if is_whole_and_own else quietly(score, "run"))


def test_an_edit_during_a_command_counts_from_the_next_one(verbatim_run, tmp_path):
    """model.py is edited after evaluate.py has started, but before it is imported."""
    folder = clone(tmp_path / "clone")
    shutil.copytree(verbatim_run, folder / "run", ignore=shutil.ignore_patterns("decoded-*", "scores-*"))
    command = "evaluate", "--run", "run", "--json", *FEW, "--verdicts"
    code = "import evaluate, pathlib; path = pathlib.Path('model.py'); "
    code += "path.write_text(path.read_text().replace('logits.max(-1)', 'logits.min(-1)')); "
    code += f"evaluate.main({args(*command[1:], 'during.tsv')})"
    during = json.loads(subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True).stdout)
    after = json.loads(run_in(folder, [(*command, "after.tsv")]))
    evaluate.main(args("--run", shutil.copytree(verbatim_run, "quiet"), *FEW, "--verdicts", "quiet.tsv"))
    assert during["code"] == during["fresh_variables"]["code"] == identity.CODE != after["code"]
    assert outputs(folder / "during-fresh.tsv") == outputs("quiet-fresh.tsv") != outputs(folder / "after-fresh.tsv")


@pytest.mark.parametrize("edited", ["evaluate.py", "data.py"])
def test_a_script_that_is_edited_as_it_starts_is_refused(tmp_path, edited):
    folder = clone(tmp_path)
    change = f"open({edited!r}, 'a').write('X = 1')\n"
    script = (folder / "evaluate.py").read_text()
    before = "import data\n" if edited == "evaluate.py" else "from nanocogs.files import"
    (folder / "evaluate.py").write_text(script.replace(before, change + before, 1))
    done = subprocess.run([sys.executable, "evaluate.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1 and f"{edited} was edited while this command started" in done.stderr


def test_a_file_of_her_own_is_code_only_if_ours_import_it(tmp_path):
    def code():
        command = [sys.executable, "-c", "from nanocogs.identity import CODE; print(CODE)"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.strip()

    clone(tmp_path)
    (tmp_path / "plot.py").write_text("X = 1")
    assert code() == identity.CODE
    (tmp_path / "model.py").write_text((ROOT / "model.py").read_text() + "import plot\n")
    with_it = code()
    (tmp_path / "plot.py").write_text("X = 2")
    assert len({identity.CODE, with_it, code()}) == 3


def test_a_score_never_passes_to_the_run_that_replaces_its_own(flags, score):
    flags = [*flags, "--out", "runs/a"]
    main(flags)
    with before_steps(lambda _: once.append(score("--run", "runs/a", *FEW)), 2):
        once = []
        main([*flags, "--overwrite", "--seed", "1"])
    assert once[0]["run"]["seed"] == 0 and not list(Path("runs/a").glob("*gen-limit1*"))
    with once_before(model, "generate", lambda: main([*flags, "--overwrite", "--seed", "2"])):
        assert score("--run", "runs/a", *FEW)["run"]["seed"] == 1
    assert runs.summary(Path("runs/a"))["scores"] == {}
    Path("runs/a/scores-gen.json").write_text(json.dumps(once[0] | {"name": "gen"}))  # as if it landed during the move
    assert runs.summary(Path("runs/a"))["scores"] == {}


def test_a_run_inherits_the_rows_of_the_run_that_it_starts_from(small_t5, score, fails):
    rows = builtin.corpus()["train"][-40:]
    for name, train, test in (
        ("a", rows[:10], rows[10:12]),
        ("b", rows[20:30], rows[30:32]),
        ("c", rows[20:30], rows[:2]),
    ):
        Path(name).mkdir()
        Path(name, "train.tsv").write_text(tsv(train))
        Path(name, "test.tsv").write_text(tsv(test))
    main(args("--model", small_t5, "--data", "a", "--max-steps", 1, "--out", "runs/a"))
    main(args("--model", "runs/a", "--data", "b", "--max-steps", 1, "--out", "runs/b"))
    assert "trained on 2 test sentences" in fails(main, "--model", "runs/a", "--data", "c", "--out", "runs/c")
    shutil.rmtree("runs/a")
    assert "was trained on 2 of these" in fails(evaluate.main, "--run", "runs/b", "--data", "c")
    assert score("--run", "runs/b", "--max-length", 1)["overlap"] == 0


def test_each_decoding_gets_its_file_of_verdicts_which_says_whose_they_are(verbatim_run, score, capsys):
    result = score("--run", shutil.copytree(verbatim_run, "run"), *FEW, "--verdicts", "v.tsv")
    for name, decoding in ("v.tsv", "greedy"), ("v-fresh.tsv", "fresh variables"):
        header, *rows = (line.split("\t") for line in Path(name).read_text().splitlines())
        assert header[6:] == ["decoding", "weights", "code"]
        assert {tuple(row[6:]) for row in rows} == {(decoding, result["weights"], identity.CODE)}
    assert score("--predictions", "v-fresh.tsv")["overall"]["total"] == len(rows)
    evaluate.main(args("--run", "run", *FEW, "--verdicts", "v.tsv"))
    out, err = capsys.readouterr()
    assert "v-fresh.tsv (fresh variables)" in err and f"Weights {result['weights']}" in " ".join(out.split())


@pytest.mark.parametrize("name", ["builtin", "cogs"])
def test_a_folder_with_a_standard_sets_name_is_asked_about(name, small_data, tmp_path, monkeypatch, fails):
    monkeypatch.setenv("NANOCOGS_DATA", str(small_data.parent / "none"))
    monkeypatch.setattr(downloads, "fetch", lambda _: small_data)
    Path(name).mkdir()
    standard = data.find(name).rows("train")  # an empty folder is no rival
    Path(name, "train.tsv").write_text(tsv(standard))
    assert data.find(name).rows("train") == standard
    Path(name, "train.tsv").write_text(tsv(standard[:3]))
    hers, ours = re.findall(r"--data (\S+)", fails(main, "--data", name))
    assert data.find(hers).rows("train") == standard[:3] and data.find(ours).rows("train") == standard


def test_each_line_of_progress_has_its_own_steps_loss(flags, monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    with before_steps(lambda _: clock.insert(0, clock[0] + 400)):
        main([*flags, "--out", "a"])
    shown = re.findall(r"step (\d+), loss ([\d.]+)", capsys.readouterr().err)
    main([*flags, "--out", "b", "--save-every", "1"])  # which logs every step
    assert shown == [(str(row["step"]), f"{row['loss']:.4f}") for row in log(Path("b"))]


def test_the_report_does_not_pass_over_a_truncated_score(verbatim_run, score, fails):
    score("--run", shutil.copytree(verbatim_run, "runs/a"), *FEW)
    path = Path("runs/a/scores-gen-limit1-max_length12.json")
    path.write_text(path.read_text()[:200])
    assert f"{path} is not valid JSON" in fails(report)


# ---------------------------------------------------------------- her own variants


def test_seeds_are_one_system_only_by_their_code_or_by_their_name(flags, score, monkeypatch):
    for seed, code in enumerate(["a" * 10, "b" * 10, "b" * 10]):
        monkeypatch.setattr(identity, "CODE", code)
        for name in [], ["--name", "mine"]:
            main(args(*flags, "--max-steps", 1, "--seed", seed, *name))
            folder = max(Path("runs").iterdir(), key=lambda path: runs.read(path)["finished"])
            score("--run", folder, *FEW, "--greedy")
    assert "-verbatim-mine-" in folder.name and runs.read(folder)["flags"]["name"] == "mine"
    seeds = {re.search("mine|code .", label)[0]: seeds for label, seeds in rows_of_report().items()}
    assert seeds == {"code a": "0", "code b": "1, 2", "mine": "0, 1, 2"}


def test_scores_after_an_edit_stand_beside_the_baselines(flags, score, monkeypatch):
    main([*flags, "--out", "runs/a"])
    baseline = score("--run", "runs/a", *FEW, "--greedy")
    before = {path: path.read_bytes() for path in Path("runs/a").glob("*gen-limit1*")}
    monkeypatch.setattr(identity, "CODE", "e" * 10)
    for name in [], [], ["--name", "mine"]:
        edited = score("--run", "runs/a", *FEW, "--greedy", *name)
    assert "other code" in edited["caveat"] and "other code" not in baseline["caveat"]
    assert all(path.read_bytes() == content for path, content in before.items())
    endings = [label.split("(a)")[1].split("greedy")[0] for label in rows_of_report()]
    assert sorted(endings) == [", ", ", mine, ", ", scored by code eeeeeeeeee, "]


def test_a_run_in_a_clone_keeps_the_diff_of_her_edits(small_t5, small_data, tmp_path):
    def git(*words):
        return subprocess.run(["git", *args(*words)], cwd=folder, check=True, capture_output=True, text=True).stdout

    folder = clone(tmp_path / "clone")
    for step in "init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m test":
        git(*step.split())
    edit(folder, "Batch.loss", "backwards.py")
    edited = {path: path.read_text() for path in (folder / "model.py", folder / "nanocogs/parsers/backwards.py")}
    run_in(folder, [("train_seq2seq", "--model", small_t5, "--data", small_data, "--max-steps", 1, "--out", "../run")])
    record = runs.read(Path("run"))
    git("checkout", ".")
    git("clean", "-f")
    git("apply", tmp_path / f"run/edits-{record['code']}.diff")
    assert all(path.read_text() == text for path, text in edited.items())
    assert record["commit"] == git("rev-parse", "HEAD").strip()


# ---------------------------------------------------------------- lost runs and lost signals


def test_a_kill_at_any_point_of_overwriting_leaves_one_whole_run(flags, score, monkeypatch):
    """A kill is played by copying the folder just before each file is renamed or deleted."""

    def copy_first(function):
        def instead(*inputs, **named):
            shutil.copytree("run", f"kills/{len(list(Path().glob('kills/*')))}")
            return function(*inputs, **named)

        return instead

    flags = [*flags, "--max-steps", "2", "--save-every", "1"]
    main([*flags, "--out", "run"])
    score("--run", "run", *FEW)
    Path("run/notes.txt").write_text("mine")
    ends = {0: weights(Path("run"))}
    with monkeypatch.context() as patch:
        for name in "replace", "unlink":
            patch.setattr(os, name, copy_first(getattr(os, name)))
        main([*flags, "--out", "run", "--overwrite", "--seed", "1"])
    ends[1] = weights(Path("run"))
    seeds = []
    for folder in sorted(Path("kills").iterdir(), key=lambda path: int(path.name)):
        if len(seeds) % 2:  # the next to open it may be a scorer too
            score("--run", folder, *FEW, "--greedy", "--name", "after")
        main(args("--out", folder, "--resume"))
        record = runs.summary(folder)
        seeds.append(record["seed"])
        assert weights(folder) == ends[record["seed"]] and (folder / "notes.txt").exists()
        assert ("gen-limit1-max_length12" in record["scores"]) == (record["seed"] == 0)
    assert seeds == sorted(seeds) and seeds.count(0) > 5 < seeds.count(1)


@pytest.mark.parametrize("flag", ["--overwrite", "--resume"])
@pytest.mark.parametrize("out", [[], ["--out", "run"]])
def test_the_builtin_corpus_never_stands_in_for_a_runs_data(small_t5, small_data, monkeypatch, fails, flag, out):
    def offline(name):
        raise downloads.Unreachable("no network")

    flags = args("--model", small_t5, "--max-steps", 2, *out)
    monkeypatch.setattr(downloads, "fetch", lambda _: small_data)
    interrupted(main, flags, 1)
    monkeypatch.setattr(downloads, "fetch", offline)
    assert "no network" in fails(main, *flags, flag)
    assert [runs.read(path.parent)["data"]["name"] for path in Path().rglob("run.json")] == ["recogs_v1"]


@pytest.mark.parametrize("code", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("when", ["in the step", "in its dev check"])
def test_a_signal_in_the_last_step_stops_the_command(flags, code, when):
    flags = [*flags, "--max-steps", "2", "--seeds", "0", "1"]
    if when == "in the step":
        interrupted(main, [*flags, "--out", "run"], 2, code)
    else:
        with once_before(train_seq2seq, "mean_loss", lambda: os.kill(os.getpid(), code)), pytest.raises(SystemExit):
            main([*flags, "--out", "run"])
    assert not Path("run/seed1").exists()
    for folder in "run", "alone":
        main([*flags, "--out", folder, "--resume"])
    assert weights(Path("run/seed0")) == weights(Path("alone/seed0"))


def test_every_command_that_is_advised_works_as_printed(small_bert, small_data, flags, fails, capsys):
    bert = args("--model", small_bert, "--data", small_data, "--per-cell", 1, "--recipe", "paper", "--out", "my $runs")
    train_mlm.main([*bert, "--max-steps", "2"])
    resume, overwrite = advised(fails(train_mlm.main, *bert))
    train_mlm.main(resume)
    assert runs.read(Path("my $runs"))["steps"] == 2 and "with --max-steps 2" in capsys.readouterr().err
    train_mlm.main(overwrite)
    assert runs.read(Path("my $runs"))["steps"] == 15
    assert advised(fails(train_mlm.main, *bert, "--lr", 1)) == [[*bert, "--lr", "1", "--overwrite"]]

    flags = [*flags, "--out", "it's here"]
    main(flags)
    interrupted(main, [*flags, "--seed", 1, "--overwrite"], 1)
    interrupted(main, *advised(capsys.readouterr().err), 1)
    with pytest.raises(evaluate.UserError) as refusal:
        runs.open_finished(Path("it's here"), "parser")
    main(*advised(str(refusal.value)))
    assert runs.read(Path("it's here"))["finished"] and runs.read(Path("it's here"))["seed"] == 1


def test_a_read_only_run_is_scored(verbatim_run, score, monkeypatch):
    def refuse(path, flags, *others, **named):
        if flags & (os.O_WRONLY | os.O_RDWR) and "run" in Path(path).parts:
            raise PermissionError(errno.EACCES, "Permission denied")
        return plain(path, flags, *others, **named)

    shutil.copytree(verbatim_run, "run")
    before = sorted(Path("run").iterdir())
    expected = quietly(score, "run")
    plain = os.open
    monkeypatch.setattr(os, "open", refuse)  # file modes do not hold back root
    assert scored(score, "run") == expected and sorted(Path("run").iterdir()) == before


# ---------------------------------------------------------------- all of it at once


@pytest.mark.parametrize("seed", range(3))
def test_in_any_order_each_score_is_that_of_a_quiet_copy(flags, score, monkeypatch, seed):
    rng = random.Random(seed)
    flags = [*flags, "--out", "runs/a"]
    truth = {}

    def train(*more, during=lambda: None):
        """To its end, or until it is stopped."""
        stop = rng.randint(1, 5)

        def at_stop(_):
            during()
            os.kill(os.getpid(), signal.SIGTERM)

        with before_steps(at_stop, stop), suppress(SystemExit):
            main(args(*flags, "--save-every", 2, *more))

    def resume(**named):
        train("--resume", **named)

    def overwrite(**named):
        train("--overwrite", "--seed", rng.randrange(99), **named)

    def change_the_code():
        banned = rng.randrange(3, 9)
        monkeypatch.setattr(identity, "CODE", f"{banned:010}")
        monkeypatch.setattr(
            model, "adjust", lambda logits, _: logits - 99 * (torch.arange(logits.shape[1]) % banned == 2)
        )

    def check(meanwhile=lambda: None):
        expected = quietly(score, "runs/a")
        truth[expected[0], identity.CODE] = expected[1:]
        with once_before(model, "generate", meanwhile):
            assert scored(score, "runs/a") == expected

    resume()
    actions = [resume, overwrite, change_the_code, check, lambda: check(resume), lambda: check(overwrite)]
    actions += [lambda: resume(during=check), lambda: overwrite(during=check)]
    for action in rng.sample(actions * 2, 2 * len(actions)):
        action()
        record = runs.summary(Path("runs/a"))
        for name, result in record["scores"].items():
            expected = truth[result["weights"], result["code"]][result["variables"] == "fresh"]
            assert outputs(f"runs/a/predictions-{name}.tsv") == expected and result["run"]["seed"] == record["seed"]
    assert len(set(map(repr, truth.values()))) > 3
