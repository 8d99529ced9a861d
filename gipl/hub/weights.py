"""Finding pretrained weights, on disk or elsewhere, and telling which ones they are."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gipl.config.fields import Frozen
from gipl.errors import UserError
from gipl.files import digest, file_digest, read_json
from gipl.hub.downloads import HUB_FILE, MODEL_FILES, WEB, config_folder_from_hub, from_hub, from_web

VOCABULARY = "vocab.txt"  # beside a checkpoint, it takes the place of `detector.vocabulary`


class BaseIdentity(Frozen):
    """What a saved model records of the weights that it was adapted from."""

    weights: str  # a hub id, an address, or an absolute path
    revision: str | None
    digest: str
    vocabulary: str | None = None  # where to get one, if the weights need it and hold none


@dataclass(frozen=True)
class Pretrained:
    path: Path  # a folder in transformers' layout, or one checkpoint
    identity: BaseIdentity
    vocabulary: Path | None = None


NO_WEIGHTS = "none"  # for a user's detector that finds its weights itself


def _on_disk(weights: str) -> Path | None:
    if weights == NO_WEIGHTS or weights.startswith((HUB_FILE, *WEB)):
        return None
    path = Path(weights).expanduser()
    if path.is_dir():
        return path.resolve()
    if path.is_file():
        return path.parent.resolve() / path.name  # a link's neighbours count, and not its target's
    is_file_name = path.suffix in (".pth", ".pt", ".bin", ".ckpt", ".safetensors", ".txt")
    if is_file_name or weights.startswith((".", "~")) or path.is_absolute() or len(path.parts) > 2:
        raise UserError(f"The weights {weights} are not a folder or a file. Check the path, or give a hub id.")
    return None


def weights_key(weights: str) -> str:
    """What stands for the weights in a key: their hub id or address, or their content."""
    path = _on_disk(weights)
    if path is None:
        return weights
    if path.is_file():
        return digest([file_digest(path)])
    return digest([_content(path, pattern) for pattern in MODEL_FILES])


def config_folder(weights: str) -> Path | None:
    """A folder with the config and tokenizer of these weights, if they have such files and those can be had."""
    if path := _on_disk(weights):
        return path if path.is_dir() else None
    return None if weights == NO_WEIGHTS or weights.startswith((HUB_FILE, *WEB)) else config_folder_from_hub(weights)


def fetch(weights: str, vocabulary: str | None = None, revision: str | None = None) -> Pretrained:
    if weights == NO_WEIGHTS:
        return Pretrained(Path(os.devnull), BaseIdentity(weights=weights, revision=None, digest=weights))
    path, revision = _locate(weights, revision)
    if path.is_dir() and not ((path / "config.json").is_file() and any(path.glob("*.safetensors"))):
        raise UserError(
            f"The weights {weights} lack config.json or a .safetensors file. Give a folder from transformers' "
            f"save_pretrained or, for a detector that comes as one checkpoint, that file or {HUB_FILE}OWNER/NAME/FILE."
        )
    for file in path.glob("*.safetensors") if path.is_dir() else [path]:
        _check_download(file)
    identity = BaseIdentity(
        weights=str(_on_disk(weights) or weights),
        revision=revision,
        digest=_content(path, "*.safetensors") if path.is_dir() else digest([file_digest(path)]),
        vocabulary=vocabulary,
    )
    return Pretrained(path, identity, _vocabulary(vocabulary, path) if vocabulary else None)


def model_class(base: Pretrained, by_type: Mapping[str, str], remedy: str) -> str:
    """Which of these classes of transformers the weights' model type calls for. `remedy` is for any other type."""
    name = base.identity.weights
    if not base.path.is_dir():
        raise UserError(
            f"The weights {name} are one file, and this model needs a hub id or a folder from transformers' "
            f"save_pretrained. {remedy}"
        )
    if (found := read_json(base.path / "config.json").get("model_type")) not in by_type:
        raise UserError(f"The weights {name} are a model of type {found}, not {' or '.join(by_type)}. {remedy}")
    return by_type[found]


def _check_download(file: Path) -> None:
    """Hugging Face's cache names a large file by its SHA-256."""
    blob = file.resolve()
    if blob.parent.name == "blobs" and len(blob.name) == 64 and file_digest(file) != blob.name:
        raise UserError(f"The downloaded weights {file} are damaged. Delete {blob}, and they are downloaded again.")


def _locate(weights: str, revision: str | None = None) -> tuple[Path, str | None]:
    if path := _on_disk(weights):
        return path, None
    return (from_web(weights), None) if weights.startswith(WEB) else from_hub(weights, revision)


def _vocabulary(source: str, checkpoint: Path) -> Path:
    if (beside := checkpoint.with_name(VOCABULARY)).is_file():
        return beside
    try:
        return _locate(source)[0]
    except UserError as error:
        raise UserError(
            f"The checkpoint {checkpoint} needs the vocabulary {source}, which could not be had. "
            f"Check the network, or save that file as {beside}."
        ) from error


def _content(folder: Path, pattern: str) -> str:
    files = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
    return digest([file_digest(path) for path in files])
