"""The callback that labels the generated images before each pass of the generative stage."""

from collections import Counter
from dataclasses import replace

from gipl.config.method import Calibration, Screening
from gipl.data.records import Box, Images
from gipl.errors import UserError
from gipl.generate.screening import screen
from gipl.pseudo.base import Round
from gipl.pseudo.callback import BeforeEachEpoch
from gipl.pseudo.labellers import Calibrated
from gipl.store.labels import Labels, relabelled, with_reasons
from gipl.terminal import counted, say
from gipl.training.datamodule import SupportData


class Review(BeforeEachEpoch):
    """Pseudo boxes are kept only in generated images that came without boxes.

    In the support images and in composed scenes they become ignored regions, which are neither object nor background.
    """

    def __init__(
        self, data: SupportData, generated: Images, passes: int, calibration: Calibration, screening: Screening
    ) -> None:
        super().__init__(data, passes)
        self.support, self.generated = data.images, generated
        self.labeller, self.screening = calibration.subset(Calibrated), screening

    def label(self, number: int) -> Labels:
        state, predictor, support = self.data.state, self.data.predictor, len(self.support)
        if number == 1:
            labelled = tuple(image for image in self.support if image.objects)
            state.rejections[:] = screen(labelled, self.generated, predictor, self.screening)
        rejections = [*[None] * support, *state.rejections]
        kept = tuple(image for image, why in zip((*self.support, *self.generated), rejections, strict=True) if not why)
        # Such an image was made to hold objects, and no given box shares its lighting, so its threshold is lower.
        without_boxes = [index for index, image in enumerate(kept) if index >= support and not image.objects]
        thresholds = dict.fromkeys(without_boxes, self.screening.generated_threshold)
        round_ = Round(number, support, f"Labelling for pass {number}", state.memory)
        found = (
            (*kept[index].boxes, *(_as_label(box, index in thresholds) for box in boxes))
            for index, boxes in enumerate(self.labeller.label(kept, predictor, round_, thresholds))
        )
        return [() if why else next(found) for why in rejections]

    def use(self, labels: Labels, number: int) -> None:
        self.data.images = relabelled(self.support, labels[: len(self.support)])
        self.data.generated = relabelled(self.generated, labels[len(self.support) :])
        kept = [image for image in self.data.generated if image.objects]
        if self.data.share and not kept:
            reviewed = with_reasons(self.data.generated, self.data.state.rejections) if not self.data.rank.index else ()
            reasons = "; ".join(f"{n}: {why}" for why, n in Counter(one.rejected for one in reviewed).items())
            raise UserError(
                f"No generated image is usable ({reasons}), so this would be a plain fine-tune. Look at those in "
                f"{self.generated[0].path.parent}, and change generator.prompt or use generator=compose."
            )
        boxes = counted(sum(len(image.objects) for image in kept), "box")
        say(f"Pass {number} of {self.epochs} also trains on {counted(len(kept), 'generated image')}, with {boxes}.")


def _as_label(box: Box, is_kept: bool) -> Box:
    return replace(box, source="generated") if is_kept and not box.ignore else replace(box, ignore=True)
