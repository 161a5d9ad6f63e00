"""Write few-shot prompts for the rows that evaluate.py would take, and let a model answer them.

python -m nanocogs prompt --limit 20 --out FILE                for a model or service of yours
python -m nanocogs prompt --limit 20 --out FILE --model NAME   answered here, and resumed
python evaluate.py --predictions FILE                          once each line has a `prediction`
"""

import importlib.util
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from tqdm import tqdm

import data
from data import Row
from nanocogs import published
from nanocogs.cli import (
    Argv,
    Flags,
    UserError,
    again,
    command,
    counted,
    invocation,
    notice,
    number,
    pick,
    refuse,
)
from nanocogs.files import Format, Record
from nanocogs.gold import select, usual_split
from nanocogs.prompting import file, shots
from nanocogs.settings import Selection

LOCKED = "SLOG's authors lock its gen set, to keep it out of training corpora"
SAVE_EVERY = 30  # seconds


@dataclass(frozen=True)
class Request:
    """What the flags say. --help explains them."""

    out: Path
    data: str = "recogs_v1"
    split: str | None = None
    format: Format = Format()
    selection: Selection = Selection()
    shots: int = 16
    examples: str = "random"
    seed: int = 0
    model: str | None = None
    max_length: int | None = None
    device: str | None = None
    precision: str = "auto"


@command
def main(argv: Argv = None) -> None:
    request = parse_flags(argv)
    dataset = data.find(request.data, given=request.format)
    split = request.split or usual_split(dataset)
    rows = select(dataset.rows(split), request.selection)
    if any(row.kind in published.LOCKED for row in rows):
        if not request.split:
            raise UserError(f"{LOCKED}. To write it out as prompts all the same: {again('--split', split)}")
        notice(f"{LOCKED}.")
        notice("These prompts hold it: do not publish them, or send them to a service that trains on them.")

    pool = shots.Pool(dataset.rows("train"))
    cover = request.examples == "cover"
    examples = [pool.choose(row.sentence, request.shots, cover, request.seed) for row in rows]
    made = {"data": dataset.name, "split": split, "format": asdict(request.format), **asdict(request.selection)}
    made |= {name: getattr(request, name) for name in ("shots", "examples", "seed", "model", "max_length")}
    lines = [
        {"sentence": row.sentence, "prompt": shots.prompt(row.sentence, chosen), file.FLAGS: made}
        for row, chosen in zip(rows, examples, strict=True)
    ]

    if request.out.exists():
        lines = resumed(request.out, lines)
    elif not request.model:
        file.write(request.out, lines)
    if request.model and any(line.get("prediction") is None for line in lines):
        answer(request, lines, examples)
    answered = sum(line.get("prediction") is not None for line in lines)
    notice(f"{request.out} has {counted(len(lines), 'prompt')}, and {counted(answered, 'answer')}")
    advice = "Score them" if answered == len(lines) else "Add a `prediction` to each line, and score them"
    notice(f"{advice} with:", invocation("evaluate.py", "--predictions", request.out))


def resumed(path: Path, lines: list[Record]) -> list[Record]:
    """The file's own lines, with all that was added to them, if it holds these very prompts."""
    if not file.is_ours(path):
        raise UserError(f"{path} would be replaced, and is not a file of prompts: choose another --out")
    old = file.read(path)
    was = old[0][file.FLAGS]
    now = lines[0][file.FLAGS]
    if not was.get("model") and all(line["prediction"] is None for line in old):  # any model may take them up
        was = was | {"model": now["model"], "max_length": now["max_length"]}
    if changed := [name for name in now if was.get(name) != now[name]]:
        flag = "file format" if changed[0] == "format" else "--" + changed[0].replace("_", "-")
        raise UserError(f"{path} was made with another {flag} ({was.get(changed[0])}): choose another --out")
    if [line.get("prompt") for line in old] != [line["prompt"] for line in lines]:
        raise UserError(f"{path} has other prompts, as it or the data has changed: choose another --out")
    return [line | {file.FLAGS: now} for line in old]


def answer(request: Request, lines: list[Record], examples: list[list[Row]]) -> None:
    """Give a prediction to each line that has none. The file is whole at any time, so a stop loses little."""
    if not importlib.util.find_spec("transformers"):
        raise UserError('--model needs: pip install "transformers>=5,<6"')
    from nanocogs.prompting.model import Answerer

    model = Answerer(str(request.model), request.device, request.precision)
    to_do = []
    for line, chosen in zip(lines, examples, strict=True):
        if line.get("prediction") is None:
            limit = request.max_length or model.usual_limit(line["sentence"], chosen)
            model.refuse_too_long(line["prompt"], limit)
            to_do.append((line, limit))
        elif line.get("weights") != model.weights:
            raise UserError(f"{request.out} has answers of other weights or another --precision: choose another --out")

    origin = {"weights": model.weights, **model.machine.describe()}
    file.write(request.out, lines)  # so that a bad --out is known before the work
    saved = time.monotonic()
    try:
        for line, limit in tqdm(to_do, total=len(lines), initial=len(lines) - len(to_do), unit=" prompts", ncols=80):
            output = model.answer(line["prompt"], limit)
            line.update(prediction=output.lf, hit_limit=output.hit_limit, **origin)
            if time.monotonic() - saved > SAVE_EVERY:
                file.write(request.out, lines)
                saved = time.monotonic()
    finally:
        file.write(request.out, lines)


def parse_flags(argv: Argv) -> Request:
    flags = Flags(__doc__)
    count = number(int, 1)
    add = flags.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="where to write them, as JSON lines")
    add("--data", metavar="NAME_OR_DIR", help="the data set (recogs_v1)")
    add("--split", choices=("dev", "test", "gen"), help="the rows to ask about (gen, or test if there is no gen)")
    add("--category", action="append", metavar="NAME", help="only this category; may be repeated")
    add("--limit", type=count, metavar="N", help="a fixed sample of N rows of each category")
    add("--skip", type=count, metavar="N", help="leave out the rows that --limit N takes")
    add("--shots", type=count, metavar="N", help="examples from train in each prompt (16)")
    add("--examples", choices=file.WAYS, help="cover takes examples that have the sentence's words (random)")
    add("--seed", type=number(int, 0), help="of the draw of examples (0)")
    add("--model", metavar="NAME", help="a causal model that answers here: a hub name or a folder")
    add("--max-length", type=count, metavar="N", help="tokens to write (from the sentence's length, and the examples')")
    add("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    add("--precision", choices=("auto", "fp32", "bf16"), help="auto, the default, is bf16 if the hardware has it")
    Format.add_flags(flags)
    given = flags.given(argv)
    if "model" not in given:
        refuse(given, "--max-length --device --precision", "needs --model")
    return pick(Request, given, format=Format.of(given), selection=pick(Selection, given))
