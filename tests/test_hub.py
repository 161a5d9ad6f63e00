"""Downloads, from a hub on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants, utils

from nanocogs.cli import QUIET, UserError
from nanocogs.hub import fetch


class Hub(BaseHTTPRequestHandler):
    """A file's name is the status that it gets."""

    faults = []
    commit = "c"

    def do_HEAD(self):
        name = self.path.rpartition("/")[2]
        status = Hub.faults.pop() if Hub.faults else int(name) if name.isdecimal() else 404
        self.send_response(status)
        if status in (401, 404):
            self.send_header("X-Error-Code", "EntryNotFound" if status == 404 else "RepoNotFound")
        if status == 429:
            self.send_header("Retry-After", "0")
        for name, value in {"X-Repo-Commit": Hub.commit * 40, "ETag": f'"{Hub.commit}"', "Content-Length": "2"}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"{}")

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        huggingface_hub.close_session()  # a client keeps the proxies that it was made with
        yield tmp_path / "cache"
        huggingface_hub.close_session()
        server.shutdown()


def test_the_first_file_that_can_be_had_is_taken():
    with pytest.raises(UserError, match="status 403"):
        fetch("someone/t5", "403", "404")
    with pytest.raises(UserError, match="has no 404"):
        fetch("someone/t5", "404")
    assert fetch("someone/t5", "404", "200").read_text() == "{}"


def test_a_cache_that_cannot_be_written(cache):
    cache.write_text("a file in the folder's place")
    with pytest.raises(UserError, match="cannot get 200 of someone/t5.*Not a directory"):
        fetch("someone/t5", "200")


def test_a_quiet_download_needs_no_new_client_and_leaves_its_settings(monkeypatch, capsys):
    disable = utils.disable_progress_bars
    monkeypatch.setattr(utils, "disable_progress_bars", lambda: disable() and None)  # before 1.11, it gives None
    before, token = (utils.are_progress_bars_disabled(), huggingface_hub.logging.get_verbosity()), QUIET.set(True)
    try:
        assert fetch("someone/t5", "200").read_text() == "{}"
    finally:
        QUIET.reset(token)
    assert (utils.are_progress_bars_disabled(), huggingface_hub.logging.get_verbosity()) == before
    assert capsys.readouterr() == ("", "")


def test_a_file_that_is_known_to_be_missing_needs_no_network(monkeypatch):
    for offline in False, True:
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        with pytest.raises(UserError, match="has no 404"):
            fetch("someone/t5", "404")


def test_a_model_that_is_not_there_and_a_name_that_is_none():
    with pytest.raises(UserError, match="no such folder or model"):
        fetch("someone/t5", "401")
    with pytest.raises(UserError, match="neither a folder nor a model name"):
        fetch("no/such/folder", "200")


def test_a_cached_file_is_checked_again_and_serves_when_the_hub_does_not(monkeypatch):
    first = fetch("someone/t5", "200")
    monkeypatch.setattr(Hub, "commit", "d")
    second = fetch("someone/t5", "200")
    assert (first.parent.name, second.parent.name) == ("c" * 40, "d" * 40)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch("someone/t5", "200") == second
    assert fetch("someone/t5", "tokenizer.json", "200") == second
    with pytest.raises(UserError, match="cannot get 201 .*HF_HUB_OFFLINE"):
        fetch("someone/t5", "201")


def test_a_wait_for_the_rate_limit_is_not_silent(monkeypatch, caplog):
    monkeypatch.setattr(Hub, "faults", [429, 429])
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.setattr(huggingface_hub.logging.get_logger(), "propagate", True)
    assert fetch("someone/t5", "200").exists() and "429" in caplog.text
