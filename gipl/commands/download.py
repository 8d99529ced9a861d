"""`gipl download`: the benchmark's datasets, built from their public sources."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

from gipl.data.download.convert import CONVERTERS, Conversion
from gipl.data.download.manifest import Manifest, downloadable, read_manifest
from gipl.data.download.transfer import fetch_files
from gipl.errors import UserError
from gipl.store.locks import lock_for
from gipl.terminal import command, say, waiting

DATA_DIR = "data_dir="


def download(words: Sequence[str], server: str) -> None:
    setting = [word for word in words if word.startswith(DATA_DIR)][-1:]
    names = list(dict.fromkeys(word for word in words if not word.startswith(DATA_DIR)))
    if (unknown := [name for name in names if name not in downloadable()]) or not names:
        fault = f"gipl cannot download {', '.join(unknown)}." if unknown else "No dataset is named."
        raise UserError(f"{fault} Choose from {', '.join(downloadable())}. The only setting is data_dir=DIR.")
    data_dir = Path(setting[0].removeprefix(DATA_DIR) if setting else "data").expanduser()
    for name in names:
        _build(name, data_dir / name, server)
    say(f"Next: {command('gipl', 'train', f'dataset={names[0]}', *setting)}")


def _build(name: str, root: Path, server: str) -> None:
    manifest, work = read_manifest(name), root.with_name(f".{name}.download")
    say(f"\n{name}", "bold")
    say(f"{manifest.credit}\nLicence: {manifest.licence}")
    for repository in manifest.repositories:
        say(f"Source: github.com/{repository.name} at {repository.commit[:7]}")
    if not _is_there(root):
        with lock_for(work, math.inf):
            if not _is_there(root):
                built = _fetch_and_convert(work, name, manifest, server)
                built.replace(root.resolve())  # which may be an empty folder, or a link to one
                shutil.rmtree(work)
                say(f"It is in {root}")
                return
    say(f"{root} is there already, and is left as it is. To build it again, delete it.")


def _fetch_and_convert(work: Path, name: str, manifest: Manifest, server: str) -> Path:
    fetch_files(manifest, server, work / "source", "Downloading")
    shutil.rmtree(built := work / "dataset", ignore_errors=True)
    with waiting("Converting"):
        CONVERTERS[name](Conversion(manifest, work / "source", built))
    for path in work.glob("source/LICENSE"):
        shutil.copyfile(path, built / path.name)
    (built / "CREDIT").write_text(f"{manifest.credit}\nLicence: {manifest.licence}\n", encoding="utf-8")
    return built


def _is_there(root: Path) -> bool:
    return root.exists() and any(root.iterdir())
