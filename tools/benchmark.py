"""Our speed beside that of `transformers` and CTranslate2, on the same work. It needs requirements-dev.txt.

    python -m tools.benchmark train bert
    python -m tools.benchmark decode --run DIR    a T5 run of the verbatim target

Each turn of each side has a process of its own, so its peak memory is its own. The sides take turns.
"""

import importlib.util
import itertools
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import time
from bisect import bisect
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import data
import evaluate
import t5_load
import train_mlm
import train_seq2seq
from data import EOS, IGNORE, Codec, Example, count_labels
from model import generate, pad
from nanocogs import devices, fast, runs
from nanocogs.cli import QUIET, Argv, Flags, UserError, command, notice, number, pick
from nanocogs.files import Record, write_json
from nanocogs.parsers import trimming
from nanocogs.record import FORMAT, Facts
from nanocogs.settings import PRECISIONS, Decoding, Job, Options, Recipe, Settings
from nanocogs.tables import Table


@dataclass(frozen=True)
class Args:
    """The flags."""

    work: Sequence[str] = ()
    run: Path | None = None
    data: str | None = None
    repeats: int = 3
    steps: int = 3
    limit: int = 5
    batch_sizes: Sequence[int] = (4, 8, 16, 32, 64, 128)
    without: Sequence[str] = ()
    device: str = "cpu"
    precision: str = "auto"
    record: Path | None = None
    converted: str | None = None  # the run, as CTranslate2 has converted it
    looping: Sequence[int] = ()  # the places of the sentences that --without loops leaves out


class Turn(NamedTuple):
    amount: float  # of examples, steps or tokens
    seconds: float
    outputs: Sequence[list[int]] = ()


def now(args: Args) -> float:
    if args.device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def autocast(args: Args) -> torch.autocast:
    return devices.autocast(torch.device(args.device), args.precision)


def seconds_of_steps(train: Callable[[], object], steps: int, args: Args) -> float:
    """From the end of the first step, which warms up, to the end of the last."""
    counter = itertools.count(1)
    ends: list[float] = []
    with register_optimizer_step_post_hook(lambda *_: ends.append(now(args)) if next(counter) in (1, steps) else None):
        train()
    return ends[1] - ends[0]


def our_loop(model: Any, examples: list[Example], size: int, args: Args) -> Turn:
    """One epoch, by the loop that the scripts run. Its amount is in labels."""
    recipe = Recipe(epochs=1, lr=3e-4, batch_size=size)
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings("parser", recipe, Job(save_every=10**9))
        run = runs.Run(Path(folder), settings, Facts("benchmark", {}, precision=args.precision))
        dev = examples[:1]
        steps = recipe.steps(len(examples))
        seconds = seconds_of_steps(lambda: train_seq2seq.train(model, examples, dev, recipe, run), steps, args)
    first, _ = next(data.batches(examples, size, seed=0))
    return Turn(count_labels(examples) - count_labels(first), seconds)


def their_loop(model: Any, batches: list[list[Example]], args: Args) -> Turn:
    """Steps as the Trainer of `transformers` takes them: one padded batch, clipping, fused AdamW."""
    optimizer = torch.optim.AdamW(model.to(args.device).train().parameters(), 3e-4, weight_decay=0.0, fused=True)
    scaler = torch.GradScaler(args.device, enabled=args.precision == "fp16")

    def train() -> None:
        for batch in batches:
            source = pad([example.source for example in batch]).to(args.device)
            labels = pad([example.target for example in batch], IGNORE).to(args.device)
            passes = 1 + labels.numel() // 8192 * (args.device == "cpu")  # a long batch in one would outgrow memory
            for ids, targets in zip(source.chunk(passes), labels.chunk(passes), strict=True):
                with autocast(args):
                    loss = model(input_ids=ids, attention_mask=ids != 0, labels=targets).loss
                scaler.scale(loss * (targets != IGNORE).sum() / count_labels(batch)).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    return Turn(sum(map(count_labels, batches[1:])), seconds_of_steps(train, len(batches), args))


def epoch(examples: list[Example], size: int) -> list[list[Example]]:
    return [batch for batch, _ in itertools.islice(data.batches(examples, size, seed=0), len(examples) // size)]


def train_turn(side: str, args: Args) -> Turn:
    """T5-small in batches of 64. The amount is in examples of average length."""
    from transformers import T5ForConditionalGeneration

    name = t5_load.T5_NAMES["small"]
    all_examples = Codec(t5_load.load_tokenizer(name)).examples(data.find(args.data, "recogs_v1").rows("train"))
    pool = random.Random(0).choices(all_examples, k=max(50, args.steps + 1) * 64)
    examples = pool[: (args.steps + 1) * 64]
    batches = epoch(examples, 64)
    if "sorted" in side:  # as group_by_length: the pool is sorted, and we take batches evenly spread over its labels
        pool.sort(key=lambda example: example.length)
        batches = [pool[i : i + 64] for i in range(0, len(pool), 64)]
        ends = list(itertools.accumulate(map(count_labels, batches)))
        batches = batches[:1] + [batches[bisect(ends, (n + 0.5) / args.steps * ends[-1])] for n in range(args.steps)]
    if "ours" in side:
        model = fast.accelerate(t5_load.load_t5(name)).to(args.device)
        if "trim" in side:  # to the tokens of the whole training set, as a real run does
            trimming.trim(model, all_examples, [])
        turn = our_loop(model, examples, 64, args)
    else:
        turn = their_loop(T5ForConditionalGeneration.from_pretrained(name), batches, args)
    return turn._replace(amount=turn.amount * len(pool) / count_labels(pool))


def bert_turn(side: str, args: Args) -> Turn:
    """BERT-tiny in batches of 128, masked beforehand. The amount is in steps."""
    from transformers import BertConfig, BertForMaskedLM

    steps = 4 * args.steps
    rows = random.Random(0).choices(data.find(args.data, "cogs").rows("train"), k=(steps + 1) * 128)
    task = train_mlm.masked_language_model(Settings("mlm", model=t5_load.BERT_TINY), [], rows)
    if side == "ours":
        turn = our_loop(fast.accelerate(task.meter.model).to(args.device), task.dev, 128, args)
    else:
        turn = their_loop(BertForMaskedLM(BertConfig.from_pretrained(t5_load.BERT_TINY)), epoch(task.dev, 128), args)
    return turn._replace(amount=steps)


def decode_turn(side: str, args: Args) -> Turn:
    """Every side has the whole vocabulary, the same limits of length, and its sentences sorted by length."""
    parser: Any = evaluate.load(Path(str(args.run)), Options(device=args.device, precision=args.precision), False)
    tokenizer = parser.codec.tokenizer
    rows = data.sample(data.find(args.data, "recogs_v1").rows("gen"), args.limit)
    sentences = sorted((row.sentence for row in rows), key=lambda text: len(parser.codec.source(text)), reverse=True)
    sentences = [sentence for place, sentence in enumerate(sentences) if place not in args.looping]
    if "ours" in side:
        batches = list(parser.batches(sentences, Decoding()))
        if "without" in side:
            fast.accelerate(parser.model, guess_tokens=0)
    else:
        size = int(side.split()[-1])
        batches = [sentences[i : i + size] for i in range(0, len(sentences), size)]
        parser.model = None
    if "generate" in side:
        from transformers import T5ForConditionalGeneration

        peer = T5ForConditionalGeneration.from_pretrained(args.run).to(args.device)
    elif "CTranslate2" in side:
        from ctranslate2 import Translator

        peer = Translator(args.converted, args.device, compute_type=side.split()[1], intra_threads=os.cpu_count())

    def write(batch: list[str]) -> list[list[int]]:
        sources = [parser.codec.source(sentence) for sentence in batch]
        limits = [parser.max_length(source, Decoding()) for source in sources]
        if "ours" in side:
            return generate(parser.model, sources, limits)
        if "generate" in side:
            source = pad(sources).to(args.device)
            outputs = peer.generate(source, attention_mask=source != 0, max_new_tokens=max(limits))[:, 1:].tolist()
        else:
            tokens = [list(map(tokenizer.id_to_token, source)) for source in sources]
            found = peer.translate_batch(tokens, beam_size=1, max_decoding_length=max(limits), return_end_token=True)
            outputs = [list(map(tokenizer.token_to_id, result.hypotheses[0])) for result in found]
        return [row[: min(n, row.index(EOS) + 1 if EOS in row else n)] for row, n in zip(outputs, limits, strict=True)]

    with autocast(args):
        write(sentences[-2:])  # to warm up
        started = now(args)
        written = [output for batch in batches for output in write(batch)]
    return Turn(sum(map(len, written)), now(args) - started, written)


def in_its_process(work: Callable[[str, Args], Turn], side: str, args: Args) -> tuple[Turn, float]:
    """The turn, and the peak GB of the device's memory."""
    QUIET.set(True)
    if "ours" in side or args.device == "cuda":  # the peers gain as much as we do from our choice of attention kernel
        devices.start(args.device)
    turn = work(side, args)
    if args.device == "cuda":
        return turn, torch.cuda.max_memory_allocated() / 1e9
    return turn, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def take_turn(work: Callable[[str, Args], Turn], side: str, args: Args) -> tuple[Turn, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(in_its_process, work, side, args).result()


def race(work: Callable[[str, Args], Turn], sides: list[str], repeats: int, args: Args) -> dict[str, Record]:
    turns: dict[str, list[tuple[Turn, float]]] = {side: [] for side in sides}
    for _, side in itertools.product(range(repeats), sides):
        turns[side].append(take_turn(work, side, args))
        notice(f"{side}: {turns[side][-1][0].seconds:.1f} s")
    ours = turns[sides[0]][0][0].outputs
    measured = {}
    for side, taken in turns.items():
        rates = [round(turn.amount / turn.seconds, 3) for turn, _ in taken]
        rate = sum(turn.amount for turn, _ in taken) / sum(turn.seconds for turn, _ in taken)
        measured[side] = {"rate": round(rate, 3), "turns": rates, "peak_gb": round(max(gb for _, gb in taken), 2)}
        if ours:
            same = sum(a == b for a, b in zip(taken[0][0].outputs, ours, strict=True))
            measured[side]["same_outputs"] = f"{same}/{len(ours)}"
    return measured


def at_best_batch(peer: str, args: Args) -> str:
    """Try ever larger batches, until one is clearly slower than the best."""
    rates: dict[str, float] = {}
    for side in (f"{peer} batch {size}" for size in sorted(args.batch_sizes)):
        rates[side] = race(decode_turn, [side], 1, args)[side]["rate"] if len(args.batch_sizes) > 1 else 1
        if rates[side] < max(rates.values()) / 1.1:
            break
    return max(rates, key=rates.__getitem__)


def measure(work: str, args: Args) -> dict[str, Record]:
    def wanted(*peers: str) -> list[str]:
        return [peer for peer in peers if not set(peer.split()) & set(args.without)]

    if work == "train":
        peers = wanted("transformers padded", "transformers length-sorted")
        return race(train_turn, ["ours", "ours trimmed", *peers], args.repeats, args)
    if work == "bert":
        return race(bert_turn, ["ours", "transformers"], args.repeats, args)
    if "loops" in args.without:
        turn, _ = take_turn(decode_turn, "ours", args)
        args = replace(args, looping=[place for place, output in enumerate(turn.outputs) if output[-1] != EOS])
        if len(args.looping) == len(turn.outputs):
            raise UserError(f"--without loops leaves no row: {args.run} never ends an output")
    with tempfile.TemporaryDirectory() as scratch:
        peers = wanted("transformers generate")
        if importlib.util.find_spec("ctranslate2"):
            from ctranslate2.converters import TransformersConverter

            args = replace(args, converted=TransformersConverter(str(args.run)).convert(scratch, force=True))
            peers += ["CTranslate2 float32", "CTranslate2 int8"]
        sides = ["ours", "ours without guesses", *(at_best_batch(peer, args) for peer in peers)]
        return race(decode_turn, sides, args.repeats, args)


@command
def main(argv: Argv = None) -> None:
    units = {"train": "examples/s", "bert": "steps/s", "decode": "tokens/s"}
    flags = Flags(__doc__)
    add = flags.add_argument
    add("work", nargs="*", help="train, bert or decode (the first two, and with --run the third)")
    add("--run", type=Path, metavar="DIR", help="for decode")
    add("--data", metavar="NAME_OR_DIR", help="the data set (recogs_v1; for bert, cogs)")
    add("--repeats", type=number(int, 1, 50), help="turns for each side (3)")
    add("--steps", type=number(int, 1), help="timed in a turn of train, and a quarter of bert's (3)")
    add("--limit", type=number(int, 1), help="for decode: rows of each category of gen (5)")
    add("--batch-sizes", type=number(int, 1), nargs="+", help="for decode's peers")
    add("--without", choices=("padded", "generate", "loops"), nargs="+", help="slow peers, or rows that never end")
    add("--device", choices=("cpu", "cuda"), help="(cpu)")
    add("--precision", choices=PRECISIONS, help="for all sides (bf16 if it can be had)")
    add("--record", type=Path, metavar="FILE", help="also write the figures to this new JSON file")
    args = pick(Args, flags.given(argv))
    works = args.work or ["train", "bert", *(["decode"] if args.run else [])]
    if unknown := set(works) - units.keys():
        raise UserError(f"there is no benchmark {unknown.pop()!r} (see --help)")
    if "decode" in works and not (args.run and runs.read(args.run, "parser")["flags"]["target"] == "verbatim"):
        raise UserError("decode needs --run, with a T5 run of the verbatim target")
    if "decode" in works and args.run and not (args.run / t5_load.WEIGHTS).exists():
        raise UserError(f"{args.run} has no {t5_load.WEIGHTS}, which the peers read: let its training finish")
    if args.record and args.record.exists():
        raise UserError(f"{args.record} exists: choose another --record")
    device = devices.choose(args.device)
    args = replace(args, precision=devices.choose_precision(device, args.precision))

    record: Record = {"format": FORMAT, "kind": "benchmark", **devices.Machine(device, args.precision).describe()}
    unrecorded = "run", "record", "converted", "looping"
    record["flags"] = {name: value for name, value in vars(args).items() if name not in unrecorded}
    record["versions"] = {name: version(name) for name in ("torch", "transformers")}
    for work in works:
        sides = record[work] = measure(work, args)
        rows = []
        for side, found in sides.items():
            rates = f"{found['rate']:.2f}", f"{min(found['turns']):.2f} - {max(found['turns']):.2f}"
            speed_up = f"{sides['ours']['rate'] / found['rate']:.2f}x"
            rows.append([side, *rates, speed_up, f"{found['peak_gb']:.1f}", found.get("same_outputs", "")])
        header = ["", units[work], "range", "our speed-up", "peak GB", "same outputs" if work == "decode" else ""]
        print(Table(work, header, rows, f"In {args.precision}, on {record['hardware']}.").text(), flush=True)
    if args.record:
        write_json(args.record, record)


if __name__ == "__main__":
    main()
