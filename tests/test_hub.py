"""Downloads, from a hub on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants, utils

from cli import QUIET, UserError
from hub import fetch


class Hub(BaseHTTPRequestHandler):
    """A file's name is the status that it gets."""

    def do_HEAD(self):
        status = int(self.path.rpartition("/")[2])
        self.send_response(status)
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        for name, value in {"X-Repo-Commit": "c" * 40, "ETag": '"e"', "Content-Length": "2"}.items():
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


def test_only_a_missing_file_leads_on_to_the_next():
    with pytest.raises(UserError, match="status 403: access is refused"):
        fetch("someone/t5", "403", "404")
    with pytest.raises(UserError, match="no such file"):
        fetch("someone/t5", "404")
    assert fetch("someone/t5", "404", "200").read_text() == "{}"


def test_a_cache_that_cannot_be_written(cache):
    cache.write_text("a file in the folder's place")
    with pytest.raises(UserError, match="the cache cannot be written.*HF_HOME"):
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
        with pytest.raises(UserError, match="no such file"):
            fetch("someone/t5", "404")
