"""What scoring keeps in a run's folder: outputs as they come, then each score and its verdicts.

Each is filed under the weights that were loaded and the code that runs, so none outlives either or replaces another's.
"""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from nanocogs import files, identity, run_folder, runs
from nanocogs.cli import RANK, WORLD, UserError, again, broadcast, gather, notice
from nanocogs.parsing import AnyParser, Decoded, Output
from nanocogs.scores import ORIGIN_COLUMNS, RULES, VERDICT_COLUMNS, Score
from nanocogs.settings import Decoding, Options


def _may_write(run: runs.Run) -> bool:
    if RANK != 0:
        return False
    try:
        tempfile.TemporaryFile(dir=run.home).close()
    except OSError as error:
        notice(f"cannot write in {run.home} ({error.strerror}), so nothing is kept there", once=True)
        return False
    if not run.is_there():
        notice(f"{run.home} holds another run by now, so nothing more is kept there", once=True)
        return False
    return True


# ---------------------------------------------------------------- outputs


def decode_once(parser: AnyParser, sentences: Sequence[str], decoding: Decoding) -> Decoded:
    """By `parser.parse`, batch by batch, but for those that are stored. So a stop loses little."""
    started = time.monotonic()
    if len(set(gather(parser.weights))) > 1:
        raise UserError(f"{parser.run.home} got new weights while the processes loaded it, so score it again")
    key = identity.digest([repr((parser.fingerprint(), decoding, identity.CODE)).encode()], digits=16)
    path = parser.run.home / f"decoded-{key}.jsonl"
    done = broadcast(_read_outputs(path))
    to_do = [sentence for sentence in dict.fromkeys(sentences) if sentence not in done]
    if reused := len(set(sentences)) - len(to_do):
        notice(f"{reused:,} of the sentences were already decoded, with these weights and this code")
    batches = broadcast(list(parser.batches(to_do, decoding)))
    with _resumable(), tqdm(total=len(to_do), unit=" sentences", disable=True if RANK else None, leave=False) as bar:
        for first in range(0, len(batches), WORLD):
            mine = batches[first + RANK] if first + RANK < len(batches) else []
            for new in gather(dict(zip(mine, parser.parse(mine, decoding) if mine else [], strict=True))):
                if _may_write(parser.run):
                    with open(path, "a") as file:
                        file.writelines(_lines(new))
                done |= new
                bar.update(len(new))
    outputs = [done[sentence] for sentence in sentences]
    return Decoded(outputs, decoding, len(to_do), round(time.monotonic() - started, 1))


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        notice("the same command goes on from the outputs that are stored")
        raise


def _lines(outputs: dict[str, Output]) -> Iterator[str]:
    """Each begins with its line break, so that one that a kill has torn spoils no other."""
    return ("\n" + json.dumps([sentence, *output]) for sentence, output in outputs.items())


def _read_outputs(path: Path) -> dict[str, Output]:
    done = {}
    with suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):
                sentence, lf, hit_limit = json.loads(line)
                done[sentence] = Output(lf, hit_limit)
    return done


# ---------------------------------------------------------------- scores


def store(score: Score, run: runs.Run, options: Options) -> None:
    if not _may_write(run):
        return
    name = _free_name(run, _name(score, options), score)
    result = score.to_json()
    del result["errors"], result["run"]["folder"]  # no rows of data, and no path
    files.write_json(run.home / f"scores-{name}.json", result | {"name": name})
    _write_verdicts(run.home / f"predictions-{name}.tsv", score)
    runs.keep_edits(run.home)


def _name(score: Score, options: Options) -> str:
    """It differs for any flags that score otherwise."""
    metric = options.metric
    decoding = score.decoding
    parts = [f"file_{options.gold.name}" if options.gold else str(score.gold.source.split)]
    if options.data:
        parts.append(Path(options.data.removeprefix("standard:")).resolve().name)
    numbers = {"limit": options.selection.limit, "skip": options.selection.skip}
    numbers |= {"max_length": decoding.max_length, "step": score.step}
    parts += [f"{key}{value}" for key, value in numbers.items() if value]
    switches = {"ignore_case": metric.ignore_case, "ignore_spaces": metric.ignore_spaces}
    switches |= {"unconstrained": not decoding.constrain, "number_ratio": options.number_ratio}
    parts += [key for key, is_on in switches.items() if is_on]
    rule = f"beams{decoding.beams}" if decoding.rule == "beams" else decoding.rule
    parts += [way for way in (rule, options.precision) if way not in ("greedy", "auto")]
    if metric.name != "auto" and (metric.name != "semantic" or not score.details["lfs"]):
        parts.append(metric.name)
    if decoding.rule == "sample":
        parts.append(f"top_p{decoding.top_p:g}-seed{decoding.seed}")
    if options.selection.category:
        parts.append("only" + identity.blob_id(" ".join(sorted(options.selection.category)).encode())[:6])
    if score.planned_steps:
        parts.append("unfinished")
    if score.label:
        parts.append(score.label)
    return "-".join(parts)


def _free_name(run: runs.Run, name: str, score: Score) -> str:
    """Where the name is that of a score of other gold, code or weights, or of a user's file, it gets an ending."""
    checksum = score.gold.source.checksum or ""
    ours = run_folder.measurements(run.home, "scores")
    if name not in ours:
        is_taken = (run.home / f"scores-{name}.json").exists() or (run.home / f"predictions-{name}.tsv").exists()
        return _free_name(run, f"{name}-{checksum[:6]}", score) if is_taken else name
    old = files.read_json(ours[name])
    if not runs.is_score_of(old, run.facts.id):
        return name
    if old.get("checksum", checksum) != checksum:
        return _free_name(run, f"{name}-{checksum[:6]}", score)
    for key, value in ("code", score.code), ("weights", score.weights), ("label", score.label):
        if old.get(key) != value:
            return _free_name(run, f"{name}-{key}{value or ''}", score)
    return name


# ---------------------------------------------------------------- verdicts


def write_verdicts(path: Path, scores: Sequence[Score]) -> None:
    """For --verdicts. Of two decodings, the second has a file of its own, as in verdicts-fresh.tsv."""
    first, *others = scores
    _write_verdicts(path, first)
    for score in others:
        if files.is_stream(path):
            notice(f"{path} takes one table. For the other:", again("--fresh-variables"))
        else:
            _write_verdicts(path.with_stem(f"{path.stem}-{score.decoding.rule}"), score)


def refuse_to_replace(path: Path) -> None:
    content = path.read_bytes() if path.exists() and not files.is_stream(path) else b""
    header = content.partition(b"\n")[0].decode(errors="replace").split("\t")
    if content.strip() and tuple(header) not in (VERDICT_COLUMNS, VERDICT_COLUMNS + ORIGIN_COLUMNS):
        raise UserError(f"{path} would be replaced, and is not a file of verdicts")


def _write_verdicts(path: Path, score: Score) -> None:
    if RANK != 0:
        return
    refuse_to_replace(path)
    origin = (RULES[score.decoding.rule], score.weights, score.code) if score.run else ()
    rows: list[Sequence[object]] = [VERDICT_COLUMNS + ORIGIN_COLUMNS[: len(origin)]]
    for row, prediction, credit, cause in score.verdicts:
        rows.append((row.sentence, row.lf, prediction, row.category, f"{credit:.4g}", cause, *origin))
    files.write_text(path, files.tsv(rows, guard=True))
    notice(f"wrote {path} ({origin[0]})" if origin else f"wrote {path}")
