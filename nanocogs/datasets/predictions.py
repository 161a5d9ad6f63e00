"""Read anyone's file of predictions, join it to gold and judge it. None is repaired, though one may be extracted."""

import re
from dataclasses import replace

import data
import evaluate
from nanocogs import plugins
from nanocogs.cli import UserError, counted
from nanocogs.datasets import joining
from nanocogs.gold import choose_metric, select
from nanocogs.prompting.file import Answered, is_ours
from nanocogs.scores import Gold, Score, Verdict
from nanocogs.settings import Options


def score(options: Options) -> Score:
    path = options.predictions
    assert path
    prompts = Answered.read(path) if is_ours(path) else None  # a file of `nanocogs prompt` says what it is of
    if prompts:
        options = replace(options, selection=prompts.selection(options.selection))
        rows, source = prompts.gold(options)
        answers, repeated, unknown = prompts.join(rows, options.selection)
    else:
        rows, source, answers, repeated, unknown = joining.join(
            path, options.format, options.gold, options.data, options.split
        )
    cut_off = prompts.cut_off() if prompts else set()
    if repeated or unknown:
        source = source.but(f"Rows of the file that are not scored: {repeated:,} repeated, {unknown:,} unknown.")
    if options.extract:
        answers = {i: _extract(reply) for i, reply in answers.items()}
        source = source.but("Each answer was taken out of its reply by --extract.")
    metric = choose_metric(rows, options.metric)
    selected = {id(row) for row in select(rows, options.selection)}  # by identity, as two rows may be equal
    wanted = [i for i, row in enumerate(rows) if id(row) in selected]
    if lacking := sum(i not in answers for i in wanted):
        lack = f"no prediction for {lacking:,} of the {counted(len(wanted), 'row')} of {source.name}"
        if not options.missing or (options.missing == "skip" and lacking == len(wanted)):
            advice = "--missing wrong counts them as misses, and --missing skip scores any others"
            raise UserError(f"{path} has {lack}; {advice}")
        fate = "count as misses" if options.missing == "wrong" else "are left out"
        source = source.but(f"The file has {lack}: they {fate} (--missing {options.missing}).")

    verdicts = []
    for i in wanted:
        if i in answers:
            verdicts.append(evaluate.judge(rows[i], answers[i], metric, rows[i].sentence in cut_off))
        elif options.missing == "wrong":
            verdicts.append(Verdict(rows[i], "", 0.0, "missing"))
    if not prompts and not options.format.roles and all(verdict.cause for verdict in verdicts):
        joining.refuse_wrong_columns(path, rows, answers)
    gold = Gold(source, metric, [verdict.row for verdict in verdicts], options.selection)
    result = evaluate.summarize(gold, verdicts)
    if prompts:
        result = prompts.sign(result)
    replies = sum(map(_is_chat_reply, verdicts))
    if not options.extract and 10 * replies >= len(verdicts):
        result = result.noting(f"{replies:,} of the predictions look like chat replies: try --extract in evaluate.py.")
    left_out = len(wanted) - len(verdicts)
    result = result.noting(gold_rows=len(wanted), missing=left_out, unanswered=lacking - left_out)
    return plugins.with_extras(result.noting(repeated=repeated, unknown=unknown, extract=options.extract), options)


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
