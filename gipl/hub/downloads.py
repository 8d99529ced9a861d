"""Downloading weights into Hugging Face's cache. What is cached is used as it is, so a node needs no network."""

from contextlib import nullcontext, suppress
from functools import cache, partial
from pathlib import Path

from gipl.errors import UserError, first_line
from gipl.files import atomic_write, digest, slug
from gipl.logs import quiet_libraries
from gipl.terminal import console, say

HUB_FILE, WEB = "hf://", ("https://", "http://")
MODEL_FILES = ["*.json", "*.txt", "*.safetensors"]  # never pickles
CONFIG_FILES = ["config.json", "tokenizer.json", "vocab.json", "merges.txt"]


def from_hub(name: str, revision: str | None) -> tuple[Path, str]:
    """The folder of `OWNER/NAME` or the file `hf://OWNER/NAME/FILE`, and its revision: the cached one, if any."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    quiet_libraries()
    words = name.removeprefix(HUB_FILE).split("/")
    repository, file = "/".join(words[:2]), words[2:]
    download: partial[str]
    if file:
        download = partial(hf_hub_download, repository, "/".join(file))
    else:
        download = partial(snapshot_download, repository, allow_patterns=MODEL_FILES)
    cached = None
    with suppress(OSError, ValueError):
        cached = Path(download(revision=revision, local_files_only=True)).parts[-1 - len(file)]
    if not cached:
        say(f"Downloading {name.removeprefix(HUB_FILE)} from huggingface.co. This happens once.")
    try:
        # Another program may have cached only some of the files, so this runs for a cached revision too.
        with nullcontext() if console.is_terminal and not cached else disable_progress_bars():
            path = Path(download(revision=cached or revision))
    except Exception as error:  # the hub's own errors, and those of whichever HTTP client it uses
        raise _failure(name, error) from error
    return path, path.parts[-1 - len(file)]


@cache
def config_folder_from_hub(name: str) -> Path | None:
    """The folder of the cached model or, failing that, of a copy of its `CONFIG_FILES`. None without a network."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from huggingface_hub.constants import HF_ASSETS_CACHE
    from huggingface_hub.utils.tqdm import disable_progress_bars

    quiet_libraries()
    apart = Path(HF_ASSETS_CACHE, "gipl", "configs")  # so that the model does not seem to be downloaded
    with suppress(Exception), disable_progress_bars():  # fetching the weights themselves names any fault
        for folder in (None, apart):
            if isinstance(config := try_to_load_from_cache(name, "config.json", cache_dir=folder), str):
                return Path(config).parent
        return Path(snapshot_download(name, allow_patterns=CONFIG_FILES, cache_dir=apart))
    return None


def from_web(address: str) -> Path:
    import httpx
    from huggingface_hub.constants import HF_ASSETS_CACHE

    name = Path(address)
    path = Path(HF_ASSETS_CACHE, "gipl", digest(address), f"{slug(name.stem)}.{slug(name.suffix)}")
    if path.is_file():
        return path
    say(f"Downloading {address}. This happens once.")
    try:
        with httpx.stream("GET", address, follow_redirects=True, timeout=60) as response:
            if "html" in response.raise_for_status().headers.get("content-type", ""):
                raise _failure(address, ValueError("the answer is a web page"))  # such as a network's sign-in
            with atomic_write(path) as draft, draft.open("wb") as file:
                file.writelines(response.iter_bytes())
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise _failure(address, error) from error
    return path


def _failure(name: str, error: Exception) -> UserError:
    return UserError(
        f"The weights {name} could not be downloaded ({first_line(error)}). Check the name and the network, "
        "or copy the weights from another machine and give their path in place of the name."
    )
