"""The layers, and their names in the official checkpoint."""

import math
from dataclasses import dataclass

from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck, ResNet
from torchvision.ops import FeaturePyramidNetwork, FrozenBatchNorm2d

from gipl.detectors.diffusiondet.head import LEVELS, Head
from gipl.nn.layout import Layout

SCHEDULE = r"^(betas|alphas_cumprod|sqrt_|log_one_minus|posterior_)"  # these buffers are computed, not learned
OFFICIAL = Layout(
    [
        (r"^resnet\.(conv|bn)1", r"backbone.bottom_up.stem.\g<1>1"),
        *((rf"^resnet\.layer{level - 1}", f"backbone.bottom_up.res{level}") for level in LEVELS),
        (r"\.bn(\d)", r".conv\1.norm"),
        (r"downsample\.0", "shortcut"),
        (r"downsample\.1", "shortcut.norm"),
        *((rf"^pyramid\.inner_blocks\.{level - 2}\.0", f"backbone.fpn_lateral{level}") for level in LEVELS),
        *((rf"^pyramid\.layer_blocks\.{level - 2}\.0", f"backbone.fpn_output{level}") for level in LEVELS),
        (r"^class_layers\.(\d+)", r"head.stages.\1.class_logits"),
        (r"^head\.stages", "head.head_series"),
        (r"\.time_in", ".time_mlp.1"),
        (r"\.time_out", ".time_mlp.3"),
        (r"\.time\.", ".block_time_mlp.1."),
        (r"\.attention\.", ".self_attn."),
        (r"in_proj\.", "in_proj_"),
        (r"\.interaction", ".inst_interact"),
        (r"\.class_tower", ".cls_module"),
        (r"\.box_tower", ".reg_module"),
        (r"\.deltas", ".bboxes_delta"),
    ],
    ignored=SCHEDULE,
)
# Of the ResNet alone, as an ImageNet classifier holds it.
TORCHVISION = Layout([], ignored=r"^fc\.|num_batches_tracked$")
TRANSFORMERS = Layout(
    [
        (r"^(conv|bn)1", r"resnet.embedder.embedder.\g<1>"),
        *((rf"^layer{stage + 1}", f"resnet.encoder.stages.{stage}.layers") for stage in range(4)),
        *((rf"\.(conv|bn){layer + 1}", rf".layer.{layer}.\1") for layer in range(3)),
        (r"downsample\.0", "shortcut.conv"),
        (r"downsample\.1", "shortcut.bn"),
        (r"\.conv\.", ".convolution."),
        (r"\.bn\.", ".normalization."),
    ],
    ignored=r"^classifier\.|num_batches_tracked$",
)


@dataclass(frozen=True)
class Size:
    blocks: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: int = 64
    width: int = 256
    stages: int = 6


class Network(nn.Module):
    def __init__(self, size: Size, classes: int) -> None:
        super().__init__()
        self.size = size
        self.resnet = ResNet(
            Bottleneck, list(size.blocks), width_per_group=size.bottleneck, norm_layer=FrozenBatchNorm2d
        )
        del self.resnet.fc
        self.pyramid = FeaturePyramidNetwork([256, 512, 1024, 2048], size.width)
        self.head = Head(size.width, size.stages)
        self.start_classes(classes)

    def start_classes(self, classes: int) -> None:
        """New class layers, in which every class scores about 0.01."""
        layers = [nn.Linear(self.size.width, classes) for _ in range(self.size.stages)]
        for layer in layers:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.constant_(layer.bias, -math.log(99))
        self.class_layers = nn.ModuleList(layers)

    def maps(self, pixels: Tensor) -> list[Tensor]:
        resnet, outputs = self.resnet, {}
        features = resnet.maxpool(resnet.relu(resnet.bn1(resnet.conv1(pixels))))
        for name in ("layer1", "layer2", "layer3", "layer4"):
            features = outputs[name] = getattr(resnet, name)(features)
        return list(self.pyramid(outputs).values())
