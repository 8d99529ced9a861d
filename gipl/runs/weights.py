"""Finding pretrained weights, on the hub or on disk, and telling which ones they are."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gipl.config.schema import Frozen
from gipl.errors import UserError
from gipl.files import digest, file_digest
from gipl.terminal import console, quiet_libraries, say

MODEL_FILES = ["*.json", "*.txt", "*.safetensors"]  # never pickles


class BaseIdentity(Frozen):
    """What a saved model records of the weights that it was adapted from."""

    weights: str  # a hub id, or an absolute path
    revision: str | None
    digest: str


@dataclass(frozen=True)
class Pretrained:
    folder: Path
    identity: BaseIdentity


def _local_folder(weights: str) -> Path | None:
    path = Path(weights).expanduser()
    if path.is_dir():
        return path.resolve()
    if path.exists() or weights.startswith((".", "~")) or path.is_absolute() or len(path.parts) > 2:
        raise UserError(f"The weights {weights} are not a folder. Give a hub id, or a folder that holds config.json.")
    return None


def weights_key(weights: str) -> str:
    """What stands for the weights in a key: their hub id, or the content of their folder."""
    folder = _local_folder(weights)
    if folder is None:
        return weights
    return digest([_content(folder, pattern) for pattern in MODEL_FILES])


def fetch(weights: str, revision: str | None = None) -> Pretrained:
    local = _local_folder(weights)
    folder = local or _snapshot(weights, revision)
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise UserError(
            f"The weights {weights} lack config.json or a .safetensors file. Pickled weights are never loaded: "
            "save the model with transformers' save_pretrained, and give that folder."
        )
    identity = BaseIdentity(
        weights=str(local or weights), revision=None if local else folder.name, digest=_content(folder, "*.safetensors")
    )
    return Pretrained(folder, identity)


def _content(folder: Path, pattern: str) -> str:
    files = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
    return digest([file_digest(path) for path in files])


def _snapshot(repository: str, revision: str | None) -> Path:
    """The cached revision if there is one, so that a study keeps its weights and a node needs no network."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    quiet_libraries()
    download = partial(snapshot_download, repository, allow_patterns=MODEL_FILES)
    cached = None
    with suppress(OSError, ValueError):
        cached = Path(download(revision=revision, local_files_only=True)).name
    if not cached:
        say(f"Downloading {repository} from huggingface.co. This happens once.")
    try:
        # Another program may have cached only some of the files, so this runs for a cached revision too.
        with nullcontext() if console.is_terminal and not cached else disable_progress_bars():
            return Path(download(revision=cached or revision))
    except Exception as error:  # the hub's own errors, and those of whichever HTTP client it uses
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            f"The weights {repository} could not be downloaded ({cause}). Check the name and the network, "
            "or copy the weights from another machine and give their folder in place of the name."
        ) from error
