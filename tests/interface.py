"""Describe a checkout's public names, arguments and flags. tests/format1/interface.json is this, run on 3e1e1d3:

python tests/interface.py CHECKOUT
"""

import argparse
import ast
import importlib
import inspect
import json
import sys
from pathlib import Path
from unittest import mock


def parameters(function):
    """Each as `name`, `name=` if it has a default, or `*name`."""
    if not callable(function):
        return None
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # a builtin
        return None
    return ["*" * (p.kind == p.VAR_POSITIONAL) + p.name + "=" * (p.default is not p.empty) for p in found]


def defined(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
            if isinstance(node, ast.ClassDef):
                yield from (f"{node.name}.{part.name}" for part in node.body if isinstance(part, ast.FunctionDef))
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                yield from (n.id for n in ast.walk(target) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))


def resolve(path):
    module, *names = path.split(".")
    found = importlib.import_module(module)
    for name in names:
        found = getattr(found, name)
    return found


def flags(script):
    """Each flag's default and choices."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=LookupError) as parse:
        try:
            resolve(f"{script}.main")([])
        except LookupError:
            actions = parse.call_args.args[0]._actions
    return {name: [str(a.default), list(a.choices or [])] for a in actions for name in a.option_strings or [a.dest]}


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    names, scripts = {}, {}
    for file in sorted(Path(sys.argv[1]).glob("*.py")):
        for name in defined(ast.parse(file.read_text()).body):
            if "._" not in f".{name}":
                names[f"{file.stem}.{name}"] = parameters(resolve(f"{file.stem}.{name}"))
        if "@command\n" in file.read_text():
            scripts[file.stem] = flags(file.stem)
    lines = ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in (names | {"flags": scripts}).items())
    print(f"{{\n{lines}\n}}")
