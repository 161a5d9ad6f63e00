"""The figures and settings that Jabbar and Kapur publish, to be shown beside ours."""

from typing import Any

# Tables 1 to 3: mean surprisal by (structure, depth). The paper states no unit.
SURPRISAL = {("object_pp", 1): 5.46, ("subject_pp", 1): 8.95}
SURPRISAL |= {("cp", depth): value for depth, value in enumerate((3.74, 6.86, 8.39, 9.51), 1)}
SURPRISAL |= {("pp", depth): value for depth, value in enumerate((4.75, 4.13, 4.66, 5.46, 8.56, 10.64), 1)}

DATA, SURPRISAL_DATA = "recogs_v1", "cogs"  # of Table 4, and of Tables 1 to 3
EXAMPLES = 4 * 135_547  # that each of its T5s was trained on

# Table 4: per cent correct. The first two systems are the baselines that the paper quotes.
SYSTEMS = ("Kim & Linzen", "Wu et al.", "paper T5-small", "paper T5-base")
ACCURACY = {
    "obj_pp_to_subj_pp": (0, 4, 22, 61),
    "cp_recursion": (0, 10, 0, 2),
    "pp_recursion": (9, 2, 0, 2),
    "subj_to_obj_proper": (54, 70, 19, 85),
    "prim_to_obj_proper": (23, 50, 29, 83),
    "prim_to_subj_proper": (24, 90, 21, 83),
    "test": (97, 93, 31, 91),
}
STRUCTURAL = ("obj_pp_to_subj_pp", "cp_recursion", "pp_recursion")

# The flags of the paper's recipes, by kind of run. It states epochs, rate and batch size; the rest is our reading.
BERT = "google/bert_uncased_L-2_H-128_A-2"
_UNSTATED: dict[str, Any] = {"max_steps": None, "minutes": None, "warmup": 0.0, "dropout": 0.1, "like_lengths": False}
_UNSTATED |= {"position_lr": None, "weight_decay": 0.0, "clip": 1.0, "keep": "best"}
_RECIPES: dict[str, dict[str, Any]] = {
    "mlm": {"epochs": 3, "lr": 5e-5, "batch_size": 128, **_UNSTATED, "patience": 0},
    "parser": {"epochs": 4, "lr": 3e-4, "batch_size": 64, **_UNSTATED, "patience": 3, "trim_vocab": False},
}


def departures(record: dict[str, Any]) -> dict[str, Any]:
    """The flags in which a run differs from the paper's recipe."""
    flags = record["flags"]
    return {key: flags[key] for key, value in _RECIPES[record["kind"]].items() if flags.get(key, value) != value}
