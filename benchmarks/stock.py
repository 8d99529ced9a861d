"""The baseline: what one would write with transformers, its processors and peft, in float32 and a plain loop.

It shares gipl's reading of the data, its loss, its rules for pseudo boxes and its scorer, so both sides do one job.
"""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import PIL.Image
import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor
from torchvision.ops import batched_nms, box_convert

from benchmarks.workbench import BOXES
from gipl.data.records import Image, Images
from gipl.hub.card import TENSORS
from gipl.hub.specs import Adapters
from gipl.hub.weights import fetch
from gipl.inference.views import UNFLIPPED, View, views_of
from gipl.nn.set_loss import set_loss
from gipl.nn.tensors import Candidates, Example, corners_of, labels_of
from gipl.planning.plan import Plan
from gipl.refine.refiner import Refiner
from gipl.training.recipe import Recipe

transformers.utils.logging.disable_progress_bar()
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WITH_ITS_LOSS = {"auxiliary_loss": True, "use_kernels": False}  # kernels from the hub would need a network


class StockOwl:
    views: list[View]

    def __init__(self, plan: Plan) -> None:
        self.plan, folder = plan, fetch(*plan.weights).path
        self.net = transformers.OwlViTForObjectDetection.from_pretrained(folder).to(DEVICE).requires_grad_(False)
        self.processor = transformers.OwlViTImageProcessor()
        tokens = transformers.CLIPTokenizer.from_pretrained(folder)(
            list(plan.setup.model.prompts), padding=True, return_tensors="pt"
        )
        text = self.net.owlvit.get_text_features(**tokens.to(DEVICE)).pooler_output
        self.text = torch.nn.functional.normalize(text, dim=-1)
        self.offsets = torch.zeros_like(self.text, requires_grad=True)
        self.prepared = cache(lambda path: self.pixels(PIL.Image.open(path)))  # of the support images

    def load(self, model: Path) -> None:
        """Take the trained heads of one of gipl's runs."""
        tensors = load_file(model / TENSORS)
        self.offsets = tensors.pop("class_offsets")
        self.net.load_state_dict({name.removeprefix("net."): one for name, one in tensors.items()}, strict=False)

    def trainable(self, adapters: Adapters | None) -> list[Tensor]:
        """Those adapters, which are added if they are new, or else the heads."""
        if not adapters:
            torch.nn.ModuleList([self.net.class_head, self.net.box_head]).requires_grad_()
        elif not hasattr(self.net, "peft_config"):
            from peft import LoraConfig, inject_adapter_in_model

            blocks = "|".join(
                map(str, range(len(self.net.owlvit.vision_model.encoder.layers))[-(adapters.blocks or 0) :])
            )
            layers = rf"owlvit\.vision_model\.encoder\.layers\.({blocks})\..*\.[qv]_proj|(class|box)_head\.dense\d"
            inject_adapter_in_model(
                LoraConfig(r=adapters.rank, lora_alpha=adapters.alpha, target_modules=layers), self.net
            )
        return [parameter for parameter in self.net.parameters() if parameter.requires_grad]

    def pixels(self, picture: PIL.Image.Image) -> Tensor:
        return self.processor(picture, return_tensors="pt").pixel_values[0].to(DEVICE)

    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        grid = self.net.image_embedder(pixels)[0]
        features, queries = grid.flatten(1, 2), (self.text + self.offsets).expand(len(pixels), -1, -1)
        logits, embeddings = self.net.class_predictor(features, queries)
        return logits, box_convert(self.net.box_predictor(features, grid), "cxcywh", "xyxy"), embeddings

    @torch.no_grad()
    def propose(self, pixels: Tensor, image: Image) -> Candidates:
        logits, boxes, embeddings = (part[0].float().cpu() for part in self(pixels[None]))
        return Candidates(
            boxes.clamp(0, 1) * torch.tensor([image.width, image.height] * 2), logits.sigmoid(), embeddings
        )

    def candidates(self, image: Image, view: View = UNFLIPPED) -> Candidates:
        found = self.propose(view.pixels(self.prepared(image.path)), image)
        return replace(found, boxes=view.boxes(found.boxes, image.width, image.height))

    def each(self, images: Images, views: Sequence[View] = (UNFLIPPED,)) -> Iterator[list[Candidates]]:
        return ([self.candidates(image, view) for view in views] for image in images)

    @torch.no_grad()
    def predict(self, pictures: Sequence[PIL.Image.Image]) -> list[Tensor]:
        logits, boxes, _ = self(self.processor(list(pictures), return_tensors="pt").pixel_values.to(DEVICE))
        scores, labels = logits.float().sigmoid().max(dim=-1)
        kept = (batched_nms(*own, self.plan.nms)[:300] for own in zip(boxes.float(), scores, labels, strict=True))
        return [own[rows].cpu() for own, rows in zip(boxes, kept, strict=True)]

    def detect(self, images: Images, refiner: Refiner | None = None) -> Images:
        def one(image: Image) -> Image:
            picture = PIL.Image.open(image.path).convert("RGB")
            found = self.propose(self.pixels(picture), image)
            found = refiner(picture, found) if refiner else found
            return replace(image, boxes=found.detections(self.plan.nms, self.plan.task.max_detections))

        return tuple(map(one, images))

    def optimizer(self, recipe: Recipe, weights: Iterable[Tensor]) -> torch.optim.Optimizer:
        rate = recipe.learning_rates["adapters" if "adapters" in recipe.learning_rates else "head"]
        groups = [
            {"params": [self.offsets], "lr": recipe.learning_rates["classes"]},
            {"params": list(weights), "lr": rate},
        ]
        return torch.optim.AdamW(groups, weight_decay=recipe.weight_decay)

    def step(self, batch: Sequence[Example], optimizer: torch.optim.Optimizer, clip: float) -> None:
        logits, boxes, _ = self(torch.stack([example.pixels for example in batch]))
        terms = [term.over(term.count(batch)) for term in set_loss(logits, boxes, batch).values()]
        _descend(torch.stack(terms).sum(), optimizer, clip)

    def train(self, images: Images, recipe: Recipe, steps: int, weights: Iterable[Tensor]) -> None:
        optimizer, views = self.optimizer(recipe, weights), views_of(recipe.flips)
        schedule = transformers.get_cosine_schedule_with_warmup(optimizer, math.ceil(0.05 * steps), steps)
        for _ in range(steps):
            batch = []
            for image in random.choices(images, k=recipe.batch_size):
                view, size = random.choice(views), torch.tensor([image.width, image.height] * 2)
                boxes, ignored = (view.boxes(corners_of(kind) / size) for kind in (image.objects, image.ignored))
                pixels = view.pixels(self.prepared(image.path))
                batch.append(Example(pixels, boxes, labels_of(image.objects), ignored, recipe.ignore_top))
            self.step(batch, optimizer, recipe.clip)
            schedule.step()


def _descend(loss: Tensor, optimizer: torch.optim.Optimizer, clip: float) -> None:
    with torch.autocast(DEVICE, enabled=False):
        loss.backward()
    torch.nn.utils.clip_grad_norm_([p for group in optimizer.param_groups for p in group["params"]], clip)
    optimizer.step()
    optimizer.zero_grad()


def owl_trainer(plan: Plan) -> Callable[[Sequence[PIL.Image.Image]], None]:
    """A step of the adapters or, without LoRA, of the heads."""
    assert plan.final is not None
    model, recipe = StockOwl(plan), plan.final.recipe
    optimizer = model.optimizer(recipe, model.trainable(plan.final.setup.adapters))
    labels = torch.zeros(len(BOXES), dtype=torch.long)
    return lambda pictures: model.step(
        [Example(model.pixels(picture), BOXES, labels, BOXES[:0]) for picture in pictures], optimizer, recipe.clip
    )


class StockDetr:
    def __init__(self, plan: Plan) -> None:
        folder = fetch(*plan.weights).path
        self.net = transformers.DetrForObjectDetection.from_pretrained(folder, **WITH_ITS_LOSS).to(DEVICE)
        self.net.model.backbone.requires_grad_(False)
        self.processor = transformers.DetrImageProcessor()
        self.optimizer, self.clip = torch.optim.AdamW(self.net.parameters(), 1e-5), plan.config.detector.clip

    def inputs(self, pictures: Sequence[PIL.Image.Image]) -> Any:
        return self.processor(list(pictures), return_tensors="pt").to(DEVICE)

    @torch.no_grad()
    def predict(self, pictures: Sequence[PIL.Image.Image]) -> Tensor:
        output = self.net.eval()(**self.inputs(pictures))
        best = output.logits.amax(dim=-1).argsort(descending=True)[:, :300, None]
        return output.pred_boxes.take_along_dim(best, dim=1).cpu()

    def step(self, pictures: Sequence[PIL.Image.Image]) -> None:
        boxes = box_convert(BOXES, "xyxy", "cxcywh").to(DEVICE)
        labels = [{"boxes": boxes, "class_labels": torch.zeros_like(boxes[:, 0], dtype=torch.long)} for _ in pictures]
        _descend(self.net.train()(**self.inputs(pictures), labels=labels).loss, self.optimizer, self.clip)


class StockGroundingDino(StockDetr):
    def __init__(self, plan: Plan) -> None:
        folder, self.text = fetch(*plan.weights).path, ". ".join(plan.setup.model.prompts) + "."
        self.net = transformers.GroundingDinoForObjectDetection.from_pretrained(folder, **WITH_ITS_LOSS).to(DEVICE)
        tokenizer = transformers.BertTokenizer.from_pretrained(folder)
        self.processor = transformers.GroundingDinoProcessor(transformers.GroundingDinoImageProcessor(), tokenizer)
        self.optimizer, self.clip = torch.optim.AdamW(self.net.parameters(), 1e-5), plan.config.detector.clip

    def inputs(self, pictures: Sequence[PIL.Image.Image]) -> Any:
        return self.processor(images=list(pictures), text=[self.text] * len(pictures), return_tensors="pt").to(DEVICE)
