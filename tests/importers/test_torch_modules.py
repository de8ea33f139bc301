import numpy as np
import pytest

import qbench
from tests.helpers import run, sqnr_db

torch = pytest.importorskip("torch", reason="PyTorch is an optional extra, and is not installed")
nn, loading = torch.nn, torch.utils.data


@pytest.fixture
def module():
    """In training mode, where its BatchNorm and Dropout compute something else."""
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(288, 10)
    return nn.Sequential(*layers)


@pytest.fixture
def images():
    return torch.rand(48, 3, 8, 8, generator=torch.Generator().manual_seed(0))


LABELS = torch.arange(48) % 10
SOURCES = {
    "array": lambda images: images.numpy().astype(float),
    "tensor": lambda images: images.requires_grad_(),
    "labelled": lambda images: (images, LABELS),
    "dataset": lambda images: loading.TensorDataset(images, LABELS),
    "loader": lambda images: loading.DataLoader(loading.TensorDataset(images, LABELS), batch_size=5),
    "generator": lambda images: (batch for batch in images.split(4)),
    "feeds": lambda images: [{"input": batch} for batch in images.split(4)],
    "columns": lambda images: {"input": images, "labels": LABELS},
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_module_is_exported_for_inference_and_left_as_it_was(module, images, source, out):
    qbench.Workbench(module, SOURCES[source](images.clone())).export(out)
    assert all(part.training for part in module.modules())
    assert module[1].num_batches_tracked == 0
    expected = module.eval()(images).detach().numpy()
    assert sqnr_db([expected], run(out, [{"input": images.numpy()}])["output"]) > 30


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_quantize_takes_a_module(module, images, dtype, out):
    assert qbench.quantize(module.to(dtype), images, out, precision="w8a8") == out
    assert len(run(out, [{"input": images.to(dtype).numpy()}])["output"][0]) == 48


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(50, 16), nn.Linear(16, 8)

    def forward(self, input_ids, scale=None, attention_mask=None):
        hidden = self.table(input_ids) * attention_mask[..., None]
        return {"logits": self.head(hidden), "cache": object(), "pooled": hidden.mean(1)}


def test_feeds_are_passed_by_keyword_and_outputs_keep_their_keys(out):
    torch.manual_seed(0)
    module = Tagger()
    batches = [torch.randint(50, (2, 4 + index % 5)) for index in range(24)]
    feeds = [{"attention_mask": (ids > 5).long(), "input_ids": ids} for ids in batches]
    qbench.Workbench(module, feeds).export(out)
    actual = run(out, [{name: np.asarray(tensor) for name, tensor in feeds[3].items()}])
    assert list(actual) == ["logits", "pooled"]
    assert sqnr_db([module(**feeds[3])["logits"].detach().numpy()], actual["logits"]) > 30


def test_a_sample_that_the_module_cannot_take_is_named(module):
    with pytest.raises(qbench.QbenchError, match=r"could not export Sequential .*input \[1, 5\]"):
        qbench.Workbench(module, np.zeros((8, 5), np.float32))
    assert module.training
