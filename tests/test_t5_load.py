"""Each fault in a model's files, or in getting them, ends in one line."""

import json
import os
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from conftest import script

from train_seq2seq import main


@pytest.mark.parametrize(
    "name,content,message",
    [
        ("model.safetensors", "garbage", "is corrupt"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("tokenizer.json", "{}", "not a valid tokenizer"),
        ("config.json", "{", "not valid JSON"),
        ("config.json", {"model_type": "gpt2"}, "not a T5 model"),
        ("config.json", {"d_ff": 7}, "do not fit config.json"),
        ("config.json", {"num_layers": 1}, "has no place in the model"),
        ("config.json", {"num_heads": "two"}, "num_heads = 'two'"),
        ("config.json", {"feed_forward_proj": "gated-silu"}, "gated-silu"),
    ],
)
def test_a_damaged_folder(small_t5, small_data, tmp_path, fails, name, content, message):
    path = shutil.copytree(small_t5, tmp_path / "model") / name
    if content is None:
        path.unlink()
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(json.loads(path.read_text()) | content))
    assert message in fails(main, "--model", path.parent, "--data", small_data, "--out", tmp_path / "run")


@pytest.mark.parametrize(
    "fault,message",
    [("offline", "HF_HUB_OFFLINE"), ("no network", "no network"), ("unknown", "no such folder or model")],
)
def test_a_hub_that_does_not_deliver(small_data, tmp_path, fault, message):
    class Missing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Missing) as server, socket.socket() as deaf:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        deaf.bind(("127.0.0.1", 0))  # ours, and not listening
        port = server.server_port if fault == "unknown" else deaf.getsockname()[1]
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        env |= {"no_proxy": "127.0.0.1", "HF_HUB_OFFLINE": str(int(fault == "offline"))}
        command = script("train_seq2seq", "--model", "someone/t5", "--data", small_data)
        done = subprocess.run(command, env=os.environ | env, cwd=tmp_path, capture_output=True, text=True)
        server.shutdown()
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and message in done.stderr
