"""The published sets, from a server on loopback; words; and batches."""

import random
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import pytest
from conftest import real

import data
from data import Example, Row
from nanocogs import downloads
from nanocogs.cli import UserError
from nanocogs.datasets import builtin, nonce
from nanocogs.files import tsv

FILES = {split: tsv(rows[:5]).encode() for split, rows in builtin.corpus().items()}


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
            self.send_response({"missing": 404, "throttled": 429, "busy": 503}.get(fault, 200))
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
        monkeypatch.setitem(data.CHECKSUMS, "cogs", tuple(downloads.blob_id(FILES[split]) for split in data.SPLITS))
        monkeypatch.setattr(downloads.time, "sleep", lambda _: None)
        yield server
        release.set()
        server.shutdown()


def test_download_retries_then_caches_and_mends_the_cache(server):
    server.faults = ["short", "changed"]
    dataset = data.find("cogs")
    assert dataset.record()["official"] == list(data.SPLITS) and server.requests == 6
    assert data.find("cogs") == dataset and server.requests == 6
    dataset.files["dev"].write_text("damaged")
    assert data.find("cogs").files["dev"].read_bytes() == FILES["dev"]


@pytest.mark.parametrize(
    "fault,cause", [("short", "cut short"), ("changed", "check sum"), ("missing", "404"), ("silent", "timed out")]
)
def test_a_failed_download_leaves_nothing(server, tmp_path, monkeypatch, fault, cause):
    server.faults = [fault] * 9
    if fault == "silent":
        monkeypatch.setattr(downloads, "TIMEOUT", 0.2)
    with pytest.raises(UserError, match=cause):
        data.find("cogs")
    assert server.requests == downloads.ATTEMPTS and not any(path.is_file() for path in tmp_path.rglob("*"))


def test_only_data_that_was_not_named_falls_back(server, capsys):
    server.faults = ["missing"] * 9
    dataset = data.find(None, "cogs")
    assert (dataset.name, dataset.benchmark) == ("builtin", None)
    assert "404" in capsys.readouterr().err


@pytest.mark.parametrize("fault,status", [("throttled", "429"), ("busy", "503")])
def test_a_busy_server_is_tried_again_and_is_no_lack_of_network(server, fault, status):
    server.faults = [fault] * 9
    with pytest.raises(UserError, match=status):
        data.find(None, "cogs")
    server.faults = [fault] * (downloads.ATTEMPTS - 1)
    assert data.find(None, "cogs").name == "cogs"


def test_a_local_copy_comes_first_and_is_not_held_to_its_check_sums(server, tmp_path, monkeypatch):
    (tmp_path / "cogs").mkdir()
    (tmp_path / "cogs/train.tsv").write_bytes(FILES["dev"] + FILES["test"])
    monkeypatch.setenv("NANOCOGS_DATA", str(tmp_path))
    dataset = data.find("cogs")
    assert len(dataset.rows("train")) == 10 and dataset.record()["official"] == [] and server.requests == 0


def test_check_sums_are_git_blob_ids():
    assert downloads.blob_id(b"hello\n") == "ce013625030ba8dba906f756967f9e9ca394464a"


def test_samples_are_fixed_and_nested():
    rows = data.find("builtin").rows("gen")
    assert set(Counter(row.category for row in data.sample(rows, 7)).values()) == {7}
    assert set(data.sample(rows, 3)) < set(data.sample(rows, 7)) == set(data.sample(rows[::-1], 7))


def test_nonce_replaces_every_form_of_the_held_out_words():
    rows = real("cogs").rows("train") + real("cogs").rows("gen")
    before, after = (
        {w for row in side for w in f"{row.sentence} {row.lf}".split()} for side in (rows, nonce.renamed(rows))
    )
    assert before - after == set(nonce.NONCE) - {"crawled"}  # which COGS never has
    assert after - before == {nonce.NONCE[word] for word in before - after}
    assert [word for word in after if word.lower().startswith(tuple(map(str.lower, nonce.NONCE)))] == ["bakery"]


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
    dataset = data.find(name)
    assert dataset.record()["official"] == list(sizes) and not data.has_lfs(dataset.rows("test"))
    assert {split: len(dataset.rows(split)) for split in dataset.files} == sizes


def test_slogs_gen_stays_locked(request, tmp_path, monkeypatch):
    local = real("slog")
    server = request.getfixturevalue("server")
    server.files = {f"/cogs_LF/{split}.tsv": local.content(split) for split in ("train", "dev", "test")}
    server.files[f"/{downloads.LOCKED}"] = local.files["gen"].read_bytes()
    monkeypatch.setitem(data.CHECKSUMS, "slog", (local.record()["checksums"]["train"], *data.CHECKSUMS["slog"][1:]))
    rows = data.find("slog").rows("gen")
    assert (
        Counter(row.category for row in rows) == dict.fromkeys({row.category for row in rows}, 1000)
        and len(rows) == 17_000
    )
    assert not any(rows[0].sentence.encode() in path.read_bytes() for path in tmp_path.rglob("*.*"))


def test_a_mirror_may_be_a_folder(server, tmp_path, monkeypatch):
    (tmp_path / "mirror/cogs").mkdir(parents=True)
    for split, content in FILES.items():
        (tmp_path / f"mirror/cogs/{split}.tsv").write_bytes(content)
    monkeypatch.setenv("NANOCOGS_URL", (tmp_path / "mirror").as_uri())
    assert len(data.find("cogs").rows("gen")) == 5


def test_official_files_are_known_with_windows_line_ends(server, tmp_path):
    for split, content in FILES.items():
        (tmp_path / f"{split}.tsv").write_bytes(content.replace(b"\n", b"\r\n"))
    record = data.find(str(tmp_path)).record()
    assert (record["benchmark"], record["official"]) == ("cogs", list(data.SPLITS))


def test_a_file_that_arrives_wrong_is_an_error_and_no_reason_to_fall_back(server):
    server.faults = ["changed"] * 9
    with pytest.raises(UserError, match="check sum"):
        data.find(None, "cogs")


def test_a_damaged_local_copy_is_named_by_file_and_line(tmp_path, monkeypatch):
    (tmp_path / "cogs").mkdir()
    (tmp_path / "cogs/train.tsv").write_bytes(b"\xef\xbb\xbf" + FILES["dev"].replace(b"\n", b"\r\n") + b"A fox .\n")
    monkeypatch.setenv("NANOCOGS_DATA", str(tmp_path))
    with pytest.raises(UserError, match="train.tsv:6: not a sentence"):
        data.find("cogs").rows("train")


@pytest.mark.parametrize("like_lengths", [False, True])
def test_an_epoch_has_each_example_once_and_can_start_anywhere(like_lengths):
    lengths = random.Random(0).choices(range(1, 90), k=1003)
    examples = [Example([i] * length, []) for i, length in enumerate(lengths)]
    drawn = [batch for batch, _ in islice(data.batches(examples, 10, 0, like_lengths), 202)]
    assert sorted(sum(drawn[:101], [])) == sorted(sum(drawn[101:], [])) == examples and drawn[:101] != drawn[101:]
    padded = sum(len(batch) * max(example.length for example in batch) for batch in drawn[:101])
    assert (padded < 1.2 * sum(lengths)) == like_lengths
    assert next(data.batches(examples, 10, 0, like_lengths, start=150))[0] == drawn[150]
    groups = data.by_length(lengths, 500, 20)
    assert sorted(sum(groups, [])) == list(range(1003))
    assert all(len(g) * lengths[g[0]] <= min(500, sum(lengths[i] for i in g) + 20) for g in groups)


def test_words_are_cut_at_punctuation_and_never_at_a_vowel_sign():
    assert data.words("Emma's well-known cat, [MASK] किताब.") == [
        "Emma's",
        "well-known",
        "cat",
        ",",
        "[MASK]",
        "किताब",
        ".",
    ]
    assert data.sentence_key("the  Cat slept.") == data.sentence_key("The cat slept .")
    assert data.sentence_key("add 1 23") != data.sentence_key("add 12 3")


@pytest.mark.parametrize(
    "sentences,inputs",
    [
        (["Ada sang .", "Who sang ?"], "words"),
        (["Ada sang.", "Who sang ?"], "as written"),
        (["mail bob.k@acme.com at 10:30 ."], "as written"),
        (["walk twice"], "as written"),
    ],
)
def test_only_text_whose_punctuation_stands_apart_is_split(sentences, inputs):
    assert data.notation_of([Row(sentence, "x", "all") for sentence in sentences]).inputs == inputs
