"""A small MobileNetV3-style classifier and 1,000 labelled test images, which need no network.

The images are from Fashion-MNIST (Zalando SE, 2017; MIT licence, in FASHION-MNIST-LICENSE).
"""

from pathlib import Path

import numpy as np

from qbench.data.store import Sample, SampleStore

MODEL = Path(__file__).with_name("fashion.onnx")
CLASSES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


def samples() -> SampleStore:
    """Return the 1,000 test images as samples, each a batch of one with its label."""
    with np.load(MODEL.with_suffix(".npz")) as file:
        images, labels = file["pixels"] / np.float32(255), file["labels"]
    pairs = zip(images[:, None], labels[:, None], strict=True)
    return SampleStore((Sample({"image": image}, label) for image, label in pairs), class_names=CLASSES)
