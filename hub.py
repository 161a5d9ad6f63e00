"""A model's files, from a folder or from the Hugging Face hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cli import QUIET, UserError, os_fault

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
    if None not in cached:  # the cache has a note that the hub lacks each of them
        raise UserError(f"cannot get {wanted} of {source}: {HUB_FAULTS['EntryNotFoundError']}")
    if hub.constants.HF_HUB_OFFLINE:
        raise UserError(f"{wanted} of {source} is not in the cache, and HF_HUB_OFFLINE is set")
    for filename in filenames:
        try:
            with _quiet_client():
                return Path(hub.hf_hub_download(source, filename, etag_timeout=10))
        except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
            cause = hub_fault(error)
        if cause != HUB_FAULTS["EntryNotFoundError"]:  # another file would only hide this fault
            break
    raise UserError(f"cannot get {wanted} of {source}: {cause}")


@contextmanager
def _quiet_client() -> Iterator[None]:
    """The client's retries would bury our one line. Under the Python API it shows no progress either."""
    from huggingface_hub import logging, utils

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hide_progress = QUIET.get() and not utils.are_progress_bars_disabled()
    if hide_progress:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if hide_progress:
            utils.enable_progress_bars()


def hub_fault(error: BaseException) -> str:
    """Why a download failed, in a user's words."""
    kinds = [kind.__name__ for kind in type(error).__mro__]
    if "LocalEntryNotFoundError" in kinds and error.__cause__:  # the client wraps most faults of a request in this
        return hub_fault(error.__cause__)
    for kind, cause in HUB_FAULTS.items():
        if kind in kinds:
            return cause
    response = getattr(error, "response", None)
    if response is not None and response.status_code == 404:  # a mirror's lacks the hub's own error code
        return HUB_FAULTS["EntryNotFoundError"]
    if response is not None:
        advice = ": access is refused; check HF_TOKEN and any proxy" if response.status_code in (401, 403) else ""
        return f"the hub answered with status {response.status_code}{advice}"
    if "TransportError" in kinds or isinstance(error, ConnectionError | TimeoutError):
        return f"no network ({kinds[0]})"
    if isinstance(error, OSError) and error.errno:
        return f"the cache cannot be written ({os_fault(error)}); HF_HOME names another folder"
    return f"{kinds[0]}: {error}"


def revision(source: str) -> str | None:
    """The hub's commit that `source` was fetched at."""
    return None if Path(source).is_dir() else fetch(source, "config.json").parent.name
