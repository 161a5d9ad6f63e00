"""Every public name, argument and flag of a release is still there. interface.py took the list."""

import json

import pytest
from conftest import ROOT
from interface import flags, parameters, resolve

RELEASES = {"3e1e1d3": "tests/format1/interface.json", "c84d912": "tests/c84d912/interface.json"}
RELEASED = {release: json.loads((ROOT / path).read_text()) for release, path in RELEASES.items()}


def accepts(now, then):
    """Each call that fitted the old parameters fits the new."""
    if now and then and now[-1] in (then[-1], f"**{then[-1]}") and now[-1].startswith("**"):  # 3e1e1d3's has no stars
        now, then = now[:-1], then[:-1]
    kept = len(now) >= len(then) and all(new in (old, old + "=") for old, new in zip(then, now, strict=False))
    return kept and all(new.endswith("=") or new.startswith("*") for new in now[len(then) :])


@pytest.mark.parametrize("release", RELEASES)
def test_names_and_arguments(release):
    found = {name: (parameters(resolve(name)), then) for name, then in RELEASED[release].items() if name != "flags"}
    assert {name: pair for name, pair in found.items() if pair[1] is not None and not accepts(*pair)} == {}


@pytest.mark.parametrize("release,script", [(name, script) for name in RELEASES for script in RELEASED[name]["flags"]])
def test_flags_keep_their_defaults_and_choices(release, script):
    now = flags(script)
    for flag, (default, choices) in RELEASED[release]["flags"][script].items():
        assert now[flag][0] == default and set(choices) <= set(now[flag][1]), flag
