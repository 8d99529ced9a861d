"""The label files in an output folder of `gipl predict`. One that a person has changed is never written again."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from gipl.data.formats.lines import read_lines
from gipl.data.label_files import ENDINGS, WRITERS, yolo_class_lists
from gipl.data.model_labels import Record, Written, read_record
from gipl.data.prediction_folder import BOXES, IMAGES, LABELS, ORIGINALS, RECORD
from gipl.data.records import Image, Images, tidy
from gipl.errors import UserError, first_few
from gipl.files import atomic_write, file_digest, write_json


def location(path: Path) -> Path:
    """Where this directory entry really is. If the file itself is a link, that is not followed."""
    return path.parent.resolve() / path.name


class LabelFolder:
    """Its constructor refuses all that would go wrong later, so it comes before the model is loaded."""

    def __init__(self, out: Path, form: str, images: Images, classes: Sequence[str]) -> None:
        self.out, self.form, self.model_classes = out, form, classes
        self.earlier = read_record(out) or Record(format=form, classes=(), images={})
        if self.earlier.format not in ("coco", form):
            theirs = self.earlier.format
            raise UserError(f"{out} holds {theirs} labels. Add --format {theirs}, or choose another --out.")
        homes = {image.name: self._image_path(image.name, image.path) for image in images}
        for name in self.earlier.images.keys() - homes.keys():
            homes[name] = name if form != "yolo" and (out / name).is_file() else self._copy_of(name)
        self.homes = homes
        self.paths = {} if form == "coco" else {name: self._label_path(home) for name, home in homes.items()}
        self._check_names()
        self._check_corrected(images)
        self.classes = list(dict.fromkeys([*self._listed_classes(), *classes]))

    def _image_path(self, name: str, source: Path) -> str:
        """Where the folder has this image. It is not copied if it lies there already."""
        return name if location(source) == location(self.out / name) and self.form != "yolo" else self._copy_of(name)

    def files(self) -> list[str]:
        """The files that gipl writes for the whole folder, and may replace, as paths from it."""
        return [f"{LABELS}/classes.txt"] if self.form == "yolo" else []

    def _copy_of(self, name: str) -> str:
        return f"{IMAGES if self.form == 'yolo' else ORIGINALS}/{name}"

    def _label_path(self, home: str) -> Path:
        place = f"{LABELS}/{home.removeprefix(f'{IMAGES}/')}" if self.form == "yolo" else home
        return self.out / PurePosixPath(place).with_suffix(ENDINGS[self.form])

    def _check_names(self) -> None:
        taken = [*self.paths.values(), self.out / BOXES, self.out / LABELS / "classes.txt"]
        uses = Counter(str(path).casefold() for path in taken)
        if clashing := sorted(name for name, path in self.paths.items() if uses[str(path).casefold()] > 1):
            raise UserError(
                f"A {self.form} label file is named after its image without the ending, and that name is taken twice "
                f"for these images. Rename them: {first_few(clashing)}."
            )
        if self.form == "yolo" and not self.earlier.images and (self.out / "data.yaml").exists():
            raise UserError(
                f"{self.out / 'data.yaml'} is a file that gipl predict did not write. Choose another --out."
            )

    def _check_corrected(self, images: Images) -> None:
        """Cameras reuse their file names, and a correction must not end up on another photo."""
        corrected = self.corrected()
        copies = ((image, self.out / self.homes[image.name]) for image in images if image.name in corrected)
        if other := [
            image.name for image, copy in copies if copy.is_file() and file_digest(copy) != file_digest(image.path)
        ]:
            raise UserError(
                f"{self.out} has corrected labels for other images of these names: {first_few(other)}. "
                "Rename the new ones, or choose another --out."
            )

    def _listed_classes(self) -> list[str]:
        """Corrected YOLO files hold class numbers, so the list that they follow can only grow."""
        path = self.out / LABELS / "classes.txt"
        return [tidy(line) for line in read_lines(path) if line] if self.form == "yolo" and path.is_file() else []

    def corrected(self) -> set[str]:
        """The images whose label files are not, to the byte, as gipl wrote them."""
        ours = {name: written.file for name, written in self.earlier.images.items()}
        return {name for name, path in self.paths.items() if path.exists() and file_digest(path) != ours.get(name)}

    def write(self, found: Images) -> set[str]:
        """Write the label files and the record. Return the images that must stay for the sake of their corrections."""
        corrected = self.corrected()  # only now, since the tool may have been open all the while
        fresh = [image for image in found if image.name not in corrected]
        contents = {image.name: self._content(image) for image in fresh if self.paths}
        images = {name: old for name, old in self.earlier.images.items() if name in corrected and old.file}
        for image in fresh:
            boxes = tuple((self.model_classes[box.label], box.xyxy) for box in image.boxes)
            file = hashlib.sha256(contents[image.name]).hexdigest() if self.paths else None
            images[image.name] = Written(size=(image.width, image.height), boxes=boxes, file=file)
        # The old files go first. If the command is stopped, none is left that the new record would take for corrected.
        for name in self.paths.keys() - corrected:
            self.paths[name].unlink(missing_ok=True)
        self.earlier = Record(format=self.form, classes=tuple(self.model_classes), images=images)
        write_json(self.out / RECORD, self.earlier.model_dump(mode="json"))
        files = {self.paths[name]: content for name, content in contents.items()}
        if self.form == "yolo" and self.classes != self._listed_classes():
            files |= {self.out / name: text.encode() for name, text in yolo_class_lists(self.classes).items()}
        for path, content in files.items():
            with atomic_write(path) as draft:
                draft.write_bytes(content)
        return {self.homes[name] for name in corrected}

    def _content(self, image: Image) -> bytes:
        boxes = tuple(replace(box, label=self.classes.index(self.model_classes[box.label])) for box in image.boxes)
        return WRITERS[self.form](replace(image, boxes=boxes), self.classes).encode()
