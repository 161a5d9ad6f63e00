"""The figures that the paper and others publish, to be shown beside ours."""

from typing import NamedTuple

DATA, SURPRISAL_DATA = "recogs_v1", "cogs"  # of the paper's Table 4, and of its Tables 1 to 3

# Tables 1 to 3: mean surprisal by (structure, depth). The paper states no unit.
SURPRISAL = {("object_pp", 1): 5.46, ("subject_pp", 1): 8.95}
SURPRISAL |= {("cp", depth): value for depth, value in enumerate((3.74, 6.86, 8.39, 9.51), 1)}
SURPRISAL |= {("pp", depth): value for depth, value in enumerate((4.75, 4.13, 4.66, 5.46, 8.56, 10.64), 1)}


class Published(NamedTuple):
    source: str
    systems: tuple[str, ...]
    percent: dict[str, tuple[float, ...]]  # by category of gen; "overall" is all of gen, and "test" all of test


TABLE_4 = Published(
    "the paper's Table 4, whose first two systems are baselines that it quotes",
    ("Kim & Linzen", "Wu et al.", "paper T5-small", "paper T5-base"),
    {
        "obj_pp_to_subj_pp": (0, 4, 22, 61),
        "cp_recursion": (0, 10, 0, 2),
        "pp_recursion": (9, 2, 0, 2),
        "subj_to_obj_proper": (54, 70, 19, 85),
        "prim_to_obj_proper": (23, 50, 29, 83),
        "prim_to_subj_proper": (24, 90, 21, 83),
        "test": (97, 93, 31, 91),
    },
)
_SLOG: dict[str, tuple[float, ...]] = {
    "PP_3": (98.7, 93.1, 98.9, 100),
    "PP_5-12": (13.1, 16.6, 20.6, 100),
    "CP_3": (55.2, 60.9, 98.1, 100),
    "CP_5-12": (0.9, 5.3, 12.1, 100),
    "center_embed_3": (0, 64.1, 50.7, 100),
    "center_embed_5-12": (0, 0, 0, 99.5),
    "PP_modif_subj": (0, 0.8, 28.9, 57.6),
    "PP_modif_iobj": (42.5, 53.8, 71.2, 90.4),
    "RC_modif_subj": (0, 0.2, 29.5, 55.8),
    "RC_modif_iobj": (34.8, 36.6, 55.0, 74.4),
    "RC_iobj_extracted": (4.7, 0, 2.5, 0),
    "Q_iobj_ditransV": (42.4, 0.4, 73.5, 41.4),
    "Q_subj_active": (97.1, 98.1, 93.3, 99.8),
    "Q_subj_passive": (31.9, 100, 15.3, 100),
    "Q_dobj_ditransV": (16.0, 98.5, 8.6, 29.4),
    "Q_modified_NPs": (17.8, 36.8, 20.8, 55.6),
    "Q_long_mv": (4.9, 24.9, 3.0, 0),
}
STRUCTURAL = ("obj_pp_to_subj_pp", "cp_recursion", "pp_recursion", *_SLOG)  # the categories that test structures
LOCKED = frozenset(_SLOG)  # those of SLOG's gen set, which its authors keep out of public text


def _baselines(transformer: list[float], lstm: list[float]) -> Published:
    """Of the six categories of Table 4, and then of all gen; or of all gen alone."""
    rows = [*list(TABLE_4.percent)[: len(lstm) - 1], "overall"]
    percent = dict(zip(rows, zip(transformer, lstm, strict=True), strict=True))
    return Published(
        "the logs of Wu, Manning and Potts (2023), as means of 5 seeds", ("Transformer", "LSTM"), {**percent}
    )


ACCURACY = {  # by data set
    DATA: TABLE_4,
    "cogs": _baselines([0, 0.2, 8.7, 76.3, 65.0, 98.6, 81.4], [0, 0, 4.9, 3.1, 17.3, 43.6, 27.6]),
    "recogs_positional_index": _baselines(
        [0, 55.9, 4.3, 85.3, 84.5, 99.3, 86.2], [0, 62.6, 11.2, 28.9, 22.4, 91.7, 48.7]
    ),
    "cogs_variable_free": _baselines([84.0], [55.0]),
    "slog": Published(
        "Table 5 of Li et al. (2023)",
        ("Transformer", "T5-base", "LLaMA", "AM-Parser"),
        _SLOG | {"overall": (27.1, 40.6, 40.1, 70.8)},
    ),
    "scan_jump": Published("Shaw et al. (2021)", ("T5-base",), {"test": (99.5,)}),
    "scan_length": Published("Shaw et al. (2021)", ("T5-base",), {"test": (14.4,)}),
}
