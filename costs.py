"""Benchmarks without a peer: the cost of whole commands, and the worth of the grammar's assumptions."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import data
import run_folder
from cli import UserError
from logical_form import exact_match
from measures import as_normally_written
from reader import tsv
from systems import chart, rules
from systems.induction import induce
from tables import Table, percent
from targets import distinct

RSS_GB = 1e9 if sys.platform == "darwin" else 1e9 / 1024  # ru_maxrss is in bytes there, and in KiB on Linux
# A child's peak memory starts from its parent's, so the command is run by a small process, which reports it.
MEASURE = (
    "import resource as r, subprocess, sys; code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL);"
    "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
)


@dataclass
class Setup:
    """The flags of benchmark.py."""

    run: Path = Path()
    data: str | None = None
    repeats: int = 3
    limit: int = 5
    batch_sizes: tuple[int, ...] = ()
    sizes: tuple[str, ...] = ()
    device: str = "cpu"
    precision: str | None = None
    converted: str = ""  # the folder of the run as CTranslate2 wants it
    without: tuple[str, ...] = ()


def cost(script: str, *flags: object) -> list[str]:
    """Seconds and peak memory of one of our commands."""
    command = [sys.executable, os.fspath(Path(__file__).parent / script), *map(str, flags)]
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", MEASURE, *command], capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"{script} {' '.join(map(str, flags))} failed: {''.join(done.stderr.splitlines()[-1:])}")
    return [f"{time.perf_counter() - started:.1f}", f"{int(done.stdout) / RSS_GB:.2f}"]


def whole_commands(work: str, args: Setup) -> Table:
    dataset, rows = data.find(args.data, "recogs_v1"), []
    with tempfile.TemporaryDirectory() as scratch:
        train = "train_seq2seq.py", "--device", args.device, "--out", f"{scratch}/run", "--overwrite", "--max-steps", 2
        for size in args.sizes if work == "memory" else ():
            rows.append([f"train t5-{size}, 2 steps", *cost(*train, "--size", size, "--data", dataset.name)])
            if size != "large":
                flags = "--run", f"{scratch}/run", "--device", args.device, "--limit", args.limit, "--max-length", 128
                rows.append([f"evaluate t5-{size}, 128 tokens a row", *cost("evaluate.py", *flags)])
        for times in (1, 10) if work == "scale" else ():
            for split in data.SPLITS:
                Path(scratch, f"{split}.tsv").write_text(tsv(dataset.rows(split)) * (1 if split == "dev" else times))
            rows.append([f"{times}x: prepare, and train 2 steps", *cost(*train, "--data", scratch)])
            gen = f"{scratch}/gen.tsv"
            rows.append([f"{times}x: score gen", *cost("evaluate.py", "--predictions", gen, "--gold", gen, "--json")])
    return Table(f"Whole commands on {dataset.name}", ["", "seconds", "peak GB"], rows, run_folder.hardware())


def long_texts(model: str, args: Setup) -> Table:
    """Surprisal through a sliding window. The shortest text shows what starting the command costs."""
    sentences = data.find(args.data, "cogs").rows("train", bare=True)
    words = [word for row in sentences for word in as_normally_written(row.sentence).split()]
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "text.txt")
        for count in 10, 1000, 5000, 10_000:
            path.write_text(" ".join(words[:count]), encoding="utf-8")
            flags = "--run", model, "--sentences", path, "--device", args.device
            rows.append([f"{count:,}", *cost("surprisal.py", *flags)])
    return Table(f"One text under {model}", ["words", "seconds", "peak GB"], rows, run_folder.hardware())


def grammar_costs(args: Setup) -> Table:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in [args.data] if args.data else ["slog", "cogs", "recogs_v1"]:
            run = "--run", (folder := f"{scratch}/run")
            train = "--arch", "grammar", "--data", name, "--out", folder, "--overwrite"
            rows += [[f"{name}: train", *cost("train_seq2seq.py", *train)]]
            rows += [[f"{name}: all of gen", *cost("evaluate.py", *run, "--json")]]
            sample = "--data", name, "--out", f"{scratch}/{len(rows)}", "--sample", 100_000
            rows += [[f"{name}: 100,000 new pairs", *cost("splits.py", *sample)]]
            for kind, part in ("PPs", " on a mat"), ("clauses", " that saw a cat"), ("ambiguous", " that gave a cat"):
                if kind == "PPs" or name == "slog":
                    sentence = f"Emma saw a cat{part * (296 // len(part.split()) + 1)} ."
                    rows += [[f"{name}: 300 words, {kind}", *cost("evaluate.py", *run, "--sentence", sentence)]]
    return Table("The grammar: whole commands", ["", "seconds", "peak GB"], rows, run_folder.hardware())


def assumptions(args: Setup) -> Table:
    """The score on gen, with each assumption switched off in turn."""
    names, cases = [args.data] if args.data else ["slog", "cogs", "recogs_v2"], ["nothing", *rules.ASSUMPTIONS]
    sets = {name: data.find(name, name) for name in names}
    splits = {name: (distinct(d.rows("train")), data.sample(d.rows("gen"), args.limit)) for name, d in sets.items()}
    table = {case: [case] for case in cases}
    for (train, gen), case in product(splits.values(), cases):
        grammar, right = induce(train, [case])[0], 0
        parser = chart.Chart(grammar)
        for row in gen:
            with suppress(chart.NoParse):
                _, tree = next(chart.readings(parser.parse(data.words(row.sentence))))
                right += exact_match(row.lf, rules.logical_form(grammar, tree))
        table[case].append(percent(100 * right / len(gen)))
    return Table(f"% right of {args.limit} rows of each gen category", ["without", *names], list(table.values()))
