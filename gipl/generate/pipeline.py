"""Qwen-Image-Edit's open weights, or another image-to-image pipeline, through diffusers."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gipl.data.images import load_image
from gipl.data.records import Images
from gipl.errors import UserError, first_line
from gipl.generate.base import GeneratedImage, Generator, size_like
from gipl.hub.specs import Compute
from gipl.logs import quiet_libraries
from gipl.store.generated import GenerationRequest
from gipl.terminal import say

GUIDANCE = 4.0  # Qwen's own default, which it applies only with a negative prompt
HEADROOM = 1.25  # the memory that a model needs, over that of its weights


def place_on_gpu(pipeline: Any, free: int) -> Any:
    """As much of the pipeline as `free` bytes hold. The rest waits in the CPU's memory until its turn."""
    models = [model for model in pipeline.components.values() if hasattr(model, "parameters")]
    sizes = [HEADROOM * sum(weight.nbytes for weight in model.parameters()) for model in models]
    if sum(sizes) <= free:
        return pipeline.to("cuda")
    by_model = max(sizes) <= free
    say(f"The generator does not fit on the GPU, and goes there one {'model' if by_model else 'layer'} at a time.")
    (pipeline.enable_model_cpu_offload if by_model else pipeline.enable_sequential_cpu_offload)()
    return pipeline


@dataclass
class Pipeline(Generator):
    model: str
    size: int
    steps: int
    compute: Compute

    def prepare(self) -> None:
        if not find_spec("diffusers"):
            raise UserError('generator=diffusers needs an extra. In gipl\'s folder, run: pip install ".[diffusers]"')
        self._folder()

    def _folder(self) -> Path:
        model = self.model
        if (path := Path(model).expanduser()).is_dir():
            return path
        from diffusers import DiffusionPipeline

        quiet_libraries()
        try:
            return Path(DiffusionPipeline.download(model, use_safetensors=True))
        except Exception as error:  # the hub's own errors, and those of its HTTP client
            cause = first_line(error)
            raise UserError(
                f"generator.model={model} is no folder, and could not be downloaded ({cause}). Check the name."
            ) from error

    @cached_property
    def _pipeline(self) -> Any:
        import diffusers
        import torch

        from gipl.nn.hardware import choose_hardware

        quiet_libraries()
        diffusers.utils.logging.disable_progress_bar()
        hardware = choose_hardware(self.compute)
        dtype = torch.bfloat16 if hardware.precision == "bfloat16" else torch.float32  # Qwen overflows in float16
        try:
            pipeline = diffusers.DiffusionPipeline.from_pretrained(self._folder(), use_safetensors=True, dtype=dtype)
            if "image" not in inspect.signature(pipeline.__call__).parameters:
                pipeline = diffusers.AutoPipelineForImage2Image.from_pipe(pipeline)
        except (OSError, ValueError) as error:
            raise UserError(
                f"generator.model={self.model} is no image-to-image pipeline in safetensors "
                f"({first_line(error)}). Give another."
            ) from error
        pipeline.set_progress_bar_config(disable=True)
        if hardware.device != "cuda":
            return pipeline.to(hardware.device)
        return place_on_gpu(pipeline, torch.cuda.mem_get_info()[0])

    def make(self, request: GenerationRequest, support: Images) -> GeneratedImage:
        import torch

        width, height = size_like(request.source, self.size)
        optional = {"width": width, "height": height, "negative_prompt": " ", "true_cfg_scale": GUIDANCE}
        accepted = inspect.signature(self._pipeline.__call__).parameters
        output = self._pipeline(
            image=load_image(request.source).resize((width, height)),
            prompt=request.prompt,
            num_inference_steps=self.steps,
            generator=torch.Generator().manual_seed(request.seed),
            **{name: value for name, value in optional.items() if name in accepted},
        )
        return GeneratedImage(output.images[0])
