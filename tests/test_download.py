import hashlib
import io
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import PIL.Image
import pytest
import tiny

from gipl.cli import main
from gipl.data.download import transfer
from gipl.data.download.convert import CONVERTERS
from gipl.data.download.manifest import downloadable, read_manifest


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(self.path).split("/", 4)[4]
        self.server.asked[path] += 1
        content = self.server.files.get(path)
        self.send_response(200 if content is not None else 404)
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        is_cut = self.server.asked[path] <= self.server.cuts.get(path, 0)
        self.wfile.write((content or b"")[: 10 if is_cut else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transfer._get.retry, "sleep", lambda _: None)
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.cuts, server.asked = {}, {}, Counter()
        server.flag = f"--server=http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def tables(mirror, monkeypatch, tmp_path_factory):
    """A source of three pages, in the layout of the real one."""

    def page(shade):
        PIL.Image.new("L", (60, 80), shade).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    groups = {
        "train": {"images/a 1.png": page(10), "images/b#2.png": page(90)},
        "test": {"images/c.png": page(200)},
        "labels": {"train.csv": b"a 1.png,1,2,31,42,table\nb#2.png,5,5,25,25,table\nc.png,0,0,9,9,table\n"},
    }
    mirror.files = {path: content for group in groups.values() for path, content in group.items()}
    files = {
        split: {path: [len(content), hashlib.sha256(content).hexdigest()] for path, content in group.items()}
        for split, group in groups.items()
    }
    manifest = {
        "credit": "By its authors.",
        "licence": "MIT.",
        "repositories": [{"name": "a/b", "commit": "c" * 40, "files": files}],
    }
    tiny.write((folder := tmp_path_factory.mktemp("manifests")) / "tables.json", manifest)
    monkeypatch.setattr("gipl.data.download.manifest.MANIFESTS", folder)
    return ["download", "tables", mirror.flag]


def test_a_download_is_a_dataset_that_its_preset_reads(tables, read, capsys):
    main([*tables, "data_dir=my data"])
    printed = capsys.readouterr().out
    assert "By its authors.\nLicence: MIT." in printed
    assert "gipl train dataset=tables 'data_dir=my data'" in printed
    assert [path.name for path in Path().iterdir()] == ["my data"]
    assert {path.name for path in Path("my data").iterdir()} == {"tables", ".locks"}
    train = read("my data/tables", form="tables").splits["train"].images
    assert [(image.name, image.boxes[0].xyxy) for image in train] == [
        ("a 1.png", (1, 2, 31, 42)),
        ("b#2.png", (5, 5, 25, 25)),
    ]


def test_an_interrupted_transfer_is_tried_again_and_then_resumed(tables, mirror, refusal):
    mirror.cuts = {"images/c.png": 6}
    assert "images/c.png could not be downloaded" in refusal(*tables)
    assert not Path("data/tables").exists()
    main(tables)
    assert mirror.asked == {"images/c.png": 7, "images/a 1.png": 1, "images/b#2.png": 1, "train.csv": 1}
    assert Path("data/tables/test/c.png").read_bytes() == mirror.files["images/c.png"]


@pytest.mark.parametrize("wrong", [b"<html>Sign in</html>", bytes(3 * 2**20)], ids=["a page", "too long"])
def test_a_wrong_digest_is_refused_and_nothing_of_the_file_is_kept(tables, mirror, refusal, wrong):
    mirror.files["train.csv"] = wrong
    assert "train.csv is not the file that the benchmark uses" in refusal(*tables)
    assert not Path("data/tables").exists()
    assert not list(Path("data").rglob("*.csv"))


def test_a_folder_that_holds_anything_is_left_alone(tables, mirror, capsys):
    tiny.write(Path("data/tables/mine.json"), 1)
    main(tables)
    assert "is there already" in capsys.readouterr().out
    assert ([path.name for path in Path("data/tables").iterdir()], mirror.asked) == (["mine.json"], {})


def test_an_unknown_name_stops_all_downloads(tables, mirror, refusal):
    assert "cannot download ../x. Choose from tables" in refusal(*tables, "../x")
    assert not mirror.asked


def test_the_real_manifest_rebuilds_bccd(mirror, shared):
    given = {
        path.relative_to(shared / "bccd"): path.read_bytes() for path in (shared / "bccd").rglob("*") if path.is_file()
    }
    mirror.files = {f"BCCD/{path}".replace("BCCD/LICENSE", "LICENSE"): content for path, content in given.items()}
    main(["download", "bccd", mirror.flag])
    assert all(Path("data/bccd", path).read_bytes() == content for path, content in given.items())


@pytest.mark.parametrize("name", sorted(set(downloadable()) - {"chess"}))  # its images are resized
def test_each_manifest_lists_the_images_of_the_benchmark(name, shared):
    files = read_manifest(name).repositories[0].files
    listed = {
        (Path(path).name, sha256) for split in files.keys() - {"labels"} for path, (_, sha256) in files[split].items()
    }
    images = (path for path in (shared / name).rglob("*") if path.suffix in (".jpg", ".png"))
    assert listed == {(path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in images}


def test_each_manifest_has_a_converter_and_stays_in_its_folder():
    assert downloadable() == sorted(CONVERTERS)
    repositories = (one for name in downloadable() for one in read_manifest(name).repositories)
    paths = [Path(path) for one in repositories for group in one.files.values() for path in group]
    assert not [path for path in paths if path.is_absolute() or ".." in path.parts]


def test_a_sweep_names_all_its_missing_datasets_at_once(refusal):
    message = refusal("train", "-m", "dataset=cars,dota,chess", "data_dir=my data")
    assert "\n  gipl download cars chess 'data_dir=my data'\nGet dota from" in message
