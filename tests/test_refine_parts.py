"""The second stage's parts, each on inputs whose right answer is known."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize, one_hot

from gipl.config.method import Proposing
from gipl.config.refine import RefinerSettings
from gipl.data.records import Box, Image
from gipl.data.shots import spread_over_classes
from gipl.evaluation.coco_scores import coco_scores
from gipl.nn.tensors import Candidates
from gipl.refine.box_style import BoxStyle
from gipl.refine.classifier import Classifier, Described, Example
from gipl.refine.frozen_model import grid_for
from gipl.refine.look_alikes import resemblance
from gipl.refine.refiner import Models, Refiner
from gipl.refine.ridge import fit_ridge, kernel

SETTINGS = RefinerSettings()
LOOKS = torch.randn(3, 4, 16, generator=torch.Generator().manual_seed(0))  # two classes, and the background


def cells(count):
    """Boxes that do not overlap, as fractions of an image."""
    starts = torch.stack([torch.arange(count) % 25, torch.arange(count) // 25], dim=1) / 25
    return torch.cat([starts, starts + 0.03], dim=1)


def scene(kinds, classes=2):
    """The detector knows objects from background, but takes every object for class 0."""
    kinds = torch.tensor(kinds)
    logits = torch.where(kinds < 2, 0.0, -3.0)[:, None] - torch.arange(classes)
    return Described(cells(len(kinds)), logits, (LOOKS[kinds] + 0.4 * torch.randn(len(kinds), 4, 16)).half())


def fitted(classes=2):
    torch.manual_seed(0)
    examples = []
    for photo, given_class in enumerate((0, 1, 0, 1)):
        kinds = [given_class, 0, 0, 0, 1, 1, 1, *[2] * 20]
        labels = torch.tensor([0.7 if kind < 2 else 0.01 for kind in kinds])[:, None] * (torch.arange(classes) == 0)
        labels[0] = one_hot(torch.tensor(given_class), classes)
        examples.append(Example(scene(kinds, classes), labels, 1, str(photo)))
    return Classifier.fit(examples, torch.tensor(0.0), SETTINGS, seed=0)


def test_appearance_corrects_the_class_and_the_default_threshold_keeps_the_objects():
    best, labels = fitted().probabilities(scene([0, 1, 1, 0, *[2] * 10]), SETTINGS).max(dim=1)
    assert labels[:4].tolist() == [0, 1, 1, 0]
    assert (best >= SETTINGS.min_score).tolist() == [True] * 4 + [False] * 10


@pytest.mark.parametrize("photos", [1, 3])
def test_look_alikes_that_nobody_labelled_are_not_learned_as_objects(photos):
    def kept(settings):
        torch.manual_seed(0)
        labels = torch.tensor([1, *[0.7] * 12, *[0.01] * 20])[:, None]
        examples = [Example(scene([0, *[1] * 12, *[2] * 20], 1), labels, 1, str(photo)) for photo in range(photos)]
        classifier = Classifier.fit(examples, torch.tensor(0.0), settings, seed=0)
        return (classifier.probabilities(scene([0, 1, 1, 2], 1), settings)[:, 0] >= settings.min_score).tolist()

    assert kept(SETTINGS) == [True, False, False, False]
    assert any(kept(SETTINGS.model_copy(update={"look_alike_weight": 0}))[1:3])


def test_two_tiles_of_one_object_do_not_make_the_other_objects_seem_unlike_it():
    vectors = normalize(torch.tensor([[1.0, 1, 0], [1, 1, 0], [1, 0, 1], [1, 0, -1]]))
    arguments = vectors, torch.ones(4, 1), torch.tensor([True, True, False, False])
    assert resemblance(*arguments, torch.tensor([0, 0, 0, 0]), SETTINGS).tolist() == [[1]] * 4
    assert resemblance(*arguments, torch.tensor([0, 1, 0, 1]), SETTINGS)[2:].max() < 0.2


def test_a_box_inside_a_better_one_is_a_fragment():
    classifier, apart = fitted(), scene([0, 0])
    apart = replace(
        apart,
        descriptors=apart.descriptors[[0, 0]],
        boxes=apart.boxes - torch.tensor([[0], [1]]) * torch.tensor([0, 0, 0.015, 0]),
    )
    inside = replace(apart, boxes=apart.boxes - torch.tensor([[0], [1]]) * torch.tensor([0.04, 0, 0.04, 0]))
    before, after = (classifier.probabilities(found, SETTINGS)[:, 0] for found in (apart, inside))
    assert after[0] == before[0]
    assert after[1] < SETTINGS.min_score < before[1]


def test_a_rare_class_keeps_its_boxes_when_there_are_too_many_to_fit_on():
    torch.manual_seed(0)
    settings, examples = SETTINGS.model_copy(update={"max_objects": 10}), []
    for photo, rare in enumerate((1, 1, 0)):
        kinds = [rare, *[0] * 200, *[2] * 20]
        examples.append(Example(scene(kinds), one_hot(torch.tensor(kinds), 3)[:, :2].float(), 201, str(photo)))
    found = Classifier.fit(examples, torch.tensor(0.0), settings, seed=0).probabilities(scene([0, 1]), settings)
    assert found.argmax(dim=1).tolist() == [0, 1]


def test_a_class_without_a_given_box_keeps_the_detectors_score():
    found = scene([0, 1, 2], classes=3)
    assert torch.equal(fitted(classes=3).probabilities(found, SETTINGS)[:, 2], found.logits[:, 2].sigmoid())


@pytest.mark.parametrize(("objects", "described"), [(3, 48), (300, 320)])
def test_a_crowded_image_is_described_for_as_long_as_objects_turn_up(objects, described):
    classifier, found, asked = fitted(), scene([0] * objects + [2] * (500 - objects)), []

    def describe(boxes):
        asked.append(len(boxes))
        return found.descriptors[sum(asked) - len(boxes) : sum(asked)]

    models = Models(SimpleNamespace(describer=lambda _: describe), None)
    refiner = Refiner(models, classifier, BoxStyle(torch.zeros(2), torch.zeros(2)), SETTINGS, Proposing())
    refined = refiner(
        PIL.Image.new("RGB", (1000, 1000)), Candidates(1000 * found.boxes, found.logits.sigmoid(), found.boxes)
    )
    assert sum(asked) == described
    assert int((refined.scores >= SETTINGS.min_score).sum()) == objects


@pytest.mark.parametrize("images", [[0, 0, 0, 1, 1, 2, 2, 2], [0] * 8])
def test_held_out_responses_are_those_of_a_fit_without_that_image(images):
    torch.manual_seed(0)
    vectors, targets, penalties = normalize(torch.randn(8, 5)), torch.rand(8, 2), torch.rand(8) + 0.1
    images, chosen = torch.tensor(images), torch.tensor([0, 1, 3, 4, 5, 7])
    _, held_out = fit_ridge(vectors, targets, penalties, images, chosen, 2)
    for row in range(8):
        others = chosen[images[chosen] != images[row]] if images.any() else chosen[chosen != row]
        system = kernel(vectors[others], vectors[others], 2) + penalties[others].diag()
        wanted = kernel(vectors[row], vectors[others], 2) @ torch.linalg.solve(system, targets[others])
        assert held_out[row].tolist() == pytest.approx(wanted.tolist(), abs=1e-5)


def test_the_style_is_each_class_own_margin_and_a_class_without_outlines_keeps_its_boxes():
    torch.manual_seed(0)
    outline, labels = torch.tensor([[100.0, 100, 200, 150]]), torch.arange(3).repeat_interleave(200)
    drawn = outline + torch.tensor([0, 0.2, 0])[:, None] * torch.tensor([-100, -50, 100, 50])
    outlines = outline + (labels == 2)[:, None] * 15 * torch.randn(600, 4)
    style = BoxStyle.fit(drawn[labels], outlines, labels, 3, SETTINGS.outline_error)
    loose = drawn + torch.tensor([6, -4, 8, 2])
    tightened = style.tighten(loose, outline.expand(3, 4), torch.arange(3))
    assert (tightened - drawn)[:2].abs().max() < 1.7
    assert (tightened - loose)[2].abs().max() < 0.5
    elsewhere = style.tighten(loose[:1], torch.tensor([[100.0, 100, 110, 110]]), labels[:1])
    assert (elsewhere - loose[:1]).abs().max() < 3


@given(st.integers(1, 30_000), st.integers(1, 30_000), st.integers(1, 1024))
def test_a_grid_has_about_its_number_of_cells_whatever_the_shape(width, height, count):
    columns, rows = grid_for(width, height, count)
    assert count / 2 <= columns * rows <= 2 * count


@given(st.lists(st.sets(st.integers(0, 5)), max_size=30), st.integers(1, 10), st.integers(0, 9))
def test_the_chosen_images_show_every_class(shown, limit, seed):
    images = tuple(
        Image(number, "", Path(), 9, 9, tuple(Box((0, 0, 1, 1), label) for label in labels))
        for number, labels in enumerate(shown)
    )
    chosen = spread_over_classes(images, limit, seed)
    assert {box.label for image in chosen for box in image.boxes} == set().union(*shown)
    assert min(limit, sum(map(bool, shown))) <= len(set(chosen)) == len(chosen) <= max(limit, 6)


def test_the_scores_at_a_threshold_count_hits_misses_and_no_crowd():
    def image(*boxes):
        return (Image(1, "a", Path("a"), 999, 999, boxes),)

    spots = [(100 * n, 0, 100 * n + 50, 50) for n in range(6)]
    truth = image(Box(spots[0], 0), Box(spots[1], 1), Box(spots[2], 1), Box(spots[3], 0), Box(spots[4], 0, ignore=True))
    guesses = [(0, 0, 0.9), (4, 0, 0.8), (1, 0, 0.7), (2, 1, 0.5), (3, 0, 0.2), (5, 1, 0.1)]
    found = image(*(Box(spots[spot], label, score=score) for spot, label, score in guesses))
    scores = coco_scores(truth, found, ["a", "b"], 100, min_score=0.5)
    wanted = {"precision": 200 / 3, "recall": 50, "F1": 400 / 7, "best_F1": 75, "count_ratio": 0.75}
    assert {name: scores[name] for name in wanted} == pytest.approx(wanted)
    assert coco_scores(truth, image(), ["a", "b"], 100, min_score=0.5)["F1"] == 0
