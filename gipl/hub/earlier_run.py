"""The earlier run that `init_from` names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gipl.config.schema import Config
from gipl.data.pairing import namesakes
from gipl.errors import UserError
from gipl.files import digest, file_digest
from gipl.hub.card import MODEL, ModelCard, check_tensors, read_run_card
from gipl.hub.weights import Pretrained


@dataclass(frozen=True)
class EarlierRun:
    folder: Path
    card: ModelCard

    @property
    def key(self) -> str:
        """A digest of its detector, whatever the folder's name and the second stage."""
        files = [file_digest(self.folder / MODEL / name) for name in self.card.tensors]
        return digest([self.card.model.classes, self.card.adapters and self.card.adapters.for_key(), files])

    def prompts_of(self, classes: Sequence[str]) -> dict[str, str]:
        """The prompt that it learned each of these classes with, if it did."""
        model = self.card.model
        return {
            classes[new]: model.prompts[old] for new, old in namesakes(classes, model.classes).items() if model.prompts
        }

    def check_base(self, base: Pretrained) -> None:
        if self.card.base.digest != base.identity.digest:
            raise UserError(
                f"init_from names a model that was adapted from {self.card.base.weights}, and this run has other "
                f"weights, {base.identity.weights}. Set detector.weights to those that {self.folder} was trained with."
            )


def earlier_run(config: Config) -> EarlierRun | None:
    if config.init_from is None:
        return None
    folder, detector = Path(config.init_from).expanduser(), config.detector
    card, _ = read_run_card(folder, allowed=[detector.target])
    check_tensors(folder / MODEL)
    if card.model.target != detector.target or bool(card.model.prompts) != detector.open_vocabulary:
        raise UserError(
            f"init_from names a model of the class {card.model.target}, and this run has detector={detector.name}. "
            f"Choose the detector and weights that {folder} was trained with."
        )
    return EarlierRun(folder, card)
