"""From a trained run to its outputs, batch by batch. A parser sees sentences, and gold only once they are judged."""

import argparse
import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tqdm import tqdm

import data
from nanocogs import runs
from nanocogs.cli import RANK, WORLD, UserError, broadcast, gather, notice
from nanocogs.files import Record, write_text


class Decoding(NamedTuple):
    """How outputs are written."""

    rule: str = "greedy"  # one of results.RULES
    max_length: int | None = None
    constrain: bool = True  # for frames
    beams: int = 1
    top_p: float = 1.0  # of sampling
    seed: int = 0  # likewise


class Output(NamedTuple):
    lf: str
    hit_limit: bool = False  # whether it was cut off before its end


def open_parser(run: runs.Run, device: str | None = None, precision: str = "auto", command: bool = False) -> Any:
    """Any kind has the methods of network.Parser. A `command` may tune the whole process, which a library may not."""
    flags = run.record["flags"]
    if flags["arch"] == "grammar":  # it needs no torch
        from nanocogs.grammar.parser import Parser as GrammarParser

        return GrammarParser(run)
    from nanocogs import devices, network

    chosen = devices.start(device) if command else devices.choose(device)
    if flags["target"] == "frames":
        from nanocogs.parsers import frames

        return frames.Parser(run, chosen, precision)
    return network.Parser(run, chosen, precision)


def rules_of(record: Record) -> list[str]:
    """Greedy decoding, and where training numbers its variables at random, also fresh variables."""
    return ["greedy", "fresh"] if record["random_variables"] else ["greedy"]


def decodings(record: Record, args: argparse.Namespace) -> list[Decoding]:
    """The one that evaluate.py's flags ask for, or else the run's usual ones."""
    given = {"greedy": args.greedy or args.beams == 1, "fresh": args.fresh_variables, "unshared": args.no_shared_piece}
    given |= {"sample": args.sample, "beams": (args.beams or 1) > 1}
    rules = [rule for rule in given if given[rule]] or rules_of(record)
    settings = args.max_length, not args.unconstrained, args.beams or 1, args.top_p or 1.0, args.seed or 0
    return [Decoding(rule, *settings) for rule in rules]


def typed(text: str, record: Record) -> str:
    """A sentence as training had them. If its punctuation stood apart, as COGS's does, so it will here."""
    parts = data.SPLITTERS[record["inputs"]](text)
    if record["punctuated"] and record["inputs"] != "as written" and len(parts) > 1:
        parts[0] = parts[0][0].upper() + parts[0][1:]
        if parts[-1] == "!":
            parts.pop()
        if parts[-1] not in (".", "?"):
            parts.append(".")
    return " ".join(parts)


def decode_once(parser: Any, sentences: Sequence[str], decoding: Decoding) -> tuple[list[Output], Record]:
    """The outputs, and what to record of their making. They are stored as they come, so a stop loses little."""
    started = time.monotonic()
    path = parser.run.folder / f"decoded-{_fingerprint(parser, decoding)}.jsonl"
    done = broadcast(_read_stored(path) if RANK == 0 else {})
    to_do = [sentence for sentence in dict.fromkeys(sentences) if sentence not in done]
    if reused := len(set(sentences)) - len(to_do):
        notice(f"{reused:,} of the sentences were already decoded, with these weights and this code")
    if len(to_do) > 2000 and parser.is_slow:
        notice(f"decoding {len(to_do):,} sentences can take hours on a CPU; --limit 50 scores a sample", once=True)
    batches = broadcast(list(parser.batches(to_do, decoding)))
    with tqdm(total=len(to_do), unit=" sentences", disable=True if RANK else None, leave=False) as bar:
        for first in range(0, len(batches), WORLD):
            mine = batches[first + RANK] if first + RANK < len(batches) else []
            for new in gather(dict(zip(mine, parser.parse(mine, decoding) if mine else [], strict=True))):
                if RANK == 0:
                    with open(path, "a") as file:
                        file.writelines(_lines(new))
                done |= new
                bar.update(len(new))
    outputs = [done[sentence] for sentence in sentences]
    how = {"variables": decoding.rule, "max_length": decoding.max_length, "constrained": False, **parser.machine}
    how |= {"decoded": len(to_do), "seconds": round(time.monotonic() - started, 1)}
    how |= {"hit_limit": sum(output.hit_limit for output in outputs)}
    settings = {"sample": ["top_p", "seed"], "beams": ["beams"]}.get(decoding.rule, [])
    return outputs, how | {name: getattr(decoding, name) for name in settings}


def _fingerprint(parser: Any, decoding: Decoding) -> str:
    """Of all that can change an output: the settings, the run's files, and our own code."""
    settings = decoding, parser.machine["device"], parser.machine["precision"], runs.source_hash()
    record = parser.run.record
    changing = "steps", "examples_seen", "seconds", "dev_loss", "best_step", "started"  # while the run goes on
    digest = hashlib.sha256(repr((settings, [record[key] for key in record if key not in changing])).encode())
    for name in parser.run.weights, "config.json", "tokenizer.json", "frames.json", "grammar.json":
        with suppress(FileNotFoundError), open(parser.run.folder / name, "rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:16]


def _lines(outputs: dict[str, Output]) -> Iterator[str]:
    return (json.dumps([sentence, *output]) + "\n" for sentence, output in outputs.items())


def _read_stored(path: Any) -> dict[str, Output]:
    """A line that a kill has torn is dropped, from the file too."""
    done = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError, TypeError):
            sentence, lf, hit_limit = json.loads(line)
            done[sentence] = Output(lf, hit_limit)
    write_text(path, "".join(_lines(done)))
    return done


def refuse_other_rules(decoding: Decoding, kind: str) -> None:
    if decoding.rule != "greedy":
        raise UserError(f"{kind} has one way of decoding: it neither chooses variables, nor samples, nor has beams")
