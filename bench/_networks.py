"""A U-Net, a YOLO-style detector and an LSTM in PyTorch, which neither timm nor transformers has."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def block(inputs: int, outputs: int, size: int = 3, stride: int = 1, activation: type = nn.SiLU) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


def twice(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(block(inputs, outputs, activation=nn.ReLU), block(outputs, outputs, activation=nn.ReLU))


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (64, 128, 256, 512, 1024)) -> None:
        super().__init__()
        self.first = twice(3, widths[0])
        self.downs = nn.ModuleList(twice(narrow, wide) for narrow, wide in pairwise(widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for wide, narrow in pairwise(widths[::-1]))
        self.joins = nn.ModuleList(twice(wide, narrow) for wide, narrow in pairwise(widths[::-1]))
        self.last = nn.Conv2d(widths[0], 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        levels = [self.first(image)]
        for down in self.downs:
            levels.append(down(functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for up, join in zip(self.ups, self.joins, strict=True):
            x = join(torch.cat([levels.pop(), up(x)], 1))
        return self.last(x)


class Stage(nn.Module):
    """Half of the channels pass through residual blocks, and every partial result is kept."""

    def __init__(self, inputs: int, outputs: int, repeats: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.split, self.join = block(inputs, outputs, 1), block((2 + repeats) * half, outputs, 1)
        self.residuals = nn.ModuleList(nn.Sequential(block(half, half), block(half, half)) for _ in range(repeats))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.split(x).chunk(2, 1))
        for residual in self.residuals:
            parts.append(parts[-1] + residual(parts[-1]))
        return self.join(torch.cat(parts, 1))


class Pyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow, self.join = block(width, width // 2, 1), block(2 * width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.narrow(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.join(torch.cat(parts, 1))


class Detector(nn.Module):
    """A backbone, a neck that goes down and up again, and a box and 80 scores for each cell at three scales."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            block(3, 32, 3, 2), block(32, 64, 3, 2), Stage(64, 64), block(64, 128, 3, 2), Stage(128, 128, 2)
        )
        self.middle = nn.Sequential(block(128, 256, 3, 2), Stage(256, 256, 2))
        self.coarse = nn.Sequential(block(256, 512, 3, 2), Stage(512, 512), Pyramid(512))
        self.neck = nn.ModuleList([Stage(768, 256), Stage(384, 128), Stage(384, 256), Stage(768, 512)])
        self.downs = nn.ModuleList(block(width, width, 3, 2) for width in (128, 256))
        self.heads = nn.ModuleList(
            nn.Sequential(block(width, 128), block(128, 128), nn.Conv2d(128, 84, 1)) for width in (128, 256, 512)
        )

    def forward(self, image: Tensor) -> Tensor:
        fine = self.fine(image)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.neck[0](torch.cat([functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.neck[1](torch.cat([functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.neck[2](torch.cat([self.downs[0](fine), middle], 1))
        coarse = self.neck[3](torch.cat([self.downs[1](middle), coarse], 1))
        cells = [head(x).flatten(2) for head, x in zip(self.heads, (fine, middle, coarse), strict=True)]
        boxes, scores = torch.cat(cells, 2).split([4, 80], 1)
        return torch.cat([boxes, scores.sigmoid()], 1)


class Tagger(nn.Module):
    """Two LSTM layers, and scores for each frame."""

    def __init__(self) -> None:
        super().__init__()
        self.cells, self.scores = nn.LSTM(128, 256, 2, batch_first=True), nn.Linear(256, 32)

    def forward(self, frames: Tensor) -> Tensor:
        return self.scores(self.cells(frames)[0])
