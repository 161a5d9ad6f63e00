"""A model's files, from a folder or from the Hugging Face hub."""

from contextlib import nullcontext
from pathlib import Path

from cli import QUIET, UserError

HUB_FAULTS = {  # by the name of the error that the hub's client raises
    "GatedRepoError": "it is gated: accept its terms on the hub, and set HF_TOKEN",
    "RepositoryNotFoundError": "there is no such folder or model, or it is private",
    "LocalEntryNotFoundError": "it is not in the cache, and there is no network",
    "EntryNotFoundError": "the model has no such file",
}


def fetch(source: str, *filenames: str) -> Path:
    """The first of `filenames` that the folder or hub repository `source` has."""
    wanted = " or ".join(filenames)
    if Path(source).is_dir():
        for filename in filenames:
            if (Path(source) / filename).is_file():
                return Path(source) / filename
        raise UserError(f"{source} has no {wanted}")
    import huggingface_hub as hub

    try:
        cached = [hub.try_to_load_from_cache(source, filename) for filename in filenames]
    except ValueError as error:
        raise UserError(f"{source} is neither a folder nor a model name") from error
    if found := [path for path in cached if isinstance(path, str)]:
        return Path(found[0])
    if hub.constants.HF_HUB_OFFLINE:
        raise UserError(f"{wanted} of {source} is not in the cache, and HF_HUB_OFFLINE is set")
    verbosity = hub.logging.get_verbosity()
    hub.logging.set_verbosity_error()  # its retries would bury our one line
    try:
        for filename in filenames:
            try:
                with hub.utils.disable_progress_bars() if QUIET.get() else nullcontext():
                    return Path(hub.hf_hub_download(source, filename, etag_timeout=10))
            except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
                cause = hub_fault(error)
    finally:
        hub.logging.set_verbosity(verbosity)
    raise UserError(f"cannot get {wanted} of {source}: {cause}")


def hub_fault(error: BaseException) -> str:
    kinds = [kind.__name__ for kind in type(error).__mro__]
    response = getattr(error.__cause__ if "LocalEntryNotFoundError" in kinds else None, "response", None)
    if response is None and (known := [cause for name, cause in HUB_FAULTS.items() if name in kinds]):
        return known[0]
    response = getattr(error, "response", response)
    return f"no network ({kinds[0]})" if response is None else f"the hub answered with status {response.status_code}"


def revision(source: str) -> str | None:
    """The hub's commit that `source` was fetched at."""
    return None if Path(source).is_dir() else fetch(source, "config.json").parent.name
