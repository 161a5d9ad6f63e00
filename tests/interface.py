"""Describe a checkout's public names, arguments and flags. Each release's interface.json is this, run on that release:

python tests/interface.py CHECKOUT
"""

import argparse
import ast
import inspect
import json
import pkgutil
import sys
from pathlib import Path
from unittest import mock


def parameters(function):
    """Each as `name`, `name=` if it has a default, `*name` or `**name`."""
    if not callable(function):
        return None
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # a builtin
        return None
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [stars.get(p.kind, "") + p.name + "=" * (p.default is not p.empty) for p in found]


def defined(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                yield from (n.id for n in ast.walk(target) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))


def members(value, modules):
    """A class's methods and attributes, with those that it inherits from the project's other classes."""
    bases = [base for base in value.__mro__ if base.__module__ in modules] if inspect.isclass(value) else []
    return sorted({name for base in bases for name in vars(base) if not name.startswith("_")})


def resolve(path):
    return pkgutil.resolve_name(path)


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
    root, names, scripts = Path(sys.argv[1]), {}, {}
    files = {file.stem: file for file in sorted(root.glob("[!_]*.py"))}
    files |= {f"systems.{file.stem}".removesuffix(".__init__"): file for file in sorted(root.glob("systems/*.py"))}
    for module, file in files.items():
        for name in (name for name in defined(ast.parse(file.read_text()).body) if not name.startswith("_")):
            path = f"{module}.{name}"
            for each in path, *(f"{path}.{member}" for member in members(resolve(path), files)):
                names[each] = parameters(resolve(each))
        if "@command\n" in file.read_text():
            scripts[module] = flags(module)
    lines = ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in (names | {"flags": scripts}).items())
    print(f"{{\n{lines}\n}}")
