"""Feature calibration of the skip connections: FC and H-CS-FC (section 2.7)."""

from torch import Tensor, nn

from hushwave.models.dphnet.layers import Depthwise, SeparableConv, upsample_to_match
from hushwave.nn.layer_norm import ChannelNorm


class FeatureCalibration(nn.Module):
    """Masks an encoder's features using the bottleneck's, `level_count` poolings deeper.

    With `deeper_width` it is H-CS-FC: the next deeper encoder stage guides the mask too.
    """

    def __init__(
        self, width: int, bottleneck_width: int, level_count: int, deeper_width: int | None
    ) -> None:
        super().__init__()
        self.factor = 2**level_count
        self.from_bottleneck = nn.Linear(bottleneck_width, width)
        self.from_deeper = nn.Linear(deeper_width, width) if deeper_width else None
        self.mask = nn.Sequential(
            SeparableConv(width, width), Depthwise(width), ChannelNorm(width), nn.Sigmoid()
        )
        nn.init.constant_(self.mask.get_parameter("2.weight"), 0.2)  # The initial mask is near 0.7.
        nn.init.constant_(self.mask.get_parameter("2.bias"), 1.0)

    def forward(self, features: Tensor, bottleneck: Tensor, deeper: Tensor | None) -> Tensor:
        guide = upsample_to_match(self.from_bottleneck(bottleneck), self.factor, features)
        if self.from_deeper is not None:
            guide = guide + upsample_to_match(self.from_deeper(deeper), 2, features)
        return features * self.mask(guide)
