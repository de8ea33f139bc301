"""The benchmark models with their samples, and what every benchmark's command line has in common."""

import argparse
import os
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import qbench  # first, so that it turns ONNX Runtime's telemetry off

# isort: split
import onnxruntime as ort

from qbench.backends.latency import time_interleaved
from qbench.backends.onnxruntime.backend import OnnxRuntime
from qbench.backends.protocol import Model
from qbench.data.read import read_samples
from qbench.data.store import SampleStore
from qbench.evaluation.accuracy import accuracy
from qbench.evaluation.scoring import Scores
from qbench.importers.load import load
from qbench.support.progress import Job

os.environ["QBENCH_CACHE_MB"] = "0"  # so that nothing is timed on an earlier run's statistics

IMAGE_MODELS = ("resnet18", "resnet50", "mobilenetv3-small", "efficientnet-b0", "deit-tiny", "vit-base")
TEXT_MODELS = ("distilbert-sst2", "distilgpt2", "minilm")
MODELS = IMAGE_MODELS + TEXT_MODELS


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    calibration: SampleStore
    validation: SampleStore

    def bench(self, **options: object) -> qbench.Workbench:
        metric = "perplexity" if self.name == "distilgpt2" else None
        return qbench.Workbench(self.path, self.calibration, self.validation, metric, **options)

    def feeds(self, part: str) -> Iterator[dict]:
        return (sample.feed for sample in getattr(self, part))


def score_file(bench: qbench.Workbench, path: Path, samples: SampleStore, saturating: bool = True) -> qbench.Comparison:
    """The accuracy of any file in plain ONNX Runtime or, if not `saturating`, as on a CPU with VNNI."""
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", "0" if saturating else "1")
    session, scorer = ort.InferenceSession(path, options), bench.session.baseline.scorer
    names = [output.name for output in session.get_outputs()]
    runs = (dict(zip(names, session.run(None, sample.feed), strict=True)) for sample in samples)
    fields = accuracy(Scores(scorer.score(samples, index, outputs) for index, outputs in enumerate(runs)), scorer)
    return qbench.Comparison(path.stat().st_size, 0, **fields)


def error_text(comparison: qbench.Comparison) -> str:
    return f"{comparison.kl:.2g}" if comparison.judged_by_kl else f"{comparison.sqnr_db:.1f} dB"


def speedups(case: Case, models: Sequence[Model], seconds: float = 2) -> list[float]:
    """Of each file against the float model, all timed in turns."""
    feeds = [sample.feed for sample in case.validation[:8]]
    contenders = [(OnnxRuntime().load(model), feeds) for model in (case.path, *models)]
    return [latency.speedup for latency in time_interleaved(contenders, seconds * len(contenders), Job())]


def _source(name: str, models: Path, data: Path, count: int) -> object:
    tokenizer = models / f"{name}.tokenizer.json"
    if name == "distilgpt2":
        return qbench.texts(data / "wikitext2/valid.txt", tokenizer=tokenizer, window=128, limit=count)
    if name == "distilbert-sst2":
        return qbench.texts(data / "sst2/train.tsv", tokenizer=tokenizer, limit=count)
    if name == "minilm":
        return qbench.texts(data / "stsb/dev.tsv", tokenizer=tokenizer, columns="sentence1", labels=False, limit=count)
    mean, std = (0.5, 0.5) if name == "vit-base" else ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return qbench.images(
        data / "photos", labels=lambda path: int(path.name[:4]), crop=224, mean=mean, std=std, limit=count
    )


def load_case(name: str, models: Path, data: Path, validation: int = 436, calibration: int = 64) -> Case:
    """Seeded, disjoint samples. A language model's are long, so it gets at most 24 of each."""
    if name == "distilgpt2":
        calibration, validation = min(calibration, 24), min(validation, 24)
    path = models / f"{name}.onnx"
    graph = load(path).graph
    inputs = {tensor: graph.type_of(tensor) for tensor in graph.inputs}
    samples = read_samples(_source(name, models, data, calibration + validation), inputs)
    order = list({key: index for index, key in enumerate(samples.sample_keys)}.values())
    random.Random(0).shuffle(order)
    return Case(name, path, samples.subset(order[:calibration]), samples.subset(order[calibration:]))


def arguments(description: str | None, default_names: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("models", type=Path, help="the folder of float models")
    parser.add_argument("data", type=Path, help="the folder with photos/, sst2/, stsb/ and wikitext2/")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=default_names, metavar="MODEL")
    return parser


def print_row(*cells: object) -> None:
    """A row of a Markdown table, printed as soon as it is measured."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
