"""Look-alikes of researchers' files. Each is read rightly, either unaided or with a flag that its refusal prints."""

import csv
import io
import json
import random
import re
import shlex
from pathlib import Path

import pytest
from conftest import CASES, args, hub
from language_models import save_gpt2

import data
import evaluate
import train_seq2seq
from nanocogs.cli import Flags, command
from nanocogs.files import Format, tsv
from nanocogs.scores import VERDICT_COLUMNS
from nanocogs.surprisal import command as surprisal

THINGS = [(t, c) for t in "boats songs farms mills parks".split() for c in "name size age owner".split()]
S = [f"what is the {c} of the {t}" for t, c in THINGS]
G = [f"answer ( {c} ( {t} ) )" for t, c in THINGS]
SQL = [f"SELECT {c} FROM {t}" for t, c in THINGS]
ACTS = [f"I_{c.upper()} I_{t.upper()}" for t, c in THINGS]
PROSE = [f"la {c} des {t} svp" for t, c in THINGS]
DB = [f"{t}_db" for t, _ in THINGS]
SCHEMA = [f"CREATE TABLE {t} (name TEXT, size INT)" for t, _ in THINGS]
WHY = [f"It asks for one column, number {i}." for i in range(20)]
N = list(range(20))
SUMS = [str(3 * i + 5) for i in N]
YES = ["yes" if i % 4 else "no" for i in N]
ORDER = random.Random(0).sample(N, 20)
FLAGS = "columns|parallel|delimiter|quotes|good|by|order|join|split|encoding|table|target-at"
OFFER = re.compile(rf"""--(?:{FLAGS}) (?:(?:'[^']*'|"'")+|\S*[^\s;,])""")  # a flag and its value, as a message has them


def missed(gold):
    """15 of the 20 are right."""
    return [text if i % 4 else text + " x" for i, text in enumerate(gold)]


P, PSQL, PACTS = missed(G), missed(SQL), missed(ACTS)


def table(header, *columns, order=N, delimiter="\t"):
    rows = list(zip(*columns, strict=True))
    return tsv([*([header.split(",")] if header else []), *(rows[i] for i in order)], delimiter=delimiter)


def commas(*given, **more):
    return table(*given, **more, delimiter=",")


def records(order=N, **columns):
    return [{name: column[i] for name, column in columns.items()} for i in order]


def jsonl(order=N, **columns):
    return "".join(json.dumps(record) + "\n" for record in records(order, **columns))


def lines(column):
    return "".join(f"{cell}\n" for cell in column)


def tokens(column):
    return [cell.split() for cell in column]


def both(*columns):
    return [" ".join(filter(None, cells)) for cells in zip(*columns, strict=True)]


def r_table(header, *columns):
    rows = [header.split(","), *zip([str(i + 1) for i in N], *columns, strict=True)]
    return lines(" ".join(json.dumps(cell) for cell in row) for row in rows)


@pytest.fixture
def outcomes(tmp_path, monkeypatch, capsys):
    """Run a command among some files. Gives its output; or if it is refused, that under each flag on offer."""
    monkeypatch.chdir(tmp_path)

    def attempt(main, argv):
        capsys.readouterr()
        try:
            main(args(*argv))
        except SystemExit:
            return None, capsys.readouterr().err.splitlines()[-1]
        return capsys.readouterr().out, ""

    def run(main, files, argv):
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        out, error = attempt(main, argv)
        if not error:
            return False, [out]
        offers = OFFER.findall(error)
        outs = [attempt(main, [*argv, *shlex.split(offer)])[0] for offer in offers]
        assert any(outs), error
        return True, list(filter(None, outs))

    return run


# ---------------------------------------------------------------- pairs to train on


@command
def print_pairs(argv):
    flags = Flags("")
    flags.add_argument("--data")
    Format.add_flags(flags)
    given = flags.given(argv)
    print(json.dumps([row[:2] for row in data.find(given["data"], given=Format.of(given)).rows("train")]))


ASK = [f"what is the {c}" for _, c in THINGS]
SOME = [t if i % 2 else "" for i, (t, _) in enumerate(THINGS)]
SPIDER = dict(db_id=DB, query=SQL, query_toks=tokens(SQL), query_toks_no_value=tokens(map(str.lower, SQL)), question=S)
SPIDER |= dict(
    question_toks=tokens(S), sql=[{"select": [False, [[0, [0, i]]]], "from": {"units": [["t", i]]}} for i in N]
)
CHAT = [
    [dict(role="system", content="Be brief."), dict(role="user", content=s), dict(role="assistant", content=g)]
    for s, g in zip(S, G, strict=True)
]
PAIRS = {  # name: text, sentences, gold
    "cfq.jsonl": (jsonl(question=S, query=[f"SELECT ?x WHERE {{ ?x {c} {t} }}" for t, c in THINGS]), S, None),
    "cfq.txt": (lines(f"IN: {s}  OUT: {g}" for s, g in zip(S, SQL, strict=True)), S, SQL),
    "spider.json": (json.dumps(records(**SPIDER), indent=1), S, SQL),
    "spider.csv": (commas("db_id,query,question", DB, SQL, S), S, SQL),
    "scan.jsonl": (jsonl(commands=S, actions=ACTS), S, ACTS),
    "top.tsv": (table("domain,utterance,semantic_parse", DB, S, G), S, G),
    "any_names.csv": (commas("Frage,Antwort", S, PROSE), S, PROSE),
    "any_names.tsv": (table("foo,bar", S, G), S, G),
    "indexed.csv": (commas(",english,funql", N, S, G), S, G),
    "comma_at_the_end.csv": (commas(",ID,NL,MR,", N, SUMS, S, G, [""] * 20), S, G),
    "ids_first.tsv": (table("", [f"nt-{i}" for i in N], S, G), S, G),
    "labels_first.tsv": (table("", DB, S, SQL), S, SQL),
    "labels_between.tsv": (table("", S, DB, SQL), S, SQL),
    "provenance.csv": (commas("source,paraphrase,mr", ["crowd workers", "an expert"] * 10, S, G), S, G),
    "label.csv": (commas("text,label,parse", S, DB, G), S, G),
    "classes.csv": (commas("text,label", S, DB), S, DB),
    "classes.tsv": (table("", S, DB), S, DB),
    "sums.csv": (commas("question,answer", S, N), S, list(map(str, N))),
    "digits.tsv": (table("", [f"{i} 7 3" for i in N], [f"3 7 {i}" for i in N]), None, None),
    "one_instruction.json": (json.dumps(records(instruction=["Write it in SQL."] * 20, input=S, output=SQL)), S, SQL),
    "no_input.json": (json.dumps(records(instruction=S, input=[""] * 20, output=SQL)), S, SQL),
    "completions.jsonl": (jsonl(prompt=S, completion=G), S, G),
    "chat.jsonl": (jsonl(messages=CHAT), S, G),
    "by_sentence.json": (json.dumps(dict(zip(S, G, strict=True))), S, G),
    "equations.tsv": (table("", [f"is x = {i}" for i in N], YES), [f"is x = {i}" for i in N], YES),
    "remarks.tsv": (table("input,output,comment", S, G, WHY), S, G),
    "sure_names.tsv": (table("sentence,gloss,lf", S, PROSE, G), S, G),
    "tokens.jsonl": (jsonl(src=tokens(S), tgt=tokens(G)), S, G),
    "translation.jsonl": (jsonl(translation=records(en=S, fr=PROSE)), S, PROSE),
    "wrapped.json": (json.dumps({"version": "1.0", "data": records(question=S, program=G)}, indent=2), S, G),
    "wrapped_lists.json": (json.dumps({"data": list(zip(S, G, strict=True))}), S, G),
    "lists.json": (json.dumps({"inputs": S, "targets": G}), S, G),
    "pandas.json": (json.dumps({"0": dict(enumerate(S)), "1": dict(enumerate(G))}), S, G),
    "pandas_split.json": (
        json.dumps({"columns": ["nl", "mr"], "index": N, "data": list(zip(S, G, strict=True))}),
        S,
        G,
    ),
    "pandas_index.json": (json.dumps(dict(enumerate(records(nl=S, mr=G)))), S, G),
    "pandas.csv": (commas(",0,1", N, S, G), S, G),
    "r.txt": (r_table("nl,mr", S, [f'say "{g}"' for g in G]), S, [f'say "{g}"' for g in G]),
    "r_unquoted.tsv": ("nl\tmr\n" + table("", [i + 1 for i in N], S, G), S, G),
}
TYPED = [[["Keyword", word, []] for word in query] for query in tokens(SQL)]
PAIRS_THAT_ASK = {
    "squall.json": (json.dumps(records(nt=[f"nt-{i}" for i in N], nl=tokens(S), tgt=N, sql=TYPED)), S, SQL),
    "answer_last.tsv": (table("", S, DB, SUMS), S, SUMS),
    "splits.json": (json.dumps({"test": records(nl=S, mr=SQL), "train": records(nl=S, mr=G)}), S, G),
    "one_word_output.csv": (commas("input,output,derivation", S, YES, G), S, YES),
    "alpaca.json": (json.dumps(records(instruction=S, input=SOME, output=SQL)), both(S, SOME), SQL),
    "short_instructions.csv": (
        commas("task,input,output", [t for t, _ in THINGS], ASK, SQL),
        both([t for t, _ in THINGS], ASK),
        SQL,
    ),
    "create_context.jsonl": (jsonl(answer=SQL, question=S, context=SCHEMA), both(S, SCHEMA), SQL),
    "context.tsv": (table("context,sentence,lf", SCHEMA, S, G), both(SCHEMA, S), G),
    "two_formalisms.tsv": (table("question,funql,sql", S, G, SQL), S, SQL),
    "two_formalisms_bare.tsv": (table("", S, G, SQL), S, SQL),
    "cfq_whole.json": (json.dumps(records(question=S, questionPattern=PROSE, sparql=SQL, sparqlPattern=G)), S, SQL),
    "outputs_first.tsv": (table("", G, S), S, G),
    "outputs_first.csv": (commas("mr,ref", G, S), S, G),
    "worked_sums.csv": (commas("question,answer,equation", S, N, G), S, list(map(str, N))),
    "unnamed_labels.csv": (commas("sentence,domain", S, DB), S, DB),
    "several_references.tsv": (table("", ASK, G), ASK, G),
    "cp1252.tsv": (table("", [f"{s} é" for s in S], G).encode("cp1252"), [f"{s} é" for s in S], G),
    "utf16.tsv": (table("", S, G).encode("utf-16-le"), S, G),
    "quotes.tsv": (lines(f'{s}\t"{g}"' for s, g in zip(S, G, strict=True)), S, G),
    "stray_quote.csv": (
        "input,output\n" + lines(f'"{s},{g}' for s, g in zip(S, G, strict=True)),
        [f'"{s}' for s in S],
        G,
    ),
    "two_cuts.csv": (lines(f"{s};{a},{a}" for s, a in zip(S, ACTS, strict=True)), S, [f"{a},{a}" for a in ACTS]),
    "spaced.txt": (lines(f"{s}; {g}" for s, g in zip(S, G, strict=True)), S, G),
    "first_pair.tsv": ("hello\tgreet\nwho is it\tname ( it )\n", ["hello", "who is it"], ["greet", "name ( it )"]),
    "odd names.csv": (commas("Ada's question,in French,program", S, PROSE, G), S, G),
}


@pytest.mark.parametrize("name", [*PAIRS, *PAIRS_THAT_ASK])
def test_pairs(outcomes, name):
    text, sentences, gold = (PAIRS | PAIRS_THAT_ASK)[name]
    asked, outs = outcomes(print_pairs, {name: text}, ["--data", name])
    found = [[list(column) for column in zip(*json.loads(out), strict=True)] for out in outs]
    assert [sentences or found[0][0], gold or found[0][1]] in found and asked == (name in PAIRS_THAT_ASK)


@pytest.mark.parametrize(
    "source,target,data_name,asks",
    [
        ("d/train.src", "d/train.trg", "d", False),
        ("d/train.input", "d/train.target", "d", False),
        ("d/train_encode.txt", "d/train_decode.txt", "d", False),
        ("d/seq.in", "d/seq.out", "d/seq.in", False),
        ("d/train.en", "d/train.de", "d", True),
        ("d/atis.train.nl", "d/atis.train.sql", "d", True),
        ("d/train.txt", "d/train.lf", "d", True),
        ("d/my set.en", "d/my set.fr", "d/my set.en", True),
    ],
)
def test_parallel_files(outcomes, source, target, data_name, asks):
    asked, outs = outcomes(print_pairs, {source: lines(S), target: lines(G)}, ["--data", data_name])
    assert list(map(list, zip(S, G, strict=True))) in map(json.loads, outs) and asked == asks


def test_two_files_under_any_names(outcomes):
    argv = ["--data", "questions.txt", "--parallel", "questions.txt,programs.txt"]
    _, (out,) = outcomes(print_pairs, {"questions.txt": lines(S), "programs.txt": lines(G)}, argv)
    assert json.loads(out) == list(map(list, zip(S, G, strict=True)))


def test_a_run_remembers_its_parallel_files(tmp_path, small_t5, score):
    for split, count in ("train", 16), ("test", 4):
        sentences, lfs, _ = zip(*data.find("builtin").rows(split)[-count:], strict=True)
        (tmp_path / f"{split}.en").write_text(lines(sentences))
        (tmp_path / f"{split}.mr").write_text(lines(lfs))
    flags = "--data", tmp_path, "--parallel", "en,mr", "--model", small_t5, "--max-steps", 1, "--out", tmp_path / "run"
    train_seq2seq.main(args(*flags))
    result = score("--run", tmp_path / "run", "--max-length", 2)
    assert result["overall"]["total"] == 4 and "changed" not in result["caveat"]


@pytest.mark.parametrize(
    "name,count,first",
    [
        ("provenance.csv", 12, "how many lakes are there"),
        ("instruction.json", 9, "Table boats has the columns hull and id. How many rows are there?"),
        ("parallel", 9, "hop north"),
        *[
            (name, 6, "open the red door")
            for name in "question_query.csv r_table.tsv pandas_default.json intent.tsv".split()
        ],
    ],
)
def test_stored_pairs(outcomes, name, count, first):
    asked, outs = outcomes(print_pairs, {}, ["--data", CASES / "columns" / name])
    assert (count, first) in [(len(dict(json.loads(out))), json.loads(out)[0][0]) for out in outs]
    assert asked == (name == "instruction.json") and (count != 6 or json.loads(outs[0])[0][1].startswith("open ("))


# ---------------------------------------------------------------- predictions

GOLD = {"gold.tsv": table("", S, G)}
IDS = [[7, i, 1] for i in N]
LM_EVAL = dict(
    doc_id=N, doc=records(question=S, lf=G), target=G, arguments=[[f"Q: {s}\nA:", {"until": ["\n"]}] for s in S]
)
LM_EVAL |= dict(
    resps=[[[p]] for p in P], filtered_resps=[[p] for p in P], doc_hash=[f"a{i}f3" for i in N], exact_match=N
)
BATCH = [
    {
        "status_code": 200,
        "body": {"model": "m-1", "choices": [{"index": 0, "message": {"role": "assistant", "content": p}}]},
    }
    for p in P
]
PREDICTIONS = {  # name: text, and any file of gold
    "fairseq.txt": (table("", [f"H-{i}" for i in N], [-i / 7 for i in N], P, order=ORDER), GOLD),
    "lm_eval.jsonl": (jsonl(ORDER, **LM_EVAL), {}),
    "lm_eval_apart.jsonl": (jsonl(ORDER, **LM_EVAL), GOLD),
    "batch.jsonl": (jsonl(ORDER, custom_id=[f"request-{i}" for i in N], response=BATCH), GOLD),
    "generated_predictions.txt": (lines(P), GOLD),
    "llama_factory.jsonl": (jsonl(prompt=[f"Parse: {s}" for s in S], predict=P, label=G), {}),
    "pipeline.json": (json.dumps([[{"generated_text": p}] for p in P]), GOLD),
    "lists.json": (json.dumps({"predictions": P, "references": G}), {}),
    "by_id.json": (json.dumps({str(i): P[i] for i in ORDER}), GOLD),
    "wrapped.json": (json.dumps({"model": "t5", "results": records(ORDER, q=S, out=P)}), GOLD),
    "allennlp.jsonl": (jsonl(predictions=IDS, predicted_log_probs=N, predicted_tokens=tokens(P)), GOLD),
    "token_lines.jsonl": (lines(map(json.dumps, tokens(P))), GOLD),
    "ids.jsonl": (jsonl(input_ids=IDS, labels=IDS, prediction=IDS, decoded=P), GOLD),
    "other_keys.jsonl": (lines(json.dumps({"pred": P[i], **{f"k{i}.{j}": "a b" for j in N}}) for i in N), GOLD),
    "shuffled.csv": (commas("Frage,prediction", S, P, order=ORDER), GOLD),
    "shuffled_last.csv": (commas("out,asked", P, S, order=ORDER), GOLD),
    "shuffled_last.tsv": (table("", P, S, order=ORDER), GOLD),
    "prompted.jsonl": (jsonl(ORDER, prompt=[f"Parse it.\nInput: {s}\nOutput:" for s in S], response=P), GOLD),
    "other_prompts.jsonl": (jsonl(prompt=WHY, prediction=P), GOLD),
    "provenance.csv": (commas("source,nl_text,prediction", DB, S, P, order=ORDER), GOLD),
    "input_output.csv": (commas("input,output", S, P, order=ORDER), GOLD),
    "expected.csv": (commas("input,output,expected,correct", S, P, G, YES), {}),
    "no_sentences.csv": (commas("expected,output,predicted_correctly", G, P, YES), {}),
    "judged.csv": (commas("t5,predicted_correctly", P, YES), GOLD),
    "blank_at_the_end.csv": ("output\n" + lines(['""', *P[1:], "", ""]), GOLD),
    "comma_at_the_end.csv": (lines(f"{cell}," for cell in ["prediction", *P]), GOLD),
    "vllm.jsonl": (jsonl(idx=N, prompt=WHY, outputs=[[{"text": p, "finish_reason": "stop"}] for p in P]), GOLD),
    "text_and_output.csv": (commas("text,output", S, P, order=ORDER), GOLD),
    "prompt_first.csv": (commas("prompt,program,response", S, G, P), {}),
    "single_words.tsv": (table("", [t + c for t, c in THINGS], G, P), {}),
    "expected_apart.csv": (commas("input,output,expected,correct", S, P, G, YES), GOLD),
    "gold_sql.csv": (commas("db_id,question,output,gold_sql", DB, S, PSQL, SQL), {}),
    "by_sentence.json": (json.dumps({S[i]: P[i] for i in ORDER}), GOLD),
    "timed.jsonl": (jsonl(ORDER, question=S, response=P, time=[f"2024-05-01 10:{i:02}:11" for i in N]), GOLD),
    "actual.csv": (commas("Source Text,Generated Text,Actual Text", S, P, G), {}),
    "answer_and_output.csv": (commas("question,answer,output", S, N, [i if i % 4 else -1 for i in N]), {}),
    "scored_labels.tsv": (table("", ["yes"] * 20, [i / 21 for i in N]), {"gold.tsv": table("", S, YES)}),
    "labels_and_category.tsv": (table("", S, ["yes"] * 20, DB, order=ORDER), {"gold.tsv": table("", S, YES, DB)}),
    "pred_label.csv": (commas("text,target,pred_label,generation", S, G, YES, P), {}),
    "with_prompt.jsonl": (jsonl(input=S, prompt=WHY, output=G, prediction=P), {}),
    "with_reasons.csv": (commas("sentence,gold,prediction,thoughts", S, G, P, WHY), {}),
    "category_first.tsv": (table("", DB, S, ACTS, PACTS), {}),
    "category_last.tsv": (table("", S, PACTS, DB, order=ORDER), {"gold.tsv": table("", S, ACTS)}),
    "verdicts.tsv": (
        table(
            ",".join(VERDICT_COLUMNS) + ",decoding,weights,code",
            S,
            [f"'- {g}" for g in G],
            [f"'- {p}" for p in P],
            DB,
            N,
            YES,
            WHY,
            WHY,
            WHY,
        ),
        {"gold.tsv": table("", S, [f"- {g}" for g in G])},
    ),
    "r.txt": (r_table("x", P), GOLD),
    "pandas.csv": ("0\n" + lines(P), GOLD),
    "pandas.txt": ("0\n" + lines(P), GOLD),
    "pandas_index.csv": (commas(",0", N, P, order=ORDER), GOLD),
    "unknown_header.csv": ("t5_base\n" + lines(P), GOLD),
    "one_empty.csv": ("model_output\n" + lines(['""', *P[1:]]), GOLD),
    "spider.sql": (lines(PSQL), {"gold.txt": table("", SQL, DB)}),
    "spider_dev.sql": (lines(PSQL), {"dev.json": json.dumps(records(**SPIDER))}),
    "spider_with_db.txt": (table("", PSQL, DB), {"gold.txt": table("", SQL, DB)}),
    "parallel.txt": (lines(P), {"test.src": lines(S), "test.trg": lines(G)}),
    "targets.txt": (lines(P), {"test.trg": lines(G), "test.src": lines(S)}),
}
PREDICTIONS_THAT_ASK = {
    "any_names.csv": (commas("frage,soll,ist", S, G, P), {}),
    "labels_last.tsv": (table("", S, ["yes"] * 20, YES), {"gold.tsv": table("", S, YES)}),
    "sums.txt": (lines(missed(SUMS)), {"gold.tsv": table("", S, DB, SUMS)}),
    "gold_in_category.txt": (lines(missed(DB)), {"gold.tsv": table("", S, G, DB)}),
    "ids_as_prediction.jsonl": (jsonl(prediction=[i / 7 for i in N], best=P), GOLD),
    "alpaca.txt": (lines(PSQL), {"gold.json": json.dumps(records(instruction=S, input=SOME, output=SQL))}),
    "raw_output.jsonl": (jsonl(input=S, soll=G, output=P, prediction=P), {}),
    "two_systems.csv": (commas("sentence,gold,pred_small,pred_base", S, G, G, P), {}),
    "gold_last.tsv": (table("", S, P, G), GOLD),
    "reasons.tsv": (table("", S, P, WHY), GOLD),
    "sentence_last.tsv": (table("", G, P, S), {}),
    "beams.jsonl": (jsonl(input=S, predictions=list(zip(P, G, strict=True))), GOLD),
    "one_empty.txt": ("t5_base\n" + lines(["", *P[1:]]), GOLD),
    "other_sentences.tsv": (table("", WHY, P), GOLD),
    "bad_index.csv": (commas("id,prediction", [7] * 20, P), GOLD),
    "quoted.txt": (lines(f'"{p}"' for p in P), GOLD),
    "prose_and_domain.txt": (lines(missed(PROSE)), {"gold.txt": table("", PROSE, DB)}),
    "parallel.hyp": (lines(P), {"test.src": lines(S), "test.mr": lines(G)}),
    "braces.txt": (lines(f'{{"q": {p}' for p in P), {"gold.txt": lines(f'{{"q": {g}' for g in G)}),
    "in_and_out.txt": (lines([f"IN: {P[0]} OUT:", *P[1:]]), GOLD),
    "outputs_first.txt": (lines(P), {"gold.tsv": table("", G, S)}),
    "two_golds.txt": (lines(PSQL), {"gold.tsv": table("question,funql,sql", S, G, SQL)}),
    "like_inputs.jsonl": (
        jsonl(ORDER, task=DB, input=ASK, prediction=P),
        {"gold.csv": commas("task,input,output", DB, ASK, G)},
    ),
}


def counts(out):
    overall = json.loads(out)["overall"]
    return overall["correct"], overall["total"]


@pytest.mark.parametrize("name", [*PREDICTIONS, *PREDICTIONS_THAT_ASK])
def test_predictions(outcomes, name):
    text, gold = (PREDICTIONS | PREDICTIONS_THAT_ASK)[name]
    argv = ["--json", "--predictions", name, *(["--gold", next(iter(gold))] if gold else [])]
    asked, outs = outcomes(evaluate.main, {name: text} | gold, argv)
    assert (15, 20) in map(counts, outs) and asked == (name in PREDICTIONS_THAT_ASK)


@pytest.mark.parametrize(
    "flags,right",
    [
        ("raw_output.jsonl", (4, 6)),
        ("yes_no.csv", (4, 6)),
        ("shuffled.jsonl --gold gold.tsv", (4, 6)),
        ("one_empty.csv --gold gold.tsv", (4, 6)),
        ("gold_first/pred.txt --gold gold_first/gold.txt", (2, 4)),
        ("parallel_pred.txt --gold parallel/test.src", (2, 3)),
        ("pandas_header.csv --gold gold.tsv", (4, 6)),
        ("with_ids.jsonl --gold gold.tsv", (4, 6)),
        ("category_first.tsv", (4, 6)),
        ("token_lists/pred.jsonl --gold token_lists/gold.txt", (2, 3)),
    ],
)
def test_stored_predictions(score, monkeypatch, flags, right):
    monkeypatch.chdir(CASES / "columns")
    assert counts(json.dumps(score("--predictions", *flags.split()))) == right


@pytest.mark.parametrize("columns", ["prediction=reply", "prediction=2,sentence=2", "prediction,skip,skip"])
def test_a_mistaken_flag_is_answered_with_one_that_works(outcomes, columns):
    argv = ["--json", "--predictions", "a.csv", "--columns", columns]
    asked, outs = outcomes(evaluate.main, {"a.csv": commas("input,mine,target,n", S, P, G, N)}, argv)
    assert asked and {counts(out)[1] for out in outs} == {20}


def test_columns_for_both_files_are_asked_for_in_turn(outcomes):
    files = {"a.csv": commas("one,two", P, WHY), "gold.tsv": table("question,sql,funql", S, SQL, G)}
    argv = ["--json", "--predictions", "a.csv", "--gold", "gold.tsv", "--columns", "prediction=one"]
    asked, outs = outcomes(evaluate.main, files, argv)
    assert asked and (15, 20) in map(counts, outs)


@pytest.mark.parametrize(
    "header,asks", [("input,raw,prediction", False), ("input,output,prediction", True), ("prompt,reply,final", True)]
)
def test_a_raw_reply_is_not_taken_for_gold(outcomes, monkeypatch, tmp_path, header, asks):
    monkeypatch.setenv("NANOCOGS_DATA", str(tmp_path))
    files = {f"recogs_v1/{split}.tsv": table("", PROSE, SQL, DB) for split in ("train", "dev", "test")}
    files |= {"recogs_v1/gen.tsv": table("", S, G, DB), "a.csv": commas(header, S, [f"It is {p}" for p in P], P)}
    asked, outs = outcomes(evaluate.main, files, ["--json", "--predictions", "a.csv"])
    assert (15, 20) in map(counts, outs) and asked == asks


@pytest.mark.parametrize("header", ["", "input,output,mine"])
def test_a_model_that_says_one_word_does_not_get_the_score_of_gold(outcomes, header):
    files = GOLD | {"a.tsv": table(header, S, G, ["the"] * 20)}
    asked, outs = outcomes(evaluate.main, files, ["--json", "--predictions", "a.tsv", "--gold", "gold.tsv"])
    assert asked and sorted(map(counts, outs)) == [(0, 20), (20, 20)]


def test_a_label_beside_lfs_is_their_category(outcomes):
    files = {"a.tsv": table("sentence,gold,prediction,label", S, G, P, DB)}
    asked, (out,) = outcomes(evaluate.main, files, ["--json", "--predictions", "a.tsv"])
    assert not asked and set(json.loads(out)["categories"]) == set(DB)


def test_gold_that_looks_like_sentences_can_be_vouched_for(outcomes):
    files = {"gold.txt": lines(PROSE), "a.txt": lines(P)}
    asked, (out,) = outcomes(evaluate.main, files, ["--json", "--predictions", "a.txt", "--gold", "gold.txt"])
    assert asked and counts(out) == (0, 20)


def test_sentences_under_any_ending_are_not_taken_for_gold(tmp_path, fails):
    for name, column in ("test.en", S), ("test.mr", G), ("out.txt", P):
        (tmp_path / name).write_text(lines(column))
    error = fails(evaluate.main, "--predictions", tmp_path / "out.txt", "--gold", tmp_path / "test.en")
    assert "gold looks like sentences" in error


def test_all_that_fairseq_prints_is_refused(tmp_path, fails):
    (tmp_path / "a b").write_text(lines(f"S-{i}\t{S[i]}\nH-{i}\t-0.2\t{P[i]}\nP-{i}\t-0.1 -0.3" for i in N))
    assert fails(evaluate.main, "--predictions", tmp_path / "a b").endswith(f"grep ^H- '{tmp_path}/a b'")


def test_outputs_in_another_order_are_refused_until_the_order_is_vouched_for(outcomes):
    files = GOLD | {"a.txt": table("", P, order=ORDER)}
    asked, (out,) = outcomes(evaluate.main, files, ["--json", "--predictions", "a.txt", "--gold", "gold.tsv"])
    assert asked and counts(out) == (sum(P[i] == gold for i, gold in zip(ORDER, G, strict=True)), 20)


def test_a_split_overrides_the_files_own_gold(outcomes, monkeypatch, tmp_path):
    monkeypatch.setenv("NANOCOGS_DATA", str(tmp_path))
    files = {f"recogs_v1/{split}.tsv": table("", S, G, DB) for split in ("train", "dev", "test", "gen")}
    files["a.csv"] = commas("sentence,gold,prediction", S, P, P)
    _, (out,) = outcomes(evaluate.main, files, ["--json", "--predictions", "a.csv", "--split", "dev"])
    assert counts(out) == (15, 20) and json.loads(out)["split"] == "dev"


def test_a_file_that_fits_two_splits(outcomes):
    files = {"d/test.tsv": table("", S, G), "d/gen.tsv": table("", PROSE, SQL), "a.txt": lines(P)}
    asked, outs = outcomes(evaluate.main, files, ["--json", "--predictions", "a.txt", "--data", "d"])
    assert asked and sorted(map(counts, outs)) == [(0, 20), (15, 20)]


# ---------------------------------------------------------------- stimuli

GOOD = [f"The {t} are {c}." for t, c in THINGS]
BAD = [f"The {t} is {c}." for t, c in THINGS]
MASKED = [f"The {t} [MASK] {c}." for t, c in THINGS]
OPENING = [f"The {t}" for t, _ in THINGS]
ARE = ["are"] * 20
LONG = [sentence for pair in zip(GOOD, BAD, strict=True) for sentence in pair]
TWICE = [i // 2 for i in range(40)]
CLEAN = {
    "sentences": lines(GOOD),
    "pairs": table("good,bad", GOOD, BAD),
    "probes": table("sentence,target", MASKED, ARE),
    "short": table("sentence,target", [f"{opening} [MASK]" for opening in OPENING], ARE),
}
STIMULI = {  # name: the clean file that has the same bits, and text
    "cited.csv": ("sentences", commas("item,source,Satz", N, ["Smith et al. (2019)", "Lee, 2003"] * 10, GOOD)),
    "titled.csv": ("sentences", commas("text,stimulus", ["Story A", "Story B"] * 10, GOOD)),
    "questions.csv": ("sentences", commas("item,condition,sentence,question,answer", N, DB, GOOD, S, YES)),
    "cola.tsv": ("sentences", table("", [f"gj0{i % 2}" for i in N], [1] * 20, ["", "*"] * 10, GOOD)),
    "stars.txt": ("sentences", lines(sentence.replace("are", "*are*") for sentence in GOOD)),
    "bold.txt": ("sentences", lines(sentence.replace("are", "**are**") for sentence in GOOD)),
    "blimp.jsonl": ("pairs", jsonl(sentence_good=GOOD, sentence_bad=BAD, one_prefix_prefix=OPENING, UID=DB, pairID=N)),
    "starred.csv": ("pairs", commas("ungrammatical,grammatical", [f"*{bad}" for bad in BAD], GOOD)),
    "long.csv": ("pairs", commas("pair,grammatical,sentence", TWICE, [1, 0] * 20, LONG, order=range(40))),
    "long_sorted.csv": (
        "pairs",
        commas("item,condition,text", TWICE, ["good", "bad"] * 20, LONG, order=[*range(1, 40, 2), *range(0, 40, 2)]),
    ),
    "two_by_two.csv": (
        "pairs",
        commas(
            "item,number,acceptable,sentence",
            [i // 4 for i in range(40)],
            ["sg", "sg", "pl", "pl"] * 10,
            ["TRUE", "FALSE"] * 20,
            LONG,
            order=range(40),
        ),
    ),
    "targets.csv": ("probes", commas("item,stimulus,critical_word", N, GOOD, ARE)),
    "blanks.csv": ("probes", commas("sentence,target", [masked.replace("[MASK]", "___") for masked in MASKED], ARE)),
    "marked.txt": ("probes", lines(sentence.replace("are", "*are*") for sentence in GOOD)),
    "cloze.csv": ("short", commas("context,word,cloze", OPENING, ARE, N)),
}
STIMULI_THAT_ASK = {
    "numbered_texts.csv": ("sentences", commas("text,Satz", N, GOOD)),
    "context.csv": ("sentences", commas("context,sentence", OPENING, [f"are {c}." for _, c in THINGS])),
    "two_texts.csv": ("sentences", commas("item,Frage,Satz", N, S, GOOD)),
    "labelled.txt": ("sentences", lines(f"{i}; {good}" for i, good in enumerate(GOOD))),
    "word.txt": ("sentences", "text\n" + lines(GOOD)),
    "unpaired.csv": ("pairs", commas("list,condition,sentence", [1] * 40, ["good", "bad"] * 20, LONG, order=range(40))),
    "which_is_good.csv": ("pairs", commas("first,second", BAD, GOOD)),
    "violation.csv": ("pairs", commas("item,violation,sentence", TWICE, ["no", "yes"] * 20, LONG, order=range(40))),
    "unnamed_target.csv": ("probes", commas("item,sentence,verb", N, GOOD, ARE)),
}


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return save_gpt2(tmp_path_factory.mktemp("gpt2"))


def bits(out):
    rows = csv.DictReader(io.StringIO(out), delimiter="\t")
    return [float(cell) for row in rows for name, cell in row.items() if name.endswith("_bits")]


@pytest.mark.parametrize("name", [*STIMULI, *STIMULI_THAT_ASK])
def test_stimuli(outcomes, gpt2, name):
    clean, text = (STIMULI | STIMULI_THAT_ASK)[name]
    argv = ["--run", gpt2, f"--{clean.replace('short', 'probes')}"]
    _, (expected,) = outcomes(surprisal.main, {"clean.tsv": CLEAN[clean]}, [*argv, "clean.tsv"])
    asked, outs = outcomes(surprisal.main, {name: text}, [*argv, name])
    assert pytest.approx(bits(expected), abs=1e-3) in list(map(bits, outs)) and asked == (name in STIMULI_THAT_ASK)


@pytest.mark.parametrize(
    "flag,name",
    [("--sentences", "marked_target.txt"), ("--probes", "marked_target.txt"), ("--probes", "target_column.csv")],
)
def test_stored_targets_under_distilgpt2(outcomes, flag, name):
    asked, (out,) = outcomes(
        surprisal.main, {}, ["--run", hub("distilbert/distilgpt2"), flag, CASES / "columns" / name]
    )
    rows = [row for row in csv.DictReader(io.StringIO(out), delimiter="\t") if row.get("position", "7") == "7"]
    assert [float(row["surprisal_bits"]) for row in rows] == pytest.approx([7.00, 15.78], abs=0.006) and not asked


@pytest.mark.parametrize(
    "flag,name,cells",
    [
        ("--sentences", "cited_stimuli.csv", "\t2\tkettle\t"),
        ("--pairs", "long_pairs.csv", "well.\tThis kite fly well."),
    ],
)
def test_stored_stimuli(outcomes, gpt2, flag, name, cells):
    asked, (out,) = outcomes(surprisal.main, {}, ["--run", gpt2, flag, CASES / "columns" / name])
    assert cells in out and not asked


@pytest.mark.parametrize(
    "sentences,readings",
    [
        (
            ["A dog saw a dog", "A dog sat"],
            [
                ["A [MASK] saw a dog", "A [MASK] sat"],
                ["A dog saw a [MASK]", "A [MASK] sat"],
                ["A dog saw a dog [MASK]", "A dog sat [MASK]"],
            ],
        ),
        (["She fed the", "A dog saw a"], [["She fed the [MASK]", "A dog saw a [MASK]"]]),
    ],
)
def test_a_target_whose_place_is_unclear_is_asked_about(outcomes, gpt2, sentences, readings):
    def run(sentences):
        files = {"a.tsv": table("sentence,target", sentences, ["dog"] * 2, order=range(2))}
        asked, outs = outcomes(surprisal.main, files, ["--run", gpt2, "--probes", "a.tsv"])
        return asked, list(map(bits, outs))

    assert run(sentences) == (True, [run(reading)[1][0] for reading in readings])


def test_stars_are_scored_as_written_on_request(outcomes, gpt2):
    _, (out,) = outcomes(
        surprisal.main, {"a.txt": "It *is* so."}, ["--run", gpt2, "--sentences", "a.txt", "--as-written"]
    )
    assert out.count("\t*\t") == 2


@pytest.mark.parametrize(
    "text,by",
    [
        ("item,word\n1,well\n1,-\n1,known", "item"),
        ("item,word,shown\n1,It,It\n1,is,is.", "item"),
        ("item,region,text\n1,1,A fox\n1,3,twice.\n1,2,fell", "item"),
        ("item,word\n1,It\n1,is.", "story"),
        ("word,n\nIt,1\nis.,2", None),
    ],
)
def test_the_flags_that_a_table_of_words_is_refused_with(outcomes, gpt2, text, by):
    argv = ["--run", gpt2, "--sentences", "a.csv", *(["--by", by] if by else [])]
    asked, outs = outcomes(surprisal.main, {"a.csv": text}, argv)
    assert asked and {len(out.splitlines()) for out in outs} == {len(text.splitlines())}
