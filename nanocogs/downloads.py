"""The published data sets: where each is, and its check sums."""

import http.client
import os
import time
import urllib.request
from pathlib import Path

from nanocogs.cli import UserError, notice
from nanocogs.files import atomic
from nanocogs.identity import blob_id

SPLITS = ("train", "dev", "test", "gen")
ATTEMPTS = 3  # for each download
PAUSE = 1.0  # seconds before the second attempt, and twice that before the third
TIMEOUT = 20  # seconds without an answer
MAX_BYTES = 2**28  # ReCOGS's largest file has a quarter of that

RECOGS = "https://raw.githubusercontent.com/frankaging/ReCOGS/1b6eca8ff4dca5fd2fb284a7d470998af5083beb"
SLOG = "https://raw.githubusercontent.com/bingzhilee/SLOG/1c55df85006d58b842520c79dcb8e1b43df2836f/data"
SCAN = "https://raw.githubusercontent.com/brendenlake/SCAN/c4b756cbc010d75c912f16c42c8f15dc6b7e6c8f"
LOCKED = "generalization_sets.zip"  # SLOG's gen set, which its authors lock to keep it out of training corpora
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


class Unreachable(UserError):
    """Nothing arrived, as when there is no network."""


def blob_ids(content: bytes) -> set[str]:
    """As it is, and as it was before git on Windows checked it out."""
    return {blob_id(content), blob_id(content.replace(b"\r\n", b"\n"))}


def fetch(name: str) -> Path:
    """A data set's folder: under $NANOCOGS_DATA, or else in the cache, into which it is downloaded."""
    root = os.environ.get("NANOCOGS_DATA")
    if root and any((Path(root) / name).glob("*")):
        return Path(root) / name
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nanocogs" / name
    repository, pattern = SOURCES[name]
    for split, checksum in zip(SPLITS, CHECKSUMS[name], strict=True):
        source = LOCKED if (name, split) == ("slog", "gen") else pattern.format(split)
        path = cache / Path(source).name
        if checksum and not (path.is_file() and blob_id(path.read_bytes()) == checksum):
            download(f"{os.environ.get('NANOCOGS_URL', repository)}/{source}", path, checksum)
    return cache


def download(url: str, path: Path, checksum: str) -> None:
    answered = False
    for attempt in range(ATTEMPTS):
        time.sleep(attempt * PAUSE)
        try:
            with urllib.request.urlopen(url, timeout=TIMEOUT) as response:
                answered = True
                content = response.read(MAX_BYTES)
        except (OSError, ValueError, http.client.HTTPException) as error:
            status = getattr(error, "code", 0)
            answered |= status == 429 or status >= 500  # a server that is busy is no lack of network
            cause = str(error)
            continue
        if blob_id(content) == checksum:
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic(path) as scratch:
                scratch.write_bytes(content)
            return notice(f"downloaded {path}")
        cause = "its check sum is wrong, so it was cut short or altered"
    fault = UserError if answered else Unreachable
    raise fault(f"cannot download {url}: {cause} (NANOCOGS_DATA can name a folder that holds a copy)")
