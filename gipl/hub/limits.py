"""A detector's limits on objects and prompt length, from its settings, config and tokenizer. It needs no torch."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, cast

from gipl.config.plugins import is_ours
from gipl.files import read_json
from gipl.hub.specs import ModelSpec

OWL_TOKENS = 16  # where its config does not say
CLIP_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
IN_BRACKETS, TEMPLATE = r"\s*(\([^)]*\)|\[[^]]*\])", r"(?i)^(an? )?(photo|picture|image) of (an? |the )?"
MAX_TOKEN_LETTERS = 40  # letters


def _config(folder: Path | None) -> Mapping[str, Any]:
    return read_json(folder / "config.json") if folder and (folder / "config.json").is_file() else {}


def max_objects(folder: Path | None, model: ModelSpec) -> int | None:
    """How many objects the detector can find in one image, where that is known and low enough to matter."""
    if not is_ours(model.target):
        return None
    if options := cast(dict[str, Any], model.options):
        return options["proposals"] * pooled_steps(options["sampling_steps"], options["pool_last_step"])
    config = _config(folder)
    if patch := config.get("vision_config", {}).get("patch_size"):
        return patches_per_side(model.image_size or config["vision_config"]["image_size"], patch) ** 2
    return config.get("num_queries") or config.get("num_detection_tokens")


def pooled_steps(sampling_steps: int, pool_last_step: bool) -> int:
    """DiffusionDet's steps whose boxes are reported. The original leaves out the last of several."""
    return max(1, sampling_steps - (not pool_last_step))


def patches_per_side(image_size: int, patch: int) -> int:
    return max(1, round(image_size / patch))


@cache
def fitted_prompts(folder: Path | None, prompts: tuple[str, ...]) -> tuple[str, ...]:
    """The prompts as OWL's text tower reads them, shortened to its limit. Other detectors' stay as they are."""
    config = _config(folder)
    if not folder or not config.get("model_type", "").startswith("owl") or not (length := _clip_length(folder)):
        return prompts
    limit = config.get("text_config", {}).get("max_position_embeddings", OWL_TOKENS)

    def shortened(prompt: str, keep_end: bool) -> str:
        return _shortened(
            prompt, lambda text: len(text) <= MAX_TOKEN_LETTERS * limit and length(text) <= limit, keep_end
        )

    # Names that differ only at their ends keep those, or the classes could not be told apart.
    starts = [shortened(prompt, False) for prompt in prompts]
    return tuple(
        shortened(prompt, True) if starts.count(start) > 1 else start
        for prompt, start in zip(prompts, starts, strict=True)
    )


def _shortened(prompt: str, fits: Callable[[str], bool], keep_end: bool) -> str:
    """Drop what is in brackets, then "a photo of a", then words, and then letters, until it fits."""
    for needless in (TEMPLATE,) if keep_end else (IN_BRACKETS, TEMPLATE):
        if not fits(prompt):
            prompt = re.sub(needless, "", prompt).strip() or prompt
    return prompt if fits(prompt) else _part(prompt.split(), " ", fits, keep_end) or _part(prompt, "", fits, keep_end)


def _part(pieces: Sequence[str], gap: str, fits: Callable[[str], bool], keep_end: bool) -> str:
    """The most pieces from one end that fit."""
    kept = ""
    for count in range(1, len(pieces) + 1):
        if not fits(longer := gap.join(pieces[-count:] if keep_end else pieces[:count])):
            break
        kept = longer
    return kept


@cache
def _clip_length(folder: Path) -> Callable[[str], int] | None:
    """Counts a text's tokens as transformers' CLIPTokenizer does, which would import torch."""
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

    try:
        if (folder / "tokenizer.json").is_file():
            model = Tokenizer.from_file(str(folder / "tokenizer.json")).model
        else:
            model = models.BPE.from_file(
                str(folder / "vocab.json"), str(folder / "merges.txt"), end_of_word_suffix="</w>"
            )
    except Exception:  # the library raises nothing narrower, and loading the detector names the fault
        return None
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    words = pre_tokenizers.Split(Regex(CLIP_WORDS), behavior="removed", invert=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    return lambda text: len(tokenizer.encode(text)) + 2  # and the tokens that start and end it
