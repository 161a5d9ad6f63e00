"""Our speed beside that of `transformers` and CTranslate2, on the same work, and our peak memory.

    python benchmark.py train bert          needs requirements-dev.txt
    python benchmark.py decode --run DIR    a verbatim run
    python benchmark.py sentences unalike   DistilGPT-2's surprisal, on sentences that open alike and that do not
    python benchmark.py memory scale grammar long
    python benchmark.py assumptions --limit 100

Each side has a process of its own, so its peak memory is its own. The sides take turns.
"""

import argparse
import importlib.util
import itertools
import multiprocessing
import os
import random
import resource
import tempfile
import time
from bisect import bisect
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

import data
import devices
import run_folder
import systems
import t5_load
from cli import Argv, Flags, UserError, command, notice, number, settings
from codec import Codec
from costs import RSS_GB, Setup, assumptions, cost, grammar_costs, long_texts, whole_commands  # noqa: F401 (cost was released here)
from decode import greedy
from fast import linear
from model import EOS, T5
from sentences import CHUNK, LeftToRight
from surprisal import open_model
from systems import t5_text
from systems.trimming import Trimmed
from tables import Table
from train_mlm import build_model, masker
from training import IGNORE, Example, Learner, Recipe, count_labels, pad
from training_run import PRECISIONS

Args = argparse.Namespace  # as released, one may stand for a Setup
DISTILGPT2 = "distilbert/distilgpt2"


class Done(NamedTuple):
    amount: float  # of examples, tokens or steps
    flops: float = 0  # in the matrix products of weights with real tokens: padding and attention do not count
    outputs: Sequence[list[int]] = ()


Turn = Callable[[int], Done]  # does the n-th turn's work; turn -1 warms up
_turn: list[Turn] = []  # in a side's process


def precision(args: Setup) -> str:
    """The same for every side."""
    return devices.choose_precision(torch.device(args.device), settings(Setup, args).precision or "auto", {})


def t5_flops(model: T5, examples: Sequence[Example]) -> float:
    """Of a forward pass. A backward pass takes twice as many."""
    matrices = {name: p.numel() for name, p in model.named_parameters() if "blocks" in name and p.dim() == 2}
    source = sum(n for name, n in matrices.items() if "encoder" in name or "cross.k" in name or "cross.v" in name)
    target = sum(matrices.values()) - source + model.embedding.weight.numel()
    return 2 * sum(source * len(e.source) + target * len(e.target) for e in examples)


def peer_update(model: Any, args: Setup) -> Callable[[list[Example]], None]:
    """A step as the Trainer of `transformers` takes it: one padded batch, clipping, fused AdamW."""
    optimizer = torch.optim.AdamW(model.to(args.device).train().parameters(), 3e-4, weight_decay=0.0, fused=True)

    def update(batch: list[Example]) -> None:
        source, labels = pad([e.source for e in batch]), pad([e.target for e in batch], IGNORE)
        passes = 1 + labels.numel() // 8192 * (args.device == "cpu")  # a long batch in one pass outgrows the memory
        for ids, targets in zip(
            source.to(args.device).chunk(passes), labels.to(args.device).chunk(passes), strict=True
        ):
            with devices.autocast(ids.device, precision(args)):
                loss = model(input_ids=ids, attention_mask=ids != 0, labels=targets).loss
            (loss * (targets != IGNORE).sum() / count_labels(batch)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return update


def train_side(side: str, args: Setup) -> Turn:
    """Length-sorted batches are cut from 50 random ones, and spread evenly over their tokens."""
    name = t5_load.T5_NAMES["small"]
    codec, rows = Codec(t5_load.load_tokenizer(name)), data.find(args.data, "recogs_v1").rows("train")
    pool = [Example(codec.source(r.sentence), codec.encode(r.lf.split())) for r in rows]
    model = t5_load.load_t5(name).to(devices.start(args.device)) if "ours" in side else None
    if model and "trim" in side:
        Trimmed(model, [pool], True)
    pool = random.Random(0).choices(pool, k=50 * 64)
    if "sorted" in side:
        pool.sort(key=lambda example: example.length)
    batches = [pool[i : i + 64] for i in range(0, len(pool), 64)]
    ends = list(itertools.accumulate(map(count_labels, batches)))
    if "sorted" in side:
        batches = [batches[bisect(ends, (n + 0.5) / args.repeats * ends[-1])] for n in range(args.repeats)]
    if model:
        learner = Learner(model, precision=precision(args))
    else:
        from transformers import T5ForConditionalGeneration

        update = peer_update(T5ForConditionalGeneration.from_pretrained(name), args)

    def turn(n: int) -> Done:
        batch = batches[n][: 16 if n < 0 else None]
        learner.update(batch, 3e-4) if model else update(batch)
        average_examples = count_labels(batch) * len(pool) / ends[-1]
        return Done(average_examples, 3 * t5_flops(model, batch) if isinstance(model, T5) else 0)

    return turn


def bert_side(side: str, args: Setup) -> Turn:
    tokenizer, rng = t5_load.load_tokenizer(t5_load.BERT_TINY), random.Random(0)
    corrupt = masker(tokenizer.get_vocab()["[MASK]"], tokenizer.get_vocab_size())
    rows = rng.choices(data.find(args.data, "cogs").rows("train"), k=1280)
    examples = [corrupt(Example(tokenizer.encode(row.sentence).ids, ()), rng) for row in rows]
    flops = 0
    if side == "ours":
        model = build_model("paper", Recipe(1, 5e-5, 128), t5_load.BERT_TINY).to(devices.start(args.device))
        learner, body = Learner(model, precision=precision(args)), sum(p.numel() for p in model.blocks.parameters())
        flops = 6 * (body * sum(e.length for e in examples) + model.embedding.weight.numel() * count_labels(examples))
    else:
        from transformers import BertConfig, BertForMaskedLM

        update = peer_update(BertForMaskedLM(BertConfig.from_pretrained(t5_load.BERT_TINY)), args)

    def turn(n: int) -> Done:
        for i in range(0, 256 if n < 0 else len(examples), 128):
            learner.update(examples[i : i + 128], 5e-5) if side == "ours" else update(examples[i : i + 128])
        return Done(len(examples) / 128, flops)

    return turn


def decode_side(side: str, args: Setup) -> Turn:
    """Every side gets the same length limits, and its sentences sorted by length."""
    parser: Any = systems.open_parser(args.run, device=args.device, precision=precision(args))
    parser.tune_process()
    rows = data.sample(data.find(args.data, "recogs_v1").rows("gen"), args.limit)
    sentences = sorted((row.sentence for row in rows), key=lambda s: len(parser.codec.source(s)), reverse=True)
    model, tokenizer = parser.model, parser.codec.tokenizer
    assert isinstance(model, T5)
    if "ours" in side:
        batches = list(parser.batches(sentences))
    else:
        size = int(side.split()[-1])
        batches = [sentences[i : i + size] for i in range(0, len(sentences), size)]
        del parser.model, model
    if "generate" in side:
        from transformers import T5ForConditionalGeneration

        peer = T5ForConditionalGeneration.from_pretrained(args.run).to(args.device)
    elif "CTranslate2" in side:
        from ctranslate2 import Translator

        peer = Translator(args.converted, args.device, compute_type=side.split()[1], intra_threads=os.cpu_count())

    def write(sources: list[Sequence[int]], limits: list[int]) -> list[list[int]]:
        if "ours" in side:
            return greedy(model, sources, limits, guess=side == "ours")
        if "generate" in side:
            source = pad(sources).to(args.device)
            outputs = peer.generate(source, attention_mask=source != 0, max_new_tokens=max(limits))[:, 1:].tolist()
        else:
            tokens = [list(map(tokenizer.id_to_token, source)) for source in sources]
            found = peer.translate_batch(tokens, beam_size=1, max_decoding_length=max(limits), return_end_token=True)
            outputs = [list(map(tokenizer.token_to_id, result.hypotheses[0])) for result in found]
        return [row[: min(n, row.index(EOS) + 1 if EOS in row else n)] for row, n in zip(outputs, limits, strict=True)]

    def turn(n: int) -> Done:
        examples: list[Example] = []
        for batch in [sentences[-2:]] if n < 0 else batches:
            sources = [parser.codec.source(sentence) for sentence in batch]
            with devices.autocast(parser.device, parser.precision):
                examples += map(Example, sources, write(sources, list(map(parser.limit, sources))))
        flops = t5_flops(model, examples) if "ours" in side else 0
        return Done(count_labels(examples), flops, [list(example.target) for example in examples])

    return turn


def _surprisal_side(texts: list[str], side: str, args: Setup) -> Turn:
    """Each word's surprisal; for the peer only each token's, in length-sorted batches. All are in fp32."""
    device = devices.start(args.device)
    if side == "ours":
        scorer = open_model(DISTILGPT2, device)
    else:
        from systems import pretrained

        adapter, tokenizer, _ = pretrained.load(DISTILGPT2)
        scorer = LeftToRight(adapter.to(device), tokenizer)

    def ours(texts: list[str]) -> None:
        for i in range(0, len(texts), CHUNK):
            scorer.words(texts[i : i + CHUNK])

    @torch.inference_mode()
    def peer(texts: list[str]) -> None:
        rows = sorted(([scorer.start, *tokenizer.encode(text).ids] for text in texts), key=len)
        for i in range(0, len(rows), 64):
            ids = pad(rows[i : i + 64]).to(device)
            adapter.model(ids[:, :-1]).logits.log_softmax(-1).gather(2, ids[:, 1:, None]).tolist()

    def turn(n: int) -> Done:
        score = ours if "ours" in side else peer
        warming_up = n < 0
        score(texts[:64] if warming_up else texts)
        return Done(len(texts))

    return turn


def sentences_side(side: str, args: Setup) -> Turn:
    rows = data.find(args.data, "cogs").rows("train", bare=True)[: 2000 * args.limit]
    return _surprisal_side([row.sentence for row in rows], side, args)


def _unalike_side(side: str, args: Setup) -> Turn:
    """Each sentence starts with its own number, so none can share the work of another."""
    rows = data.find(args.data, "cogs").rows("train", bare=True)[: 100 * args.limit]
    return _surprisal_side([f"{i} {row.sentence}" for i, row in enumerate(rows)], side, args)


def set_up(make: Callable[[str, Setup], Turn], side: str, args: Setup) -> None:
    if args.device == "cuda":
        devices.start(args.device)  # the peers gain as much as we do from its choice of attention kernel
    _turn.append(make(side, args))
    _turn[0](-1)


def take_turn(n: int) -> tuple[Done, float, float]:
    """What was done, the seconds, and the peak GB of the device's memory."""
    started = time.perf_counter()
    done = _turn[0](n)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        return done, time.perf_counter() - started, torch.cuda.max_memory_allocated() / 1e9
    return done, time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_GB


def matmul_rate(device: str, precision: str | None = None) -> float:
    """The best of ten large products, in FLOP/s."""
    size, times = 2048 if device == "cpu" else 16384, []
    a = torch.randn(size, size, device=device)
    for _ in range(10):
        started = time.perf_counter()
        with devices.autocast(a.device, precision):
            linear(a, a)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


def race(make: Callable[[str, Setup], Turn], sides: list[str], repeats: int, args: Setup) -> dict[str, list[Any]]:
    turns: dict[str, list[Any]] = {side: [] for side in sides}
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {side: stack.enter_context(ProcessPoolExecutor(1, spawn)) for side in sides}
        for side in sides:
            workers[side].submit(set_up, make, side, args).result()
        for n, side in itertools.product(range(repeats), sides):
            turns[side].append(workers[side].submit(take_turn, n).result())
            notice(f"{side}: {turns[side][-1][1]:.1f} s")
    return turns


def compare(title: str, unit: str, turns: dict[str, list[Any]], args: Setup) -> Table:
    peak, rows = matmul_rate(args.device, precision(args)), []
    rates = {side: sum(t[0].amount for t in ts) / sum(t[1] for t in ts) for side, ts in turns.items()}
    ours = [side for side in turns if "ours" in side]
    for side, taken in turns.items():
        each, flops = [t[0].amount / t[1] for t in taken], sum(t[0].flops for t in taken) / sum(t[1] for t in taken)
        rows.append([side, f"{rates[side]:.2f}", f"{min(each):.2f} - {max(each):.2f}"])
        rows[-1] += [f"{rates[name] / rates[side]:.2f}x" for name in ours]
        rows[-1] += [f"{taken[-1][2]:.1f}", f"{flops / peak:.0%}" if flops else ""]
        if outputs := taken[0][0].outputs:
            same = sum(a == b for a, b in zip(outputs, turns["ours"][0][0].outputs, strict=True))
            rows[-1].append(f"{same}/{len(outputs)}")
    header = ["", unit, "range", *(f"speed-up of {name}" for name in ours), "peak GB", "of matmul rate", "same outputs"]
    hardware = torch.cuda.get_device_name() if args.device == "cuda" else run_folder.hardware()
    note = f"{args.repeats} turns each, in {precision(args)}. {hardware}: {peak / 1e9:,.0f} GFLOP/s in matmul."
    return Table(title, header[: len(rows[0])], rows, note)


def at_best_batch(peer: str, args: Setup) -> str:
    """Try ever larger batches, until one is clearly slower than the best."""
    seconds: dict[str, float] = {}
    for side in (f"{peer} batch {size}" for size in sorted(args.batch_sizes)):
        seconds[side] = race(decode_side, [side], 1, args)[side][0][1]
        if seconds[side] > 1.1 * min(seconds.values()):
            break
    return min(seconds, key=seconds.__getitem__)


def wanted(peers: list[str], args: Setup) -> list[str]:
    return [peer for peer in peers if not set(peer.split()) & set(settings(Setup, args).without)]


def race_decoders(args: Setup) -> Table:
    sides, peers = ["ours", "ours without guesses"], ["transformers generate"]
    with tempfile.TemporaryDirectory() as scratch:
        if importlib.util.find_spec("ctranslate2"):
            from ctranslate2.converters import TransformersConverter

            args.converted = TransformersConverter(str(args.run)).convert(scratch, force=True)
            peers += ["CTranslate2 float32", "CTranslate2 int8"]
        else:
            notice("ctranslate2 is not installed, so it is left out")
        sides += [at_best_batch(peer, args) for peer in wanted(peers, args)]
        turns = race(decode_side, sides, args.repeats, args)
    return compare(f"Greedy decoding, {args.limit} rows of each gen category", "tokens/s", turns, args)


def race_training(args: Setup) -> Table:
    sides = ["ours", "ours trimmed", *wanted(["transformers padded", "transformers length-sorted"], args)]
    return compare("Training T5-small, batch 64", "examples/s", race(train_side, sides, args.repeats, args), args)


def race_bert(args: Setup) -> Table:
    turns = race(bert_side, ["ours", "transformers"], args.repeats, args)
    return compare("Training BERT-tiny, batch 128", "steps/s", turns, args)


def race_sentences(args: Setup, make: Callable[[str, Setup], Turn] = sentences_side) -> Table:
    args = replace(settings(Setup, args), precision="fp32")
    turns = race(make, ["ours", "ours through the adapter", "transformers"], args.repeats, args)
    return compare(f"DistilGPT-2 on {turns['ours'][0][0].amount:,} sentences", "sentences/s", turns, args)


WORKS: dict[str, Callable[[Setup], Table]] = {
    "train": race_training,
    "bert": race_bert,
    "decode": race_decoders,
    "sentences": race_sentences,
    "unalike": partial(race_sentences, make=_unalike_side),
    "long": partial(long_texts, DISTILGPT2),
    "memory": partial(whole_commands, "memory"),
    "scale": partial(whole_commands, "scale"),
    "grammar": grammar_costs,
    "assumptions": assumptions,
}


@command
def main(argv: Argv = None) -> None:
    flags = Flags(__doc__)
    add = flags.add_argument
    add("work", nargs="*", help=f"{', '.join(WORKS)} (train, bert, and with --run, decode)")
    add("--run", type=Path, metavar="DIR", help="a verbatim T5 run, for decode; all sides use the full vocabulary")
    add("--data", metavar="NAME_OR_DIR", help="the data set (recogs_v1; for bert and sentences, cogs)")
    add("--repeats", type=number(int, 1, 50), default=3, help="turns for each side (3)")
    add("--limit", type=number(int, 1), default=5, help="rows a category; x2,000 for sentences, x100 for unalike (5)")
    add("--batch-sizes", type=number(int, 1), nargs="+", default=[4, 8, 16, 32, 64, 128], help="for the peers")
    add("--without", choices=("padded", "generate"), nargs="+", default=[], help="leave out these slow peers")
    add("--sizes", choices=t5_load.T5_NAMES, nargs="+", default=list(t5_load.T5_NAMES), help="for memory")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="(cpu)")
    add("--precision", choices=PRECISIONS, default="auto", help="for all sides; auto takes bf16 if the hardware has it")
    args = flags.parse_args(argv)
    works = args.work or ["train", "bert", *["decode"] * bool(args.run)]
    if unknown := set(works) - WORKS.keys():
        raise UserError(f"there is no benchmark {unknown.pop()!r} (see --help)")
    if "decode" in works and not (args.run and systems.parser_class(args.run) is t5_text.Parser):
        raise UserError("decode needs --run, with a T5 run of the verbatim target")
    best = devices.best_precision(devices.start(args.device))
    args.precision = best if args.precision == "auto" else args.precision
    for work in works:
        print(WORKS[work](settings(Setup, args)).text(), flush=True)


if __name__ == "__main__":
    main()
