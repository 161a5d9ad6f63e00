"""python -m nanocogs prompt, and the scoring of its files."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import language_models
import pytest
import torch
import transformers
from conftest import args

import data
import evaluate
from data import Row
from nanocogs.files import tsv
from nanocogs.gold import select
from nanocogs.prompting.command import main
from nanocogs.prompting.model import Answerer
from nanocogs.prompting.shots import Pool
from nanocogs.report.command import main as report
from nanocogs.settings import Selection

OUT = Path("p.jsonl")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def flags(small_data):
    return ["--data", small_data, "--limit", 1, "--shots", 2, "--out", OUT]


def causal(folder, positions=2048, **changes):
    model = language_models.tiny(transformers.LlamaForCausalLM, max_position_embeddings=positions, **changes)
    model.generation_config.update(do_sample=True, repetition_penalty=5.0)
    return language_models.save(Path(folder), model, **language_models.END)


def read(path=OUT):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write(lines):
    OUT.write_text("".join(json.dumps(line) + "\n" for line in lines))


def prompts(*flags):
    OUT.unlink(missing_ok=True)
    main(args(*flags, "--out", OUT))
    return {line["sentence"]: line["prompt"] for line in read()}


def add_gold(folder, **more):
    """As a user adds her service's answers."""
    gold = {row.sentence: row.lf for row in data.find(str(folder)).rows("gen")}
    write(line | {"prediction": gold[line["sentence"]], **more} for line in read())


# ---------------------------------------------------------------- the prompts


def test_they_are_of_evaluates_rows_and_the_same_in_any_sample(small_data):
    gen = data.find(str(small_data)).rows("gen")
    some = prompts("--data", small_data, "--skip", 1, "--limit", 2, "--category", "cp_recursion")
    assert list(some) == [row.sentence for row in select(gen, Selection(["cp_recursion"], limit=2, skip=1))]
    assert some.items() <= prompts("--data", small_data).items()
    assert not some.items() & prompts("--data", small_data, "--seed", 1).items()


@pytest.mark.parametrize("examples", ["random", "cover"])
def test_the_examples_are_trains_and_no_prompt_depends_on_gold(small_data, examples):
    folder = shutil.copytree(small_data, Path("mine"))
    train = {f"Input: {row.sentence}\nOutput: {row.lf}" for row in data.find("mine").rows("train")}
    before = prompts("--data", folder, "--examples", examples)
    for sentence, prompt in before.items():
        _, *shots, question = prompt.split("\n\n")
        assert len(set(shots) & train) == len(shots) == 16 and question == f"Input: {sentence}\nOutput:"
    (folder / "gen.tsv").write_text(tsv(row._replace(lf="odd ( 1 )") for row in data.find("mine").rows("gen")))
    assert prompts("--data", folder, "--examples", examples) == before


@pytest.mark.parametrize("cover", [False, True])
def test_no_shot_is_the_rows_own_sentence_or_anothers_again(cover):
    pool = Pool([Row(f"A {noun} ran .", f"{noun} ( {n} )", "") for noun in ("cat", "dog", "owl") for n in range(5)])
    for seed in range(10):
        shots = pool.choose("a cat ran.", 2, cover, seed)
        assert sorted(row.sentence for row in shots) == ["A dog ran .", "A owl ran ."]


def test_cover_finds_a_words_one_row_even_with_one_shot():
    rare = Row("hedgehog", "LAMBDA a . hedgehog ( a )", "")
    pool = Pool([rare, *(Row(f"Cat {n} {verb} .", "", "") for n in range(200) for verb in ("ran", "slept"))])
    assert pool.choose("Hedgehog ran .", 1, True, 0) == [rare]
    assert "ran" in pool.choose("Hedgehog ran .", 2, True, 0)[0].sentence
    assert rare not in pool.choose("Hedgehog ran .", 2, False, 0)


def test_slogs_gen_set_is_written_only_if_it_is_named(small_data, fails, capsys):
    folder = shutil.copytree(small_data, Path("locked"))
    (folder / "gen.tsv").write_text(tsv([Row("A cat ran .", "cat ( 1 )", "CP_3")]))
    error = fails(main, "--data", folder, "--out", OUT)
    assert "training corpora" in error and not OUT.exists()
    main(shlex.split(error.rpartition(": ")[2])[2:])
    assert "training corpora" in capsys.readouterr().err and len(read()) == 1


def test_no_file_is_replaced(flags, small_data, fails):
    OUT.write_text('{"sentence": "mine", "prompt": "mine"}\n')
    assert "not a file of prompts" in fails(main, *flags) and read()[0]["prompt"] == "mine"
    prompts(*flags)
    add_gold(small_data)
    before = OUT.read_bytes()
    main(args(*flags))
    for other in ["--seed", 1], ["--limit", 2], ["--examples", "cover"], ["--model", causal("lm")]:
        assert f"another {other[0]}" in fails(main, *flags, *other)
    assert OUT.read_bytes() == before
    write(line | {"prompt": "edited"} for line in read())
    assert "other prompts" in fails(main, *flags)


def test_bad_flags(flags, small_bert, fails, monkeypatch):
    assert "too many" in fails(main, *flags, "--shots", 9999)
    assert "needs --model" in fails(main, *flags, "--max-length", 5)
    assert "needs a causal" in fails(main, *flags, "--model", small_bert)
    assert "outgrow the model's 64" in fails(main, *flags, "--model", causal("lm", positions=64))
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "pip install" in fails(main, *flags, "--model", "lm")
    assert not OUT.exists()


# ---------------------------------------------------------------- a model's answers


@pytest.mark.parametrize("template", [None, "<{{ messages[0].content }}>{{ 'go' if add_generation_prompt }}"])
def test_the_answer_is_greedy_and_follows_any_chat_template(flags, template):
    name = causal("lm")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(name)
    main(args(*flags, "--category", "cp_recursion", "--model", name, "--max-length", 6, "--precision", "fp32"))
    (line,) = read()
    ids = tokenizer.encode(f"<{line['prompt']}>go" if template else line["prompt"])
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    for _ in range(6):
        ids.append(model(torch.tensor([ids])).logits[0, -1].argmax().item())
    assert line["prediction"] == tokenizer.decode(ids[-6:]).strip() and line["hit_limit"]


def test_a_model_that_makes_up_another_example_is_stopped():
    model = Answerer(causal("lm"), "cpu", "fp32")
    script = iter(model.tokenizer.encode(" cat ( 1 )\n\nInput:"))  # it raises if it is asked for more
    model.model.lm_head.register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, torch.tensor(next(script)), 1e4)
    )
    assert model.answer("Output:", 100) == ("cat ( 1 )", False)


def test_it_resumes_after_a_stop_but_not_with_other_weights(flags, monkeypatch, fails, score):
    answered = args(*flags, "--model", causal("lm"), "--max-length", 3)
    main([*answered, "--out", "whole.jsonl"])
    asked = []
    answer = Answerer.answer

    def stopping(self, prompt, limit):
        asked.append(prompt)
        if len(asked) == 4:
            raise KeyboardInterrupt
        return answer(self, prompt, limit)

    monkeypatch.setattr(Answerer, "answer", stopping)
    prompts(*flags)  # a model takes up bare prompts
    with pytest.raises(SystemExit):
        main(answered)
    assert "no prediction for 8 of the 11 rows" in fails(evaluate.main, "--predictions", OUT)
    causal("lm", initializer_range=0.1)
    assert "other weights" in fails(main, *answered)
    causal("lm")
    main(answered)
    assert read() == read("whole.jsonl") and len(asked) == 12
    result = score("--predictions", OUT)
    assert result["prompted"]["model"] == "lm" and result["weights"] == read()[0]["weights"]
    assert result["overall"]["causes"]["cut off"] == sum(line["hit_limit"] for line in read()) > 0
    report([str(OUT)])
    assert "lm, 2 random shots (p), at most 3 tokens" in Path("report/tables.md").read_text("utf-8")


# ---------------------------------------------------------------- scoring


def test_a_services_answers_are_scored_as_the_sample_that_they_are(flags, small_data, score, fails):
    prompts(*flags, "--limit", 2, "--examples", "cover")
    assert "no answers yet" in fails(evaluate.main, "--predictions", OUT)
    add_gold(small_data, model="big-one")
    result = score("--predictions", OUT)
    assert (result["split"], result["limit"], result["missing"]) == ("gen", 2, 0)
    assert result["overall"]["correct"] == result["overall"]["total"] == len(read())
    assert "big-one after 2 examples from train, chosen to cover" in result["caveat"]
    assert score("--predictions", OUT, "--limit", 1)["overall"]["total"] == 11
    report([str(OUT)])
    tables = Path("report/tables.md").read_text("utf-8")
    assert "big-one, 2 cover shots (p)" in tables and "on samples of the rows" in tables


@pytest.mark.parametrize("last", ["{torn", "[1]", {"prediction": ["a"]}, {"nanocogs": {}}])
def test_a_bad_line_is_named(flags, small_data, fails, last):
    prompts(*flags)
    add_gold(small_data)
    OUT.write_text(OUT.read_text() + (last if isinstance(last, str) else json.dumps(read()[0] | last)))
    assert f"{OUT}:12 " in fails(evaluate.main, "--predictions", OUT)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved_again_is_still_ours(flags, small_data, score, encoding):
    main(args(*flags))
    add_gold(small_data)
    expected = score("--predictions", OUT)
    OUT.write_text("\n" + OUT.read_text(), encoding, newline="\r\n")
    assert score("--predictions", OUT) == expected and expected["overall"]["percent"] == 100
