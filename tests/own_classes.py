"""A user's detector, generator, labeller and callbacks. The tests copy this file into a --config-dir."""

import os
import signal
import time
from pathlib import Path

import PIL.ImageOps
import torch
from pytorch_lightning import Callback

import gipl
from gipl.data.images import load_image
from gipl.nn.set_loss import set_loss

Path("imported").touch()


class Grid(gipl.Detector):
    """One box for each cell of 8 pixels."""

    groups = {"classes": ("net.",)}

    def __init__(self, spec, base, width):
        super().__init__(spec, base)
        layers = [torch.nn.Conv2d(3, width, 8, 8), torch.nn.BatchNorm2d(width), torch.nn.ReLU()]
        self.net = torch.nn.Sequential(*layers, torch.nn.Conv2d(width, 4 + len(spec.classes), 1))

    def outputs(self, pixels):
        cells = self.net(pixels).flatten(2).mT
        corner = cells[..., :2].sigmoid() / 2
        return cells[..., 4:], torch.cat([corner, corner + cells[..., 2:4].sigmoid() / 2], dim=-1), cells

    def decode(self, features, size):
        logits, boxes, embeddings = self.outputs(features)
        return gipl.Candidates(boxes, logits.sigmoid(), embeddings)

    def losses(self, features, batch):
        return set_loss(*self.outputs(torch.cat(features))[:2], batch)


class Brighter(gipl.Generator):
    def __init__(self, bits):
        self.bits = bits

    def make(self, request, support):
        return gipl.GeneratedImage(PIL.ImageOps.posterize(load_image(request.source), self.bits), request.source.boxes)


class Corner(gipl.Labeller):
    def __init__(self, label=0):
        self.class_id = label

    def label(self, images, predictor, round):
        return [[gipl.Box(torch.tensor([1, 1, 9, 9]), self.class_id)] for _ in images]


class Note(Callback):
    def __init__(self, file):
        self.file = Path(file)

    def on_train_batch_end(self, trainer, *_):
        with self.file.open("a") as file:
            file.write(f"{type(trainer.optimizers[0]).__name__} {trainer.callback_metrics['train/loss']}\n")
        if (stop := Path("stop")).exists() and trainer.global_step == 2:
            stop.unlink()
            signal.raise_signal(signal.SIGTERM)


class Gradients(Callback):
    """Saves each step's gradient in every rank. While there is a file `stop`, it stops the run in its fifth step."""

    def on_before_optimizer_step(self, trainer, module, optimizer):
        prefix = f"gradient-{trainer.world_size}-{trainer.global_rank}"
        number = len(list(Path().glob(f"{prefix}-*")))
        torch.save([p.grad for p in module.parameters() if p.requires_grad], f"{prefix}-{number:02}")
        if number == 4 and trainer.is_global_zero and (stop := Path("stop")).exists():
            stop.unlink()
            os.kill(os.getppid(), signal.SIGTERM)  # the launcher, which passes it on
            time.sleep(1)


class Slow(Callback):
    """Holds up the rounds for as long as there is a file `slow`."""

    def on_train_batch_end(self, trainer, *_):
        time.sleep(0.5 * (trainer.max_epochs > 1 and Path("slow").exists()))


class Dying(Callback):
    def on_train_start(self, trainer, module):
        if module.recipe.learning_rates["head"] == 0.5:
            os._exit(9)


class Impatient(Callback):
    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop = True
