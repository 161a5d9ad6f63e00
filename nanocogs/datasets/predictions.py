"""Read anyone's file of predictions, join it to gold and judge it. None is repaired, though one may be extracted."""

import argparse
import re

import data
import evaluate
from nanocogs.cli import UserError, counted
from nanocogs.datasets import joining
from nanocogs.files import Format, Record
from nanocogs.results import Verdict


def score(args: argparse.Namespace) -> tuple[list[Verdict], Record]:
    """Given the flags of evaluate.py: the verdict on each gold row, and what the result says of that gold."""
    given = Format.of(vars(args))
    gold, source, answers, repeated, unknown = joining.join(args.predictions, given, args.gold, args.data, args.split)
    about: Record = source.record() | {"repeated": repeated, "unknown": unknown}
    if repeated or unknown:
        about["caveat"] += f" Rows of the file that are not scored: {repeated:,} repeated, {unknown:,} unknown."
    if args.extract:
        answers = {i: _extract(reply) for i, reply in answers.items()}
        about["caveat"] += " Each answer was taken out of its reply by --extract."
    about["metric"] = evaluate.choose_metric(gold, args.metric)
    selected = {id(row) for row in evaluate.select(gold, args)}  # by identity, as two rows may be equal
    wanted = [i for i, row in enumerate(gold) if id(row) in selected]
    if lacking := sum(i not in answers for i in wanted):
        lack = f"no prediction for {lacking:,} of the {counted(len(wanted), 'row')} of {about['gold']}"
        if not args.missing or (args.missing == "skip" and lacking == len(wanted)):
            advice = "--missing wrong counts them as misses, and --missing skip scores any others"
            raise UserError(f"{args.predictions} has {lack}; {advice}")
        fate = "count as misses" if args.missing == "wrong" else "are left out"
        about["caveat"] += f" The file has {lack}: they {fate} (--missing {args.missing})."

    verdicts = []
    for i in wanted:
        if i in answers:
            verdicts.append(evaluate.judge(gold[i], answers[i], about["metric"], args.ignore_case))
        elif args.missing == "wrong":
            verdicts.append(Verdict(gold[i], "", 0.0, "missing"))
    if not args.columns and all(verdict.cause for verdict in verdicts):
        joining.refuse_wrong_columns(args.predictions, gold, answers)
    if not args.extract and 10 * (replies := sum(map(_is_chat_reply, verdicts))) >= len(verdicts):
        about["caveat"] += f" {replies:,} of the predictions look like chat replies: try --extract."
    left_out = len(wanted) - len(verdicts)
    about |= {"gold_rows": len(wanted), "missing": left_out, "unanswered": lacking - left_out}
    return verdicts, about | {"extract": args.extract}


# ---------------------------------------------------------------- chat replies

_CODE_BLOCK = re.compile(r"```+(?:[\w+-]*[ \t]*\n(?!```))?(.*?)(?:```+|\Z)", re.DOTALL)  # it may have been cut off
_INLINE_CODE = re.compile(r"`([^`\n]+)`")
_LABEL = re.compile(r"^[#*_ ]{0,9}[^\W\d_]+([ '’][^\W\d_]+){0,9}(\*\*)?:(\s|\*\*)|(?i:^(answer|output):)")
_BOLD = re.compile(r"^\*\*((?:(?!\*\*).)+)\*\*$")


def _extract(reply: str) -> str:
    """The answer in a chat reply: the last code block, else the last inline code, else the last line; less a label."""
    for pattern in _CODE_BLOCK, _INLINE_CODE:
        if code := [found.strip() for found in pattern.findall(reply) if found.strip()]:
            return _LABEL.sub("", code[-1]).strip()
    last_line = _BOLD.sub(r"\1", reply.strip().rpartition("\n")[2].strip())
    return _BOLD.sub(r"\1", _LABEL.sub("", last_line).strip())


def _is_chat_reply(verdict: Verdict) -> bool:
    """Whether a miss has a chat reply's wrapping, and its gold has none."""
    gold, text = verdict.row.lf, verdict.prediction
    return bool(verdict.cause) and not data.well_formed(text) and _extract(text) != text and _extract(gold) == gold
