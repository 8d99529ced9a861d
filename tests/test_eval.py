from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from layouts import as_yolo
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from gipl.cli import main
from gipl.data.pairing import pair_classes
from gipl.data.records import Box, Image
from gipl.errors import UserError
from gipl.evaluation.analysis import analyse
from gipl.evaluation.coco_scores import coco_scores, scores_by_size
from gipl.evaluation.mistakes import KINDS

CLASSES = ("a", "b", "c")


def square(x, side=40, label=0, score=None, ignore=False):
    return Box((x, 0, x + side, side), label, ignore, "given" if score is None else "pseudo", score)


def scene(boxes, number=0):
    return Image(number, f"{number}.png", Path(), 5000, 100, tuple(boxes))


# What is planted at an object, as offset, side and whether the class is right. The first box scores highest.
PLANTED = {
    "true": [(1, 40, True)],
    "wrong_class": [(1, 40, False)],
    "loose_box": [(20, 40, True)],
    "duplicate": [(0, 40, True), (2, 40, True)],
    "fragment": [(0, 40, True), (5, 8, True)],
    "background": [(0, 40, True), (55, 30, True)],
    "missed": [],
}


@given(st.lists(st.tuples(st.sampled_from(list(PLANTED)), st.integers(0, 2)), min_size=1, max_size=12))
def test_each_planted_mistake_gets_its_kind(planted):
    objects = [square(100 * at, label=label) for at, (_, label) in enumerate(planted)]
    boxes = [
        square(100 * at + offset, side, label if is_right else (label + 1) % 3, 0.9 - at / 100 - rank / 1000)
        for at, (kind, label) in enumerate(planted)
        for rank, (offset, side, is_right) in enumerate(PLANTED[kind])
    ]
    analysis, _ = analyse((scene(objects),), (scene(boxes),), CLASSES, 300, 0.25)
    kinds = [kind.replace("fragment", "duplicate") for kind, _ in planted]
    assert {kind: entry["count"] for kind, entry in analysis["errors"].items()} == {k: kinds.count(k) for k in KINDS}
    assert all(entry["AP50_cost"] == 0 for kind, entry in analysis["errors"].items() if kind not in kinds)
    if len(mistakes := set(kinds) - {"true"}) == 1:  # without it, the score is perfect
        score = coco_scores((scene(objects),), (scene(boxes),), CLASSES, 300)["AP50"]
        assert score + analysis["errors"][mistakes.pop()]["AP50_cost"] == pytest.approx(100)
    confused = sum(analysis["confusion"][label][(label + 1) % 3] for label in range(3))
    assert confused == kinds.count("wrong_class")


@given(st.integers(0, 999))
def test_the_curves_and_counts_are_those_of_pycocotools(seed):
    rng = np.random.default_rng(seed)

    def boxes(count, scored):
        places = zip(*(rng.integers(1, top, count).tolist() for top in (14, 5, 4, 9)), strict=True)
        return [
            square(10 * x, 10 * side, label - 1, n / 8 if scored else None, not scored and n == 1)
            for x, side, label, n in places
        ]

    truth = tuple(scene([square(0), *boxes(5, False)], number) for number in (7, 3, 5))
    found = tuple(scene(boxes(rng.integers(20), True), image.id) for image in truth)
    metrics, (analysis, _) = coco_scores(truth, found, CLASSES, 300, 0.5), analyse(truth, found, CLASSES, 300, 0.5)
    for name, curve in analysis["precision_by_recall"].items():
        assert np.mean(curve) == pytest.approx(metrics["per_class"][name]["AP50"], abs=0.006)
    for name in ("precision", "recall", "F1"):
        assert analysis["by_threshold"][name][50] == pytest.approx(metrics[name], abs=0.006)
    table, count = np.array(analysis["confusion"]), analysis["count"]
    assert (table[:-1].sum(), table[:, :-1].sum(), table.min() >= 0) == (count["objects"], count["boxes"], True)
    assert count["boxes"] / count["objects"] == pytest.approx(metrics["count_ratio"])
    assert 100 * table.trace() / count["objects"] == pytest.approx(metrics["recall"])


def test_the_scores_by_size_are_pycocotools_own(shared):
    truth = COCO(shared / "coco100/instances_val2014_100.json")
    for box in truth.dataset["annotations"]:
        box["area"] = box["bbox"][2] * box["bbox"][3]  # gipl knows boxes, and not masks
    found = truth.loadRes(tiny.read(shared / "coco100/instances_val2014_fakebbox100_results.json"))
    (evaluation := COCOeval(truth, found, "bbox")).evaluate(), evaluation.accumulate(), evaluation.summarize()
    labels = sorted(truth.cats)

    def records(index):
        def box(bbox, category_id, iscrowd, score=None, **_):
            return Box(
                (*bbox[:2], bbox[0] + bbox[2], bbox[1] + bbox[3]), labels.index(category_id), bool(iscrowd), score=score
            )

        return tuple(scene([box(**one) for one in index.imgToAnns[number]], number) for number in truth.imgs)

    by_size = scores_by_size(records(truth), records(found), list(map(str, labels)), 100)
    assert [entry["AP"] for entry in by_size.values()] == pytest.approx(100 * evaluation.stats[3:6], abs=1e-6)


def test_classes_pair_by_name_or_as_asked():
    assert pair_classes(["Sea_Urchin", "van", "a=b", "x"], ["car", "sea urchin"], ["van=car", "a=b=car"]) == {
        0: 1,
        1: 0,
        2: 0,
    }
    assert pair_classes(["a", "A"], ["A"], []) == {1: 0}
    for asked, said in {(): "None has a partner", ("van=bus",): "should be", ("van=car", "van=ship"): "two"}.items():
        with pytest.raises(UserError, match=said):
            pair_classes(["van"], ["car", "ship"], asked)


def test_on_its_own_split_it_repeats_the_run_and_elsewhere_it_pairs_the_classes(train, data, read, refusal, capsys):
    run = train("refine=auto", "refine.map_patches=16", "dataset.tile=80")
    main(["eval", str(run), "--out", "own"])
    own = tiny.read("own/eval.json")
    assert (own["metrics"], own["analysis"]) == (
        tiny.read(run / "result.json")["metrics"],
        tiny.read(run / "analysis.json"),
    )
    assert (run / "previews/errors.webp").is_file()

    names = ("<script>alert(1)</script>", "Blue-Disc")
    other = ["dataset=yolo", f"dataset.root={as_yolo(replace(read(data), classes=names), Path('yolo'))}"]
    main(["eval", str(run), *other, "--out", "mapped", "--map", f"{names[0]}=red_square"])
    assert tiny.read("mapped/eval.json")["metrics"]["per_class"] == own["metrics"]["per_class"]
    capsys.readouterr()
    main(["eval", str(run), *other, "eval.split=rest", "--out", "half"])
    half, said = tiny.read("half/eval.json"), capsys.readouterr().out
    assert (half["classes"]["only_in_dataset"], half["classes"]["only_in_model"]) == ([names[0]], ["red_square"])
    assert (half["data"]["scored_images"], "trained on them: 4 images" in said, names[0] in said) == (4, True, True)
    assert sum(row[0] for row in half["analysis"]["confusion"]) == 0
    assert ((page := Path("half/eval.html").read_text()).count("<script"), "&lt;script" in page) == (1, True)  # ours

    assert "would have no effect" in refusal("eval", run, *other, "dataset.tile=64", "--out", "x")
    assert "Name the dataset" in refusal("eval", run, "eval.split=val", "--out", "x")
    assert "no labelled images" in refusal("eval", run, *other, "eval.split=val", "--out", "x")
    (data / "test/test_1.png").write_bytes(b"cut")
    assert "test_1.png cannot be read" in refusal("eval", run, "--out", "x")
    assert not Path("x").exists()


def test_on_the_rest_of_train_it_leaves_out_what_the_run_did(train, data):
    def copy_each(file):
        for image in list(file["images"]):
            PIL.Image.open(data / "train" / image["file_name"]).save(data / "train" / f"{image['file_name']}.bmp")
            file["images"].append({**image, "id": f"{image['id']} again", "file_name": f"{image['file_name']}.bmp"})

    tiny.edit(data / "annotations/train.json", copy_each)
    run = train("branch=finetune", "eval.split=rest")
    main(["eval", str(run), "--out", "again"])
    again, result = tiny.read("again/eval.json"), tiny.read(run / "result.json")
    assert (again["data"]["scored_images"], again["metrics"]) == (8, result["metrics"])
