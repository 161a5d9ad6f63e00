"""Lookup, downloads from a server on loopback, rows, samples and batches."""

import gzip
import json
import random
import threading
from argparse import Namespace
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import real

import benchmarks
import data
import grammar
from cli import UserError
from data import Row
from reader import Format, tsv

FILES = {split: tsv(rows[:5]).encode() for split, rows in grammar.corpus().items()}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves FILES as `cogs`. Each request first takes a fault from `server.faults`, while there are any."""
    release = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            fault = self.server.faults.pop() if self.server.faults else None
            body = self.server.files.get(self.path) or FILES[self.path.removeprefix("/cogs/").removesuffix(".tsv")]
            if fault == "silent":
                return release.wait()
            self.send_response(404 if fault == "missing" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write({"short": body[:20], "changed": body.upper()}.get(fault, body))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.faults, server.files = 0, [], {}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("NANOCOGS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.delenv("NANOCOGS_DATA", raising=False)
        monkeypatch.setitem(data.CHECKSUMS, "cogs", tuple(data.blob_id(FILES[split]) for split in data.SPLITS))
        monkeypatch.setattr(benchmarks.time, "sleep", lambda _: None)
        yield server
        release.set()
        server.shutdown()


def test_download_retries_then_caches_and_mends_the_cache(server):
    server.faults = ["short", "changed"]
    dataset = data.find("cogs", "cogs")
    assert dataset.record()["official"] == list(data.SPLITS) and server.requests == 6
    assert data.find("cogs", "cogs") == dataset and server.requests == 6
    dataset.files["dev"].write_text("damaged")
    assert data.find("cogs", "cogs").files["dev"].read_bytes() == FILES["dev"]


@pytest.mark.parametrize(
    "fault,cause", [("short", "cut short"), ("changed", "check sum"), ("missing", "404"), ("silent", "timed out")]
)
def test_a_failed_download_leaves_nothing(server, tmp_path, monkeypatch, fault, cause):
    server.faults = [fault] * 9
    if fault == "silent":
        monkeypatch.setattr(benchmarks, "TIMEOUT", 0.2)
    with pytest.raises(UserError, match=cause):
        data.find("cogs", "cogs")
    assert server.requests == data.ATTEMPTS and not any(path.is_file() for path in tmp_path.rglob("*"))


def test_only_data_that_was_not_named_falls_back(server, capsys):
    server.faults = ["missing"] * 9
    dataset = data.find(None, "cogs")
    assert (dataset.name, dataset.benchmark) == ("builtin", None)
    assert "404" in capsys.readouterr().err


def test_a_local_copy_comes_first_and_is_not_held_to_its_check_sums(server, tmp_path, monkeypatch):
    (tmp_path / "cogs").mkdir()
    (tmp_path / "cogs/train.tsv").write_bytes(FILES["dev"] + FILES["test"])
    monkeypatch.setenv("NANOCOGS_DATA", str(tmp_path))
    dataset = data.find("cogs", "cogs")
    assert len(dataset.rows("train")) == 10 and dataset.record()["official"] == [] and server.requests == 0


def test_check_sums_are_git_blob_ids():
    assert data.blob_id(b"hello\n") == "ce013625030ba8dba906f756967f9e9ca394464a"


@pytest.mark.parametrize(
    "line,message",
    [
        ("A fox .\t\tx", "no logical form"),
        ("A fox .\tfox ( 1 )", "no category"),
        ("A fox .\tfox ( 1\tx", "not a logical form"),
        ("x\tfox ( 1 )\tA fox .", "in the category's place"),
        ("A fox .\tfox ( 1 )\tx\ty", "4 cells"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, line, message):
    (path := tmp_path / "train.tsv").write_text(tsv(grammar.corpus()["dev"][:50]) + line)
    with pytest.raises(UserError, match=rf"train.tsv:51: .*{message}"):
        data.read_rows(path)


def test_a_header_may_put_the_columns_in_any_order(tmp_path):
    (path := tmp_path / "x.csv").write_text('id,Category,LF,Sentence\n1,mine,"p ( 1 , 2 )",A fox .\n')
    assert data.read_rows(path) == [Row("A fox .", "p ( 1 , 2 )", "mine")]


def test_samples_are_fixed_and_nested():
    rows = data.find("builtin", "").rows("gen")
    assert set(Counter(row.category for row in data.sample(rows, 7)).values()) == {7}
    assert set(data.sample(rows, 3)) < set(data.sample(rows, 7)) == set(data.sample(rows[::-1], 7))


@pytest.mark.parametrize("like_lengths", [False, True])
def test_batches_and_pieces_hold_each_example_once(like_lengths):
    lengths = random.Random(0).choices(range(1, 90), k=1003)
    epoch = data.batches(lengths, 10, random.Random(0), like_lengths)
    assert sorted(sum(epoch, [])) == list(range(1003)) and max(map(len, epoch)) == 10
    assert (sum(len(b) * max(lengths[i] for i in b) for b in epoch) < 1.2 * sum(lengths)) == like_lengths
    pieces = data.pieces(lengths, 500, 20)
    assert sorted(sum(pieces, [])) == list(range(1003))
    assert all(len(p) * lengths[p[0]] <= min(500, sum(lengths[i] for i in p) + 20) for p in pieces)


def test_nonce_replaces_every_form_of_the_held_out_words():
    rows = real("cogs").rows("train") + real("cogs").rows("gen")
    before, after = (
        {w for row in side for w in f"{row.sentence} {row.lf}".split()} for side in (rows, data.with_nonce(rows))
    )
    assert before - after == set(data.NONCE) - {"crawled"}  # which COGS never has
    assert after - before == {data.NONCE[word] for word in before - after}
    assert [word for word in after if word.lower().startswith(tuple(map(str.lower, data.NONCE)))] == ["bakery"]


@pytest.mark.parametrize(
    "name,sizes,paths",
    [
        ("scan_jump", {"train": 14670, "test": 7706}, "/add_prim_split/tasks_{}_addprim_jump.txt"),
        ("scan_length", {"train": 16990, "test": 3920}, "/length_split/tasks_{}_length.txt"),
        ("scan_simple", {"train": 16728, "test": 4182}, "/simple_split/tasks_{}_simple.txt"),
        ("cogs_variable_free", {"train": 24155, "dev": 3000, "test": 3000, "gen": 21000}, "/variable_free/{}.tsv"),
    ],
)
def test_sets_of_strings_download_as_published(request, name, sizes, paths):
    local = real(name)
    server = request.getfixturevalue("server")
    server.files = {paths.format(split): local.content(split) for split in sizes}
    dataset = data.find(name, name)
    assert dataset.record()["official"] == list(sizes) and not data.has_lfs(dataset.rows("test"))
    assert {split: len(dataset.rows(split)) for split in dataset.files} == sizes


def test_slogs_gen_stays_locked(request, tmp_path, monkeypatch):
    local = real("slog")
    server = request.getfixturevalue("server")
    server.files = {f"/cogs_LF/{split}.tsv": local.content(split) for split in ("train", "dev", "test")}
    server.files[f"/{benchmarks.LOCKED}"] = local.files["gen"].read_bytes()
    monkeypatch.setitem(data.CHECKSUMS, "slog", (local.checksum("train"), *data.CHECKSUMS["slog"][1:]))
    rows = data.find("slog", "slog").rows("gen")
    assert Counter(row.category for row in rows) == dict.fromkeys(benchmarks.SLOG_FIGURES, 1000)
    assert not any(rows[0].sentence.encode() in path.read_bytes() for path in tmp_path.rglob("*.*"))


def test_a_mirror_may_be_a_folder(server, tmp_path, monkeypatch):
    (tmp_path / "mirror/cogs").mkdir(parents=True)
    for split, content in FILES.items():
        (tmp_path / f"mirror/cogs/{split}.tsv").write_bytes(content)
    monkeypatch.setenv("NANOCOGS_URL", (tmp_path / "mirror").as_uri())
    assert len(data.find("cogs", "cogs").rows("gen")) == 5


def test_official_files_are_known_with_windows_line_ends(server, tmp_path):
    for split, content in FILES.items():
        (tmp_path / f"{split}.tsv").write_bytes(content.replace(b"\n", b"\r\n"))
    record = data.find(str(tmp_path), "").record()
    assert (record["benchmark"], record["official"]) == ("cogs", list(data.SPLITS))


def test_a_named_encoding_reaches_the_files_of_a_folder(tmp_path):
    (tmp_path / "test.tsv.gz").write_bytes(gzip.compress("Сова .\tсова ( 1 )\n".encode("cp1251")))
    assert data.find(str(tmp_path), "", Format("cp1251")).rows("test") == [Row("Сова .", "сова ( 1 )", "all")]


def test_without_a_dev_file_part_of_train_is_held_out(tmp_path, capsys):
    (tmp_path / "train.tsv").write_text(tsv(grammar.corpus()["train"][-400:]))
    dataset = data.find(str(tmp_path), "")
    train, dev = data.train_and_dev(dataset)
    assert "no dev file" in capsys.readouterr().err and (train, dev) == data.train_and_dev(dataset)
    assert len(train) + len(dev) == 400 and 15 < len(dev) < 25 and not set(train) & set(dev)
    with pytest.raises(UserError, match="no gen file; its splits are train"):
        dataset.rows("gen")


PAIRS = [Row("which trains stop", "list(train(stop))", "all"), Row("count the buses", "count(bus)", "all")]


def saved(path, template, header=""):
    path.write_text(header + "".join(template.format(i, *row) + "\n" for i, row in enumerate(PAIRS)))
    return path


@pytest.mark.parametrize(
    "name,header,template,columns",
    [
        ("a.csv", "no,question,program\n", "{0},{1},{2}", "sentence=question,gold=program"),
        ("a.csv", "question,program\n", "{1},{2}", "sentence=question,gold=program"),
        ("a.tsv", "id\tsentence\tprogram\n", "{0}\t{1}\t{2}", "sentence=sentence,gold=program"),
        ("a.tsv", "", "q-{0}\t{1}\t{2}", "sentence=2,gold=3"),
        ("a.tsv", "", "easy\t{1}\t{2}", "sentence=2,gold=3"),
        ("a.tsv", "", "{2}\t{1}", "sentence=2,gold=1"),
    ],
)
def test_other_layouts_ask_for_columns(tmp_path, name, header, template, columns):
    path = saved(tmp_path / name, template, header)
    with pytest.raises(UserError, match=f"--columns {columns}$"):
        data.read_rows(path)
    assert data.read_rows(path, Format(roles=columns)) == PAIRS


@pytest.mark.parametrize(
    "text,first",
    [
        ("jump,I_JUMP\nwalk twice,I_WALK I_WALK", "jump"),
        ("walk twice,I_WALK I_WALK,\njump,I_JUMP,", "walk twice"),
        ("dax,red\ndax fep,red red red", "dax"),
        ("input,output\n12,twelve\n7,seven", "12"),
        ("input,program\nwhich trains,list(train)", "which trains"),
    ],
)
def test_layouts_that_need_no_columns(tmp_path, text, first):
    (path := tmp_path / "a.csv").write_text(text)
    assert data.read_rows(path)[0].sentence == first


@pytest.mark.parametrize(
    "name,text",
    [
        ("a.tsv", "1\tA cat slept .\n2\tA dog ran ."),
        ("a.tsv", "short\tA cat slept .\nlong\tA dog ran ."),
        ("a.csv", "Yesterday, the cat slept.\nLater, a dog ran."),
        ("a.csv", "Later in the day, a dog ran"),
    ],
)
def test_bare_sentences_are_never_ids_or_fragments(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(UserError, match="--columns sentence="):
        data.read_rows(path, bare=True)


@pytest.mark.parametrize(
    "header,template,columns,exposure",
    [
        ("no\tquestion\tprogram\n", "{0}\t{1}\t{2}", "sentence=question,gold=program", "A cat slept ."),
        ("", "{0}\t{1}\t{2}", "sentence=2,gold=3", "A cat slept .\tcat ( 1 )\tmine"),
        ("", "{0}\t{1}\t{2}", "sentence=2,gold=3", "7\tA cat slept ."),
        ("", "{1}\t{2}", "sentence=2", "7\tA cat slept ."),
    ],
)
def test_columns_for_one_file_leave_the_other_alone(tmp_path, header, template, columns, exposure):
    (other := tmp_path / "more.tsv").write_text(exposure)
    flags = Namespace(data=saved(tmp_path / "a.tsv", template, header), expose=other, columns=columns, **vars(Format()))
    dataset = data.find(str(flags.data), "", Format.of(flags))
    assert dataset.rows("train") == PAIRS == data.of_run(dataset.record()).rows("train")
    assert [row.sentence for row in data.read_rows(other, dataset.format, bare=True)] == ["A cat slept ."]


def test_a_run_finds_its_data_as_it_was_read(tmp_path):
    (tmp_path / "test.tsv").write_bytes("1\tСова .\tсова ( 1 )\n".encode("cp1251"))
    record = data.find(str(tmp_path), "", Format("cp1251", roles="sentence=2,gold=3")).record()
    assert data.of_run(json.loads(json.dumps(record))).rows("test") == [Row("Сова .", "сова ( 1 )", "all")]
    assert data.of_run(record, Format("koi8-r")).format == Format("koi8-r", roles="sentence=2,gold=3")
    assert "format" not in data.find(str(tmp_path), "").record()


def test_published_sets_are_read_in_silence_whatever_the_flags(server, capsys):
    dataset = data.find("cogs", "cogs", Format(delimiter="none", roles="sentence=2"))
    capsys.readouterr()
    assert tsv(dataset.rows("dev")).encode() == FILES["dev"] and capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "split,source,target",
    [
        ("train", "train.src", "train.tgt"),
        ("dev", "val.source", "val.target"),
        ("test", "src-test.txt", "tgt-test.txt"),
    ],
)
def test_parallel_files(tmp_path, split, source, target):
    (tmp_path / source).write_text('source\n"a", she said\n\n')
    with pytest.raises(UserError, match="which column holds the gold"):
        data.find(str(tmp_path), "").rows(split)
    (tmp_path / target).write_text("target\r\nb\ta")
    dataset = data.find(str(tmp_path), "")
    assert dataset.rows(split) == [Row("source", "target", "all"), Row('"a", she said', "b\ta", "all")]
    before = dataset.checksum(split)
    (tmp_path / target).write_text("target\n")
    assert dataset.checksum(split) != before
    with pytest.raises(UserError, match=f"has 2 lines, but {target} has 1"):
        dataset.rows(split)
