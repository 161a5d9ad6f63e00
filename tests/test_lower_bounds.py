"""The oldest version of each dependency that pyproject.toml admits. Only torch, which can be gigabytes, is today's."""

import json
import re
import sys
import tomllib
from importlib.metadata import version

import pytest
from conftest import ROOT, hub
from test_install import run
from test_layout import clone

pytestmark = pytest.mark.slow


def test_lower_bounds(tmp_path, monkeypatch, small_data):
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pins = dict(re.match(r"([\w-]+)>=([\d.]+)", requirement).groups() for requirement in wanted)
    pins["torch"] = version("torch").split("+")[0]
    python, source = tmp_path / "env/bin/python", tmp_path / "clone"
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(python, "-m", "pip", "install", "--no-compile", *(f"{name}=={pin}" for name, pin in pins.items()))
    clone(source)

    bert = hub("google/bert_uncased_L-2_H-128_A-2")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))  # so that the API has to download it
    code = f"import nanocogs; print(type(nanocogs.load({bert!r})).__name__)"
    assert run(python, "-c", code, cwd=source) == "LanguageModel\n"
    assert list((tmp_path / "cache").rglob("model.safetensors"))

    flags = "--size", "tiny", "--max-steps", 2, "--data", small_data, "--out", tmp_path / "run"
    run(python, source / "train_seq2seq.py", *flags)
    flags = "--run", tmp_path / "run", "--split", "test", "--limit", 2, "--max-length", 20, "--json"
    assert json.loads(run(python, source / "evaluate.py", *flags))["overall"]["total"] == 2
