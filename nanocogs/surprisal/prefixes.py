"""Texts that open alike share the work: a model that reads from left to right needs each distinct prefix only once."""

from collections.abc import Iterator, Sequence
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Tree(NamedTuple):
    """A node is a prefix, and stands after its parent. Node 0 is the start token alone."""

    ids: list[int]  # each node's last token
    parents: list[int]
    paths: dict[int, list[int]]  # for each of its rows, the node that predicts each token

    def sees(self) -> Tensor:
        """(nodes, nodes): each node sees itself and its ancestors."""
        sees = np.eye(len(self.ids), dtype=bool)
        for node, parent in enumerate(self.parents):
            sees[node] |= sees[parent]
        return torch.from_numpy(sees)


def trees(rows: Sequence[list[int]], start: int, max_nodes: int) -> Iterator[Tree]:
    """In sorted order, a row has the most in common with the one before it."""
    tree, path, before = Tree([start], [0], {}), [0], list[int]()
    for i in sorted(range(len(rows)), key=rows.__getitem__):
        fed = rows[i][:-1]
        shared = len(commonprefix([before, fed]))
        if tree.paths and len(tree.ids) + len(fed) - shared > max_nodes:
            yield tree
            tree, shared = Tree([start], [0], {}), 0
        path, before = path[: 1 + shared], fed
        for token in fed[shared:]:
            tree.parents.append(path[-1])
            path.append(len(tree.ids))
            tree.ids.append(token)
        tree.paths[i] = path[: len(rows[i])]
    if tree.paths:
        yield tree
