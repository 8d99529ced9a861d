"""The callback that labels the generated images before each pass of the generative stage."""

from collections import Counter
from dataclasses import replace

from gipl.data.records import Box, Images
from gipl.errors import UserError
from gipl.generate.screening import screen
from gipl.pseudo.callback import BeforeEachEpoch
from gipl.pseudo.labellers import SelfCalibrating
from gipl.runs.labels import Labels, Reviewed, relabelled
from gipl.runs.specs import Generation
from gipl.terminal import counted, say
from gipl.training.datamodule import SupportData

NMS = 0.5
EMPTY = "has no confident object"


class Review(BeforeEachEpoch):
    """What looks like an object becomes a box only in an image that came without any. In the others, the support
    images and the backgrounds of composed scenes, it is left out of the loss: neither object nor background.
    """

    def __init__(self, data: SupportData, generation: Generation, generated: Images) -> None:
        super().__init__(data, generation.passes)
        self.support, self.generated = data.images, generated

    def label(self, number: int) -> Labels:
        state, viewer = self.data.state, self.data.viewer
        if number == 1:
            state.verdicts[:] = screen(tuple(image for image in self.support if image.objects), self.generated, viewer)
        verdicts = [*[None] * len(self.support), *state.verdicts]
        pairs = zip((*self.support, *self.generated), verdicts, strict=True)
        fit = tuple(image for image, verdict in pairs if not verdict)
        promised = {index for index, image in enumerate(fit) if index >= len(self.support) and not image.objects}
        labeller = SelfCalibrating(fit, len(self.support), viewer, self.data.views, NMS, state.anchors, promised)
        labelled = enumerate(labeller(f"Labelling for pass {number}"))
        found = (tuple(_settled(box, index in promised) for box in image.boxes) for index, image in labelled)
        return [() if verdict else next(found) for verdict in verdicts]

    def use(self, labels: Labels, number: int) -> None:
        self.data.images = relabelled(self.support, labels[: len(self.support)])
        self.data.generated = relabelled(self.generated, labels[len(self.support) :])
        kept = [image for image in self.data.generated if image.objects]
        if self.data.share and not kept:
            reasons = Counter(one.rejected for one in self.reviewed()) if self.data.rank.index == 0 else {}
            raise UserError(
                f"No generated image is usable ({'; '.join(f'{n}: {why}' for why, n in reasons.items())}), so this "
                f"would be a plain fine-tune. Look at those in {self.generated[0].path.parent}, and change "
                "generator.prompt or use generator=compose."
            )
        boxes = counted(sum(len(image.objects) for image in kept), "box")
        say(f"Pass {number} of {self.epochs} also trains on {counted(len(kept), 'generated image')}, with {boxes}.")

    def reviewed(self) -> list[Reviewed]:
        pairs = zip(self.data.generated, self.data.state.verdicts, strict=True)
        return [Reviewed(image, verdict or (None if image.objects else EMPTY)) for image, verdict in pairs]


def _settled(box: Box, promised: bool) -> Box:
    if box.source != "pseudo" or box.ignore:
        return box
    return replace(box, source="generated") if promised else replace(box, ignore=True)
