"""Writes the page's model and labels into a folder: timm's ResNet-18, from a canvas's pixels to probabilities.

Needs `pip install timm onnxscript`.
"""

import argparse
from pathlib import Path

import timm
import torch
from timm.data import ImageNetInfo

SIDE = 224


class Classifier(torch.nn.Module):  # type: ignore[misc]  # torch is not followed
    def __init__(self) -> None:
        super().__init__()
        self.network = timm.create_model("resnet18.a1_in1k", pretrained=True)
        self.mean, self.std = (255 * torch.tensor(self.network.pretrained_cfg[name]) for name in ("mean", "std"))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        colours = (pixels[..., :3].float() - self.mean) / self.std
        return torch.softmax(self.network(colours.permute(0, 3, 1, 2)), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    sample = torch.zeros(1, SIDE, SIDE, 4, dtype=torch.uint8)
    torch.onnx.export(
        Classifier().eval(),
        (sample,),
        folder / "model.onnx",
        input_names=["pixels"],
        output_names=["probabilities"],
        external_data=False,
        verbose=False,
    )
    classes = ImageNetInfo()
    (folder / "labels.txt").write_text("\n".join(map(classes.index_to_description, range(classes.num_classes()))))


if __name__ == "__main__":
    main()
