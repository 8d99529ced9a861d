"""Fetching a manifest's files. A file gets its name only once its digest is right, so a stopped download resumes."""

import hashlib
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import httpx
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from gipl.data.download.manifest import Manifest
from gipl.errors import UserError, first_line
from gipl.files import atomic_write, file_digest
from gipl.terminal import progress

CONNECTIONS = 8


class Wanted(NamedTuple):
    address: str
    path: Path
    size: int
    sha256: str


def fetch_files(manifest: Manifest, server: str, folder: Path, title: str) -> None:
    """`server` has each file at OWNER/NAME/COMMIT/PATH."""
    files = [
        Wanted(f"{server.rstrip('/')}/{repository.name}/{repository.commit}/{quote(path)}", folder / path, *content)
        for repository in manifest.repositories
        for group in repository.files.values()
        for path, content in group.items()
    ]
    missing = [file for file in files if not (file.path.is_file() and file_digest(file.path) == file.sha256)]
    title = f"{title} ({sum(file.size for file in files) / 1e6:.0f} MB)"
    with (
        httpx.Client(follow_redirects=True, timeout=30) as client,
        ThreadPoolExecutor(CONNECTIONS) as threads,
        progress(title, len(files), len(files) - len(missing)) as advance,
    ):
        try:
            for done in as_completed(threads.submit(_fetch, client, file) for file in missing):
                done.result()
                advance()
        finally:
            threads.shutdown(cancel_futures=True)


def _fetch(client: httpx.Client, file: Wanted) -> None:
    try:
        content = _get(client, file)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise UserError(
            f"{file.address} could not be downloaded ({first_line(error)}). Check the network, and give the same "
            "command again. It keeps the files that have arrived."
        ) from error
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise UserError(
            f"{file.address} is not the file that the benchmark uses: its SHA-256 differs. A proxy or a sign-in page "
            "may have answered in its place. Try again on another network."
        )
    with atomic_write(file.path) as draft:
        draft.write_bytes(content)


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code == httpx.codes.TOO_MANY_REQUESTS
    return isinstance(error, httpx.ReadError | httpx.ReadTimeout | httpx.RemoteProtocolError)


@retry(retry=retry_if_exception(_may_pass), stop=stop_after_attempt(5), wait=wait_exponential(0.5), reraise=True)
def _get(client: httpx.Client, file: Wanted) -> bytes:
    content = b""
    with client.stream("GET", file.address) as response:
        for chunk in response.raise_for_status().iter_bytes(2**20):
            if len(content := content + chunk) > file.size:  # it is another file, and may have no end
                break
    return content
