"""Finding a model's files, and reading them through transformers."""

import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError

from efs_engines.runner import LOADING
from efs_fast.base.digests import file_digest
from efs_fast.base.errors import EfsError, ModelError, first_line

# Raise this when a change to any model's code changes its output. It renews engines and indexes.
_CODE_VERSION = 2
_FILES = ["*.json", "*.safetensors", "*.txt", "*.model"]


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    model_type: str
    key: str
    """A digest of the files and of the versions of the code that reads them."""
    cache_root: Path

    def load(self, loader: str, **options: Any) -> Any:
        """Calls `from_pretrained` on the transformers class of that name."""
        with LOADING, explained(f"cannot load model {self.name}"), quiet_transformers() as transformers:
            loaded = getattr(transformers, loader).from_pretrained(
                self.folder, local_files_only=True, trust_remote_code=False, **options
            )
            # Loading is lazy. Other weights must not be cached under this key.
            if _key(self.folder, self.cache_root) != self.key:
                raise ModelError(f"model {self.name} has changed on disk; make a new Selector")
        return loaded

    def weights(self, loader: str, **options: Any) -> Any:
        model, report = self.load(
            loader, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **options
        )
        # transformers fills what it does not find with random numbers.
        if missing := sorted(report["missing_keys"]):
            raise ModelError(f"model {self.name} is not a whole {loader}: it lacks {missing[0]}")
        return model


def find_checkpoint(
    name: str, model_types: Collection[str], cache_root: Path, reads_text: bool
) -> Checkpoint:
    """`name` is a folder or a Hub repository. A repository that is already here is used offline."""
    folder: Path | None = Path(name).expanduser()
    if not (name and folder and folder.is_dir()):
        if name.startswith(("/", ".", "~")):
            raise ModelError(f"model folder {name} does not exist")
        folder = _downloaded(name, reads_text)
    if folder is None:
        hint = "; check the name and your access, give a folder in its place, or take another preset"
        with explained(f"cannot download model {name}", hint):
            _model_type(name, Path(hf_hub_download(name, "config.json")), model_types)  # before the gigabytes
            folder = Path(snapshot_download(name, allow_patterns=_FILES, ignore_patterns="*/*"))
    with explained(f"cannot load model {name}"):
        model_type = _model_type(name, folder / "config.json", model_types)
        if not _has_weights(folder):
            raise ModelError(f"model {name} has no complete set of safetensors weights")
        return Checkpoint(name, folder, model_type, _key(folder, cache_root), cache_root)


def _key(folder: Path, cache_root: Path) -> str:
    files = sorted(file for pattern in _FILES for file in folder.glob(pattern))
    digests = [(file.name, file_digest(file, cache_root)) for file in files]
    code = [_CODE_VERSION, torch.__version__, version("transformers")]
    return hashlib.sha256(json.dumps([code, digests]).encode()).hexdigest()


def _downloaded(name: str, reads_text: bool) -> Path | None:
    with suppress(OSError, ValueError):
        folder = Path(hf_hub_download(name, "config.json", local_files_only=True)).parent
        needed = ["*processor_config.json", *["tokenizer.json", "tokenizer_config.json"] * reads_text]
        if _has_weights(folder) and all(any(folder.glob(pattern)) for pattern in needed):
            return folder
    return None


def _has_weights(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    if index.exists():
        return all(
            (folder / shard).exists() for shard in json.loads(index.read_bytes())["weight_map"].values()
        )
    return (folder / "model.safetensors").exists()


def _model_type(name: str, config: Path, model_types: Collection[str]) -> str:
    found = json.loads(config.read_bytes()).get("model_type")
    if found not in model_types:
        raise ModelError(f"model {name} is of type {found!r}; this role needs {' or '.join(model_types)}")
    return str(found)


@contextmanager
def explained(what: str, hint: str = "") -> Iterator[None]:
    """The Hub client, transformers and safetensors each raise many types, with many lines."""
    try:
        yield
    except EfsError:
        raise
    except Exception as error:
        # The Hub client words every refusal as a lost connection, and keeps the truth in the cause.
        first = error.__cause__ if isinstance(error, LocalEntryNotFoundError) and error.__cause__ else error
        raise ModelError(f"{what}: {first_line(first).rstrip('.')}{hint}") from error


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Loading one tower of a checkpoint lists every weight of the other as unexpected."""
    import transformers

    log = transformers.logging
    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield transformers
    finally:
        log.set_verbosity(verbosity)
        if bars:
            log.enable_progress_bar()
