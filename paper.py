"""The figures that Jabbar and Kapur publish, to be shown beside ours."""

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
