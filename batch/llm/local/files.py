"""Turn `local` or `local:PATH` into a GGUF file on disk."""

import os
import shutil
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from batch.core.errors import Refused

REPOSITORY = "ibm-granite/granite-4.0-350m"
REVISION = "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"
SOURCE_FILES = ("config.json", "chat_template.jinja", "tokenizer.json", "model.safetensors")
FILE_NAME = f"granite-4.0-350m-{REVISION[:8]}-Q8_0.gguf"
BYTES_TO_BUILD = 1_100_000_000


def is_local(model: str) -> bool:
    return model == "local" or model.startswith("local:")


def model_file(model: str, say: Callable[[str], None]) -> Path:
    """The model's GGUF file. The default model is downloaded and converted on first use."""
    _require("xllamacpp")
    if model != "local":
        return _own_file(model.removeprefix("local:"))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "spawn-agents"
    path = cache / FILE_NAME
    try:
        if not path.exists():
            _build_once(path, say)
    except OSError as error:
        raise Refused(
            f"Cannot store the local model in {cache}: {error}. "
            "Set XDG_CACHE_HOME to a writable folder with 1.1 GB free."
        ) from error
    return path


def _require(*modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise Refused(
            f"The local model needs the `local` extra (missing: {', '.join(missing)}). "
            "From a clone of this project, run: pip install '.[local]'"
        )


def _own_file(name: str) -> Path:
    fix = "Name a GGUF file, as in --model local:model.gguf, or use --model local."
    path = Path(os.path.expanduser(name)).absolute()
    if not os.path.isfile(path):
        raise Refused(f"There is no model file at {path}. {fix}")
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise Refused(f"Cannot read the model file {path}: {error.strerror}. {fix}") from error
    if magic != b"GGUF":
        raise Refused(f"{path} is not a GGUF file. {fix}")
    return path


def _build_once(path: Path, say: Callable[[str], None]) -> None:
    _require("gguf", "huggingface_hub", "numpy")
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_suffix(".lock"))
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        say("Waiting for another run that is downloading the local model.")
        held = lock.acquire()
    with held:
        if not path.exists():
            _build(path, say)


def _build(path: Path, say: Callable[[str], None]) -> None:
    from batch.llm.local.convert import convert

    # A fixed name, so that what a killed run left behind is found and removed.
    staging = path.with_suffix(".partial")
    shutil.rmtree(staging, ignore_errors=True)
    free = shutil.disk_usage(path.parent).free
    if free < BYTES_TO_BUILD:
        raise OSError(f"the disk has only {free / 1e6:.0f} MB free")
    staging.mkdir()
    try:
        say(f"Downloading {REPOSITORY} (705 MB). This happens once.")
        _download(staging)
        say(f"Converting it to {path} (378 MB).")
        built = staging / path.name
        convert(staging, built)
        with built.open("rb") as file:
            os.fsync(file.fileno())
        built.replace(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _download(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    try:
        for name in SOURCE_FILES:
            hf_hub_download(REPOSITORY, name, revision=REVISION, local_dir=folder)
    # The hub's transports share no base class for their errors.
    except Exception as error:
        raise Refused(
            f"Cannot download {REPOSITORY}: {_explain(error)} "
            "Then run again, or serve a file that you already have with --model local:PATH.gguf."
        ) from error


def _explain(error: Exception) -> str:
    from huggingface_hub import constants, errors

    # The hub wraps most failures in one general error about its cache.
    cause = (error.__cause__ or error) if isinstance(error, errors.LocalEntryNotFoundError) else error
    if isinstance(cause, errors.OfflineModeIsEnabled):
        return "offline mode is on. Unset HF_HUB_OFFLINE."
    if isinstance(cause, errors.HfHubHTTPError):
        return (
            f"{constants.ENDPOINT} answered HTTP {cause.response.status_code}. "
            "Check that your proxy allows it and that HF_TOKEN, if set, is valid, or set HF_ENDPOINT to a mirror."
        )
    return (
        f"the transfer from {constants.ENDPOINT} failed ({cause}). "
        "Check the network and free disk space, or set HF_ENDPOINT to a mirror."
    )
