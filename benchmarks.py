"""Where a data set's files are, on disk or to download; and the figures that others have published on it."""

import hashlib
import http.client
import os
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import NamedTuple

import paper
from cli import UserError, atomic, notice

SPLITS = ("train", "dev", "test", "gen")
PARALLEL = {"src": "tgt", "source": "target", "in": "out", "input": "output"}  # train.src goes with train.tgt
ATTEMPTS = 3  # for each download
TIMEOUT = 20  # seconds without an answer
_MAX_DOWNLOAD = 2**30  # bytes

RECOGS = "https://raw.githubusercontent.com/frankaging/ReCOGS/1b6eca8ff4dca5fd2fb284a7d470998af5083beb"
SLOG = "https://raw.githubusercontent.com/bingzhilee/SLOG/1c55df85006d58b842520c79dcb8e1b43df2836f/data"
SCAN = "https://raw.githubusercontent.com/brendenlake/SCAN/c4b756cbc010d75c912f16c42c8f15dc6b7e6c8f"

# SLOG's authors lock its gen set, with a public password, to keep it out of text that models are trained on.
LOCKED, LOCKED_MEMBER, PASSWORD = "generalization_sets.zip", "generalization_sets/gen_cogsLF.tsv", b"SLOG"
OLD_COGS_GEN = "dd70680b94252c4ae52ba54de85245a9c6cc1bc9"  # still in several public repositories

# name -> (repository, the path of a split's file in it)
SOURCES = {name: (RECOGS, name + "/{}.tsv") for name in ("cogs", "recogs_v1", "recogs_v2", "recogs_positional_index")}
SOURCES |= {
    "cogs_variable_free": (RECOGS, "variable_free/{}.tsv"),
    "slog": (SLOG, "cogs_LF/{}.tsv"),
    "scan_simple": (SCAN, "simple_split/tasks_{}_simple.txt"),
    "scan_jump": (SCAN, "add_prim_split/tasks_{}_addprim_jump.txt"),
    "scan_length": (SCAN, "length_split/tasks_{}_length.txt"),
}
CHECKSUMS = {  # git blob ids of train, dev, test and gen; empty where there is no such file
    "cogs": (
        "eb101d5755415c4eea7071fb37d32ed56e610ef8",
        "a1b43fa194defad85fe8e3bbcfbae2f6d10e56ee",
        "0a954e9bde5089a186241f5cbf627bb7b2faef7b",
        "a54a3c9b5f46464daf9b10fc6df7133796f1f293",
    ),
    "recogs_v1": (
        "10310c9979147932da155ae59ffde952d8859fd9",
        "0b1a62cab59051d28c0fa990be732ac95c930064",
        "93a5e13d4c26611b0c0afad3c81cd10734cac47f",
        "97891090f40c8c97dcf47b4dde82b18ac9a59190",
    ),
    "recogs_v2": (
        "00f417bd1b842c39af407aec3d5c4af38dd85513",
        "7917de48c9a1ab6bdc223cf96be635cded0fd053",
        "b0f5d77d6d3449725c5ca7ef47c0d77caf0cb77a",
        "55ba4299dfb120816b3598e4e8e186c05df323f8",
    ),
    "recogs_positional_index": (
        "249c6500b0b3164241a1ac9956dd21c88329b309",
        "ed9bfbfd2311c4c748195c8cf0b475de09bd7756",
        "db5ac37b148d926f20c51c20aaa2e0852ad3596d",
        "e975fba6db19d81b759bc08b7ea217ea14e259f3",
    ),
    "cogs_variable_free": (
        "1ee8427791fb7273e8997c9aa48b47a363b292a3",
        "e2f7f19be3a2d6ba790a3188853f34c1895151af",
        "0dec78a69905c3a62a349da00eda6f0bde5a8bfe",
        "72f4e697d22eeb4acd46d019fc8c4061eda94314",
    ),
    "slog": (
        "16e325933c5370a587ac1a8a61d15c7c3663d973",
        "0390cee7b20a0880641ced22abba610f53494a01",
        "c1f761d8298bb78c052c97a9470552d02698d591",
        "3ad76c5ad2a1662aee7eb0bb46a7bf5fbabbde1f",
    ),
    "scan_simple": ("26cf5116d94e771782320de2d250235c31af4248", "", "e42193a1765705df196aa6f0b316dda20ec2a254", ""),
    "scan_jump": ("87ed95fdc6851931ac9bf2f8932f245e75352ea5", "", "242eb2c7effc8673010868b854bc8e0a4c42c42c", ""),
    "scan_length": ("c7f4a9d5a3ab8ceb177505a906c17bdd0a81697b", "", "cf40333a2e7eedd12305c5dae5ff6739a6e452ee", ""),
}


def blob_id(content: bytes) -> str:
    """The check sum that git gives a file."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def blob_ids(content: bytes) -> set[str]:
    """As it is, and as it was before git on Windows checked it out."""
    return {blob_id(content), blob_id(content.replace(b"\r\n", b"\n"))}


def with_test_file(content: bytes) -> str | None:
    """The published data set whose test file this is, if any."""
    ids = blob_ids(content)
    return next((name for name, checksums in CHECKSUMS.items() if ids & set(checksums)), None)


def split_files(folder: Path) -> dict[str, Path]:
    """The file of each split that a folder has; of parallel files, the sources. The last one found wins."""
    files = {"gen": folder / LOCKED} if (folder / LOCKED).is_file() else {}
    for split in SPLITS:
        stems = ("val", "valid", "dev") if split == "dev" else (split,)
        names = [name for stem in stems for side in PARALLEL for name in (f"{stem}.{side}", f"{side}-{stem}.txt")]
        names += [f"tasks_{split}_*.txt", *(f"{split}.{end}" for end in ("txt", "json", "jsonl", "csv", "tsv"))]
        for name in names:
            for found in sorted(folder.glob(f"{name}.gz")), sorted(folder.glob(name)):
                if len(found) > 1:
                    raise UserError(f"{found[0]} and {found[1].name} could each be {split}: keep one in the folder")
                if found and found[0].is_file():
                    files[split] = found[0]
    return files


def fetch(name: str) -> dict[str, Path]:
    """A published data set's files: from $NANOCOGS_DATA, or else from the cache, into which they are downloaded."""
    root = os.environ.get("NANOCOGS_DATA")
    if root and (files := split_files(Path(root) / name)):
        return files
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nanocogs" / name
    repository, pattern = SOURCES[name]
    for split, checksum in zip(SPLITS, CHECKSUMS[name], strict=True):
        source = LOCKED if (name, split) == ("slog", "gen") else pattern.format(split)
        path = cache / Path(source).name
        if checksum and not (path.is_file() and blob_id(path.read_bytes()) == checksum):
            download(f"{os.environ.get('NANOCOGS_URL', repository)}/{source}", path, checksum)
    return split_files(cache)


def download(url: str, path: Path, checksum: str) -> None:
    for attempt in range(ATTEMPTS):
        time.sleep(attempt / 2)
        try:
            with urllib.request.urlopen(url, timeout=TIMEOUT) as response:
                content = bytearray()
                deadline = time.monotonic() + 30 * TIMEOUT
                while len(content) <= _MAX_DOWNLOAD and (chunk := response.read1(2**20)):
                    content += chunk
                    if time.monotonic() > deadline:
                        raise TimeoutError("timed out")
                cause = "it was cut short" if getattr(response, "length", 0) else "its check sum is wrong"
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = str(error.reason if type(error) is urllib.error.URLError else error)
            continue
        if blob_id(bytes(content)) == checksum:
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic(path) as scratch:
                scratch.write_bytes(content)
            return notice(f"downloaded {path}")
    raise UserError(f"cannot download {url}: {cause} (NANOCOGS_DATA can name a folder that holds a copy)")


class Published(NamedTuple):
    source: str
    systems: tuple[str, ...]
    percent: dict[str, tuple[float | str, ...]]  # by category of gen; "overall" is all of gen, and "test" all of test


def _baselines(*columns: tuple[float, ...]) -> Published:
    rows = [name for name in paper.ACCURACY if name != "test"] + ["overall"]
    figures = dict(zip(rows[-len(columns[0]) :], zip(*columns, strict=True), strict=True))
    return Published("the logs of Wu, Manning and Potts (2023), as means of 5 seeds", ("Transformer", "LSTM"), figures)


def _scan(percent: float) -> Published:
    return Published("Shaw et al. (2021)", ("T5-base",), {"test": (percent,)})


SLOG_FIGURES: dict[str, tuple[float | str, ...]] = {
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
STRUCTURAL = (*paper.STRUCTURAL, *SLOG_FIGURES)
PUBLISHED = {
    paper.DATA: Published("the paper's Table 4", paper.SYSTEMS, dict(paper.ACCURACY)),
    "cogs": _baselines((0, 0.2, 8.7, 76.3, 65.0, 98.6, 81.4), (0, 0, 4.9, 3.1, 17.3, 43.6, 27.6)),
    "recogs_positional_index": _baselines(
        (0, 55.9, 4.3, 85.3, 84.5, 99.3, 86.2), (0, 62.6, 11.2, 28.9, 22.4, 91.7, 48.7)
    ),
    "cogs_variable_free": _baselines((84.0,), (55.0,)),
    "slog": Published(
        "Table 5 of Li et al. (2023)",
        ("Transformer", "T5-base", "LLaMA", "AM-Parser"),
        SLOG_FIGURES | {"overall": (27.1, 40.6, 40.1, 70.8)},
    ),
    "scan_jump": _scan(99.5),
    "scan_length": _scan(14.4),
}
