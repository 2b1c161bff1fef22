"""MobileNetV3-small (Howard and others, 2019), as a scene's host and in PyTorch."""

from dataclasses import dataclass

from torch import Tensor, nn

STEM, LAST, HIDDEN = 16, 576, 1024


@dataclass(frozen=True)
class Block:
    """An inverted residual. `squeezed` is the width of its squeeze-and-excite, or 0 if it has none."""

    inputs: int
    expanded: int
    outputs: int
    kernel: int
    stride: int
    squeezed: int
    activation: str

    def is_residual(self) -> bool:
        return self.stride == 1 and self.inputs == self.outputs


BLOCKS = (
    Block(16, 16, 16, 3, 2, 8, "Relu"),
    Block(16, 72, 24, 3, 2, 0, "Relu"),
    Block(24, 88, 24, 3, 1, 0, "Relu"),
    Block(24, 96, 40, 5, 2, 24, "HardSwish"),
    Block(40, 240, 40, 5, 1, 64, "HardSwish"),
    Block(40, 240, 40, 5, 1, 64, "HardSwish"),
    Block(40, 120, 48, 5, 1, 32, "HardSwish"),
    Block(48, 144, 48, 5, 1, 40, "HardSwish"),
    Block(48, 288, 96, 5, 2, 72, "HardSwish"),
    Block(96, 576, 96, 5, 1, 144, "HardSwish"),
    Block(96, 576, 96, 5, 1, 144, "HardSwish"),
)


def host() -> str:
    def conv(channels: int, kernel: int = 1, stride: int = 1) -> str:
        return f"Conv({channels}, {kernel}, stride: {stride}, bias: false), BatchNorm"

    layers = [conv(STEM, 3, 2), "HardSwish"]
    for block in BLOCKS:
        own = [conv(block.expanded), block.activation] * (block.expanded != block.inputs)
        own += [f"Depthwise({block.kernel}, {block.stride}, bias: false), BatchNorm", block.activation]
        if block.squeezed:
            gate = f"Offset(3), Relu6, Scale({1 / 6})"
            own.append(f"Gated([Mean, Linear({block.squeezed}), Relu, Linear({block.expanded}), {gate}])")
        body = ", ".join([*own, conv(block.outputs)])
        layers.append(f"Residual([{body}])" if block.is_residual() else body)
    layers += [conv(LAST), f'HardSwish, Mean, Linear({HIDDEN}), HardSwish, Linear("classes")']
    return f"Layers([{', '.join(layers)}])"


def normalised(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs, momentum=0.3)]


class Excite(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        first, second = nn.Linear(channels, squeezed), nn.Linear(squeezed, channels)
        self.gate = nn.Sequential(first, nn.ReLU(inplace=True), second, nn.Hardsigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x.mean((2, 3)))[:, :, None, None]


class InvertedResidual(nn.Module):
    def __init__(self, block: Block) -> None:
        super().__init__()
        activation, wide = nn.ReLU if block.activation == "Relu" else nn.Hardswish, block.expanded
        layers = [*normalised(block.inputs, wide), activation(inplace=True)] if wide != block.inputs else []
        layers += [*normalised(wide, wide, block.kernel, block.stride, wide), activation(inplace=True)]
        layers += [Excite(wide, block.squeezed)] if block.squeezed else []
        self.body, self.is_residual = nn.Sequential(*layers, *normalised(wide, block.outputs)), block.is_residual()

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.is_residual else self.body(x)


def network(classes: int) -> nn.Module:
    return nn.Sequential(
        *normalised(3, STEM, 3, 2),
        nn.Hardswish(inplace=True),
        *map(InvertedResidual, BLOCKS),
        *normalised(BLOCKS[-1].outputs, LAST),
        nn.Hardswish(inplace=True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(LAST, HIDDEN),
        nn.Hardswish(inplace=True),
        nn.Linear(HIDDEN, classes),
    )
