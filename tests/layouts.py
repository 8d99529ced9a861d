"""One set of scenes, written in each format and layout."""

import shutil
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import PIL.Image
import tiny


def boxes_by_name(dataset):
    """What a dataset holds, without what formats do not share: ids, folders and the order of classes."""
    return {
        name: {
            image.path.stem: sorted((box.xyxy, dataset.classes[box.label], box.ignore) for box in image.boxes)
            for image in split.images
        }
        for name, split in dataset.splits.items()
    }


def put(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")


def place(image, folder):
    folder.mkdir(parents=True, exist_ok=True)
    if image.path.is_file():
        shutil.copy(image.path, folder)
    else:
        PIL.Image.new("L", (image.width, image.height)).save(folder / image.path.name)


def each(dataset):
    return [(name, image) for name, split in dataset.splits.items() for image in split.images]


def coco_content(images, classes):
    return {
        "images": [
            {"id": n, "file_name": i.path.name, "width": i.width, "height": i.height} for n, i in enumerate(images)
        ],
        "categories": [{"id": label + 1, "name": name} for label, name in enumerate(classes)],
        "annotations": [
            {"image_id": n, "category_id": box.label + 1, "bbox": [x, y, round(right - x, 2), round(bottom - y, 2)]}
            for n, image in enumerate(images)
            for box in image.boxes
            for x, y, right, bottom in [box.xyxy]
        ],
    }


def as_coco(dataset, root, labels="annotations/{}.json", images="{}"):
    for name, split in dataset.splits.items():
        tiny.write(root / labels.format(name), coco_content(split.images, dataset.classes))
    for name, image in each(dataset):
        place(image, root / images.format(name))
    return root


def yolo_text(image):
    return "".join(
        f"{box.label} {(left + right) / 2 / image.width:.6f} {(top + bottom) / 2 / image.height:.6f} "
        f"{(right - left) / image.width:.6f} {(bottom - top) / image.height:.6f}\n"
        for box in image.boxes
        for left, top, right, bottom in [box.xyxy]
    )


def as_yolo(dataset, root, labels="{}/labels", images="{}/images"):
    put(root / "classes.txt", "\n".join(dataset.classes))
    for name, image in each(dataset):
        place(image, root / images.format(name))
        put(root / labels.format(name) / f"{image.path.stem}.txt", yolo_text(image))
    return root


def voc_text(image, classes):
    objects = "".join(
        f"  <object><name>{escape(classes[box.label])}</name><difficult>{int(box.ignore)}</difficult>\n    <bndbox>"
        + "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>\n  </object>\n".format(*box.xyxy)
        for box in image.boxes
    )
    size = f"<size><width>{image.width}</width><height>{image.height}</height></size>"
    return f"<annotation>\n  <filename>another.jpg</filename>{size}\n{objects}</annotation>\n"


def write_sets(dataset, folder):
    for name, split in dataset.splits.items():
        put(folder / f"{name}.txt", "".join(f"{image.path.stem}\n" for image in split.images))


def as_voc(dataset, root, labels="Annotations", images="JPEGImages"):
    if "{}" not in labels:
        write_sets(dataset, root / "ImageSets/Main")
    for name, image in each(dataset):
        place(image, root / images.format(name))
        put(root / labels.format(name) / f"{image.path.stem}.xml", voc_text(image, dataset.classes))
    return root


def as_labelme(dataset, root, labels="{}/json", images="{}/images"):
    for name, image in each(dataset):
        place(image, root / images.format(name))
        shapes = [
            {"label": dataset.classes[box.label], "points": [box.xyxy[:2], box.xyxy[2:]], "shape_type": "rectangle"}
            for box in image.boxes
        ]
        file = {"shapes": shapes, "imagePath": image.path.name, "imageWidth": image.width, "imageHeight": image.height}
        tiny.write(root / labels.format(name) / f"{image.path.stem}.json", file)
    return root


def as_cvat(dataset, root, labels="{}.xml", images="{}"):
    for name, split in dataset.splits.items():
        lines = []
        for image in split.images:
            place(image, root / images.format(name))
            lines.append(f'<image name={quoteattr(image.path.name)} width="{image.width}" height="{image.height}">')
            for box in image.boxes:
                corners = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*box.xyxy)
                lines.append(f"  <box label={quoteattr(dataset.classes[box.label])} {corners}/>")
            lines.append("</image>")
        put(root / labels.format(name), "\n".join(["<annotations>", *lines, "</annotations>"]))
    return root


def as_dota(dataset, root, labels="{}/labelTxt", images="{}/images"):
    for name, image in each(dataset):
        place(image, root / images.format(name))
        lines = [
            f"{left} {top} {right} {top} {right} {bottom} {left} {bottom} {dataset.classes[box.label]} {box.ignore:d}"
            for box in image.boxes
            for left, top, right, bottom in [box.xyxy]
        ]
        text = "\r\n".join(["imagesource:GoogleEarth", "gsd:null", *lines])
        put(root / labels.format(name) / f"{image.path.stem}.txt", text)
    return root


def as_dior(dataset, root):
    as_voc(dataset, root, "Annotations/Horizontal Bounding Boxes", "JPEGImages-{}")
    (root / "JPEGImages-train").rename(root / "JPEGImages-trainval")
    for _, image in each(dataset):
        put(root / "Annotations/Oriented Bounding Boxes" / f"{image.path.stem}.xml", "<annotation/>")
    return root


def as_carpk(dataset, root):
    for kit in ("CARPK_devkit", "PUCPR+_devkit"):
        write_sets(dataset, root / kit / "data/ImageSets")
        for _, image in each(dataset):
            place(image, root / kit / "data/Images")
            lines = "".join("{} {} {} {} 1\n".format(*box.xyxy) for box in image.boxes if kit == "CARPK_devkit")
            put(root / kit / "data/Annotations" / f"{image.path.stem}.txt", lines)
    return root
