"""Train the demo classifier on Fashion-MNIST, and write it with its samples to qbench/demo/.

apt-get install dataset-fashion-mnist
pip install torch onnx numpy      # in an environment of its own: qbench does not need torch
python scripts/train_demo_model.py
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn

EPOCHS = 10
BATCH = 128
SHIPPED_IMAGES = 1000

# Input channels, expanded channels, output channels, kernel, stride, squeeze-excite, activation.
BLOCKS = [
    (24, 48, 24, 3, 1, False, nn.ReLU),
    (24, 72, 40, 3, 2, True, nn.Hardswish),
    (40, 120, 40, 3, 1, True, nn.Hardswish),
    (40, 120, 64, 3, 2, True, nn.Hardswish),
    (64, 192, 64, 3, 1, True, nn.Hardswish),
]


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(self.conv(x))


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int):
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.squeeze = nn.Conv2d(channels, channels // 4, 1)
        self.excite = nn.Conv2d(channels // 4, channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * nn.functional.hardsigmoid(self.excite(self.squeeze(self.pool(x)).relu()))


class InvertedResidual(nn.Module):
    def __init__(
        self,
        inputs: int,
        expanded: int,
        outputs: int,
        kernel: int,
        stride: int,
        gated: bool,
        activation: type[nn.Module],
    ):
        super().__init__()
        self.expand = ConvNorm(inputs, expanded, 1)
        self.depthwise = ConvNorm(expanded, expanded, kernel, stride, groups=expanded)
        self.gate = SqueezeExcite(expanded) if gated else nn.Identity()
        self.project = ConvNorm(expanded, outputs, 1)
        self.act = activation()
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.project(self.gate(self.act(self.depthwise(self.act(self.expand(x))))))
        return x + y if self.residual else y


def build_model() -> nn.Module:
    model = nn.Sequential()
    model.add_module("stem", ConvNorm(1, 24, 3, stride=2))
    model.add_module("stem_act", nn.Hardswish())
    for number, block in enumerate(BLOCKS, start=1):
        model.add_module(f"block{number}", InvertedResidual(*block))
    model.add_module("head", ConvNorm(64, 256, 1))
    model.add_module("head_act", nn.Hardswish())
    model.add_module("pool", nn.AdaptiveAvgPool2d(1))
    model.add_module("flatten", nn.Flatten())
    model.add_module("classifier", nn.Linear(256, 10))
    return model


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a split's uint8 images, shaped (N, 1, 28, 28), and its labels."""
    images = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    return (
        np.frombuffer(images, np.uint8, offset=16).reshape(-1, 1, 28, 28),
        np.frombuffer(labels, np.uint8, offset=8).astype(np.int64),
    )


def to_input(images: np.ndarray) -> torch.Tensor:
    return torch.tensor(images) / 255


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    steps = len(images) // BATCH
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=EPOCHS * steps)
    model.to(memory_format=torch.channels_last).train()
    for epoch in range(EPOCHS):
        for batch in torch.randperm(len(images))[: steps * BATCH].view(steps, BATCH):
            x = images[batch]
            x = torch.where(torch.rand(BATCH, 1, 1, 1) < 0.5, x.flip(3), x)
            loss = nn.functional.cross_entropy(model(x), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}", flush=True)
    model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the demo classifier on Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "qbench/demo")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = build_model()
    images, labels = read_split(options.data, "train")
    train(model, to_input(images), torch.tensor(labels))

    images, labels = read_split(options.data, "t10k")
    with torch.no_grad():
        predicted = torch.cat([model(x).argmax(1) for x in to_input(images).split(500)]).numpy()
    print(f"top-1 on all {len(labels)} test images: {(predicted == labels).mean():.2%}")

    torch.onnx.export(
        model,
        (to_input(images[:2]),),
        options.output / "fashion.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    np.savez_compressed(
        options.output / "fashion.npz",
        pixels=images[:SHIPPED_IMAGES],
        labels=labels[:SHIPPED_IMAGES],
    )


if __name__ == "__main__":
    main()
