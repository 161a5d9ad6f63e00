"""A model's files, from a folder or from the Hugging Face hub, whose own client keeps the cache."""

from pathlib import Path

from nanocogs.cli import QUIET, UserError

OTHER_LAYOUTS = {  # a file that a model may have in place of what we read, and what to do about it
    "adapter_config.json": "it is a PEFT adapter: merge it into its base model with merge_and_unload(), and save that",
    "pytorch_model.bin": "its weights are a pickle: load them with transformers, and call save_pretrained(FOLDER)",
    "spiece.model": "it has only spiece.model: load it with AutoTokenizer, and call save_pretrained(FOLDER)",
}


def fetch(source: str, *filenames: str) -> Path:
    """The first of `filenames` that the folder or hub repository `source` has."""
    faults = []
    for filename in filenames:
        try:
            if path := find(source, filename):
                return path
        except UserError as fault:  # without a network, a later one may be in the cache
            faults.append(fault)
    if faults:
        raise faults[0]
    others = ["spiece.model"] if "tokenizer.json" in filenames else ["adapter_config.json", "pytorch_model.bin"]
    advice = [OTHER_LAYOUTS[name] for name in others if _exists(source, name)]
    raise UserError("; ".join([f"{source} has no {filenames[0]}", *advice[:1]]))


def find(source: str, filename: str) -> Path | None:
    """The file, or None if the model has no such file."""
    if Path(source).is_dir():
        return Path(source, filename) if Path(source, filename).is_file() else None
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache, utils

    hide_progress = QUIET.get() and not utils.are_progress_bars_disabled()
    if hide_progress:
        utils.disable_progress_bars()
    try:
        return Path(hf_hub_download(source, filename))
    except errors.HFValidationError as error:
        raise UserError(f"{source} is neither a folder nor a model name") from error
    except errors.RepositoryNotFoundError as error:
        cause = "there is no such folder or model, or it is private or gated, and needs HF_TOKEN"
        raise UserError(f"cannot get {source}: {cause}") from error
    except Exception as error:  # the client raises its own errors, and those of its HTTP library
        fault = error.__cause__ or error
        status = getattr(getattr(fault, "response", None), "status_code", None)
        known_missing = try_to_load_from_cache(source, filename) is not None  # the cache notes that too
        if status == 404 or known_missing:
            return None
        cause = f"the hub answered with status {status}" if status else " ".join(str(fault).split())
        raise UserError(f"cannot get {filename} of {source}: {cause}") from error
    finally:
        if hide_progress:
            utils.enable_progress_bars()


def _exists(source: str, filename: str) -> bool:
    """Without a download."""
    if Path(source).is_dir():
        return Path(source, filename).is_file()
    from huggingface_hub import file_exists

    try:
        return file_exists(source, filename)
    except Exception:  # it is only for advice
        return False


def revision(source: str | None) -> str | None:
    """The hub's commit that `source` was fetched at."""
    return None if not source or Path(source).is_dir() else fetch(source, "config.json").parent.name
