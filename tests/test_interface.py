"""Every public name, argument and flag of a release is still there. interface.py took the list."""

import json

import pytest
from conftest import ROOT
from interface import flags, parameters, resolve

RELEASED = json.loads((ROOT / "tests/format1/interface.json").read_text())


def accepts(now, then):
    """Each call that fitted the old parameters fits the new."""
    now, then = (now[:-1], then[:-1]) if now[-1:] == then[-1:] == ["changes"] else (now, then)  # **changes
    kept = len(now) >= len(then) and all(new in (old, old + "=") for old, new in zip(then, now, strict=False))
    return kept and all(new.endswith("=") or new.startswith("*") for new in now[len(then) :])


def test_names_and_arguments():
    found = {name: (parameters(resolve(name)), then) for name, then in RELEASED.items() if name != "flags"}
    assert {name: pair for name, pair in found.items() if pair[1] is not None and not accepts(*pair)} == {}


@pytest.mark.parametrize("script", RELEASED["flags"])
def test_flags_keep_their_defaults_and_choices(script):
    now = flags(script)
    for flag, (default, choices) in RELEASED["flags"][script].items():
        assert now[flag][0] == default and set(choices) <= set(now[flag][1]), flag
