"""Stand-ins for the reader's own files, which the examples in the docs name. Each goes to the working folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import qbench
from tests.helpers import run
from tests.models.awkward_models import CASES, Net

WORDS = ["[UNK]", "a", "the", "film", "book", "good", "bad", "very"]


def write_demo_samples(path):
    samples = qbench.demo.samples()[:240]
    images, labels = np.concatenate([s.feed["image"] for s in samples]), np.concatenate([s.label for s in samples])
    np.savez(path, image=images, labels=labels)


def write_photos(folder):
    """Demo images, labelled both by their subfolders and by labels.csv."""
    lines = ["file,label"]
    for index, (feed, (label,)) in enumerate(qbench.demo.samples()[:24]):
        path = Path(folder, str(label), f"{index}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * feed["image"][0, 0])).save(path)
        lines.append(f"{path.name},{label}")
    Path("labels.csv").write_text("\n".join(lines))


def write_tokenizer(path, words=WORDS, like_bert=False, **settings):
    """Write a tokenizer.json as the hub has them, which every version of tokenizers reads."""

    def piece(name, type_id):
        return {"SpecialToken" if name in words else "Sequence": {"id": name, "type_id": type_id}}

    vocabulary = {word: index for index, word in enumerate(words)}
    content = {
        "version": "1.0",
        "added_tokens": [],
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
        "pre_tokenizer": {"type": "Whitespace"},
    }
    if like_bert:
        single = [piece(name, 0) for name in ("[CLS]", "A", "[SEP]")]
        content["post_processor"] = {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, piece("B", 1), piece("[SEP]", 1)],
            "special_tokens": {n: {"id": n, "ids": [vocabulary[n]], "tokens": [n]} for n in ("[CLS]", "[SEP]")},
        }
    Path(path).write_text(json.dumps(content | settings))
    return path


def write_reviews(path):
    rows = (f"a {'very ' * (index // 2)}{('bad', 'good')[index % 2]} film,{index % 2}" for index in range(12))
    Path(path).write_text("\n".join(["text,label", *rows]))


def write_book(path):
    Path(path).write_text(" ".join(np.random.default_rng(0).choice(WORDS[1:], 1024)))


def write_vision_model(path):
    net = Net(0)
    x = net.relu(net.conv(net.input("image", ["batch", 3, 224, 224]), 3, 8, stride=8))
    net.output(net.gemm(net.op("Flatten", net.op("GlobalAveragePool", x)), 8, 10), "logits", ["batch", 10])
    onnx.save(net.case(batch=[1]).model, path)


def write_photo_classifier(path):
    """Write the demo model behind nodes that take ImageNet's input, so that it is accurate on `write_photos`."""
    net, model = Net(0), onnx.load(qbench.demo.MODEL)
    x = net.input("photo", ["batch", 3, 224, 224])
    red = net.op("Conv", x, np.reshape([0.229, 0, 0], (1, 3, 1, 1)), [0.485])
    net.rename(net.op("AveragePool", red, kernel_shape=[8, 8], strides=[8, 8]), "image")
    graph = model.graph
    nodes, constants = [*net.nodes, *graph.node], [*net.initializers, *graph.initializer]
    graph.CopyFrom(onnx.helper.make_graph(nodes, "classifier", net.inputs, graph.output, constants))
    onnx.save(model, path)


def embedded_tokens(net):
    return net.op("Gather", net.uniform((len(WORDS), 16)), net.input("input_ids", ["batch", "tokens"], np.int64))


def write_sentiment_model(path):
    net = Net(0)
    pooled = net.op("ReduceMean", embedded_tokens(net), axes=[1], keepdims=0)
    net.output(net.gemm(pooled, 16, 2), "logits", ["batch", 2])
    onnx.save(net.case(batch=[1], tokens=[1]).model, path)


def write_decoder(path):
    net = Net(0)
    net.output(net.matmul(embedded_tokens(net), 16, len(WORDS)), "logits", ["batch", "tokens", len(WORDS)])
    onnx.save(net.case(batch=[1], tokens=[1]).model, path)


def write_labelled(net, path, samples_path, label_of):
    """A model, and samples whose labels follow from its own output."""
    case = net.case(batch=[1])
    onnx.save(case.model, path)
    (outputs,) = run(case.model, case.feeds).values()
    images = np.concatenate([feed["image"] for feed in case.feeds])
    np.savez(samples_path, image=images, labels=label_of(np.concatenate(outputs)))


def write_segmenter(path):
    net = Net(0)
    scores = net.conv(net.relu(net.conv(net.input("image", ["batch", 3, 8, 8]), 3, 8)), 8, 4)
    net.output(net.op("Transpose", scores, perm=[0, 2, 3, 1]), "masks", ["batch", 8, 8, 4])
    write_labelled(net, path, "streets.npz", lambda masks: masks.argmax(-1))


def write_age_model(path):
    net = Net(0)
    x = net.op("Flatten", net.input("image", ["batch", 1, 8, 8]))
    net.output(net.op("Gemm", x, net.uniform((64, 1)), [40.0]), "age", ["batch", 1])
    write_labelled(net, path, "faces.npz", lambda ages: ages[:, 0].round())


def write_detector(path):
    case = CASES["output_feeds_relu"]()
    onnx.save(case.model, path)
    np.savez("scenes.npz", x=np.concatenate([feed["x"] for feed in case.feeds]))


WRITERS = {
    "model.onnx": lambda path: shutil.copy(qbench.demo.MODEL, path),
    "samples.npz": write_demo_samples,
    "photos": write_photos,
    "tokenizer.json": write_tokenizer,
    "reviews.csv": write_reviews,
    "book.txt": write_book,
    "vision.onnx": write_vision_model,
    "resnet18.onnx": write_photo_classifier,
    "mobilenetv3-small.onnx": write_photo_classifier,
    "sentiment.onnx": write_sentiment_model,
    "decoder.onnx": write_decoder,
    "segmenter.onnx": write_segmenter,
    "detector.onnx": write_detector,
    "age.onnx": write_age_model,
    "other-tool.onnx": lambda path: qbench.quantize(qbench.demo.MODEL, output=path, precision="w8"),
    "my-recipe.json": lambda path: qbench.Recipe(defaults={"range_method": "mse"}).save(path),
}


def write_files_named_in(code, commands):
    for name, write in WRITERS.items():
        if f'"{name}"' in code or any(name in command.split() for command in commands):
            write(name)
