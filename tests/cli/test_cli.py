import json
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import onnx
import pytest
from PIL import Image

import qbench
from qbench.cli import main
from tests.example_files import write_sentiment_model, write_tokenizer
from tests.helpers import ops, unequal_cnn
from tests.models.awkward_models import CASES

pytestmark = pytest.mark.slow


@pytest.fixture
def command(files, monkeypatch, capsys):
    def call(line):
        monkeypatch.setattr(sys, "argv", ["qbench", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


def test_quantize_prints_the_comparison_and_replays(command):
    status, text, _ = command("quantize model.onnx --data samples.npy")
    assert status == 0
    assert all(word in text for word in ("model-int8.onnx", "agreement", "KL", "SQNR", "size", "latency"))
    status, text, _ = command("quantize model.onnx --data samples.npy --recipe model-int8.onnx -o again.onnx --json")
    assert json.loads(text)["size_bytes"] == Path("again.onnx").stat().st_size
    assert Path("again.onnx").read_bytes() == Path("model-int8.onnx").read_bytes()


def test_options_reach_the_recipe(command):
    options = (
        "--precision w8a8 --per-tensor --format qoperator --integer-io --shape batch=1 --no-contrib-ops --threads 1"
    )
    assert command(f"quantize model.onnx --data samples.npy -o out.onnx {options} --max-kl 0.5")[0] == 0
    recipe = qbench.Recipe.load("out.onnx")
    assert (recipe.defaults.precision, recipe.defaults.per_channel, recipe.contrib_ops) == (
        "w8a8",
        False,
        False,
    )
    assert (recipe.shapes, recipe.timing.threads, recipe.budget.max_kl) == ({"batch": 1}, 1, 0.5)
    assert ops("out.onnx")[0] == "QLinearConv"


def test_without_data_it_claims_no_accuracy(command):
    status, text, _ = command("quantize model.onnx --precision w8")
    assert status == 0
    assert "accuracy not measured" in text
    assert "saves disk, not RAM" in text


@pytest.mark.parametrize("folder", ["photos", "~/photos"])
def test_a_folder_of_images(command, files, monkeypatch, folder):
    monkeypatch.setenv("HOME", str(files))
    Path("photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (12, 10, 12, 3), np.uint8)):
        Image.fromarray(pixels).save(f"photos/{number}.png")
    status, text, _ = command(f"quantize model.onnx --data={folder} --mean 0.5 --std 0.5,0.5,0.4 --precision w8a8")
    assert status == 0
    assert "std 0.5 0.5 0.4" in text


@pytest.mark.parametrize(
    ("options", "expected", "said"),
    [
        ("", 2, "--mean and --std"),
        ("--mean imagenet", 0, "mean 0.485 0.456 0.406, std 0.229 0.224 0.225"),
        ("--std 1/255", 0, "mean 0, std 0.00392157"),
        ("--std 1/0", 2, "--std takes numbers"),
    ],
)
def test_the_scaling_of_images_must_be_named(command, options, expected, said):
    Path("photos").mkdir()
    for number in range(12):
        Image.new("RGB", (8, 8), (20 * number, 90, 200)).save(f"photos/{number}.png")
    status, *texts = command(f"quantize model.onnx --data photos --precision w8 {options}")
    assert (status, Path("model-int8.onnx").exists()) == (expected, expected == 0)
    assert said in "".join(texts)


@pytest.mark.parametrize("name", ["reviews.jsonl", "reviews.ndjson"])
def test_a_file_of_texts(command, name):
    write_sentiment_model("sentiment.onnx")
    write_tokenizer("tokenizer.json")
    Path(name).write_text("\n".join(json.dumps({"text": f"a {'very ' * count}good film"}) for count in range(8)))
    assert command(f"report sentiment.onnx --data {name} --tokenizer tokenizer.json")[0] == 0
    assert "tokenized by tokenizer.json" in Path("report.html").read_text(encoding="utf-8")


def test_compare_is_a_gate(command):
    command("quantize model.onnx --precision w4 -o out.onnx")
    assert command("compare model.onnx out.onnx --data samples.npy")[0] == 0
    assert command("compare model.onnx out.onnx --data samples.npy --max-kl 1")[0] == 0
    status, text, _ = command("compare model.onnx out.onnx --data samples.npy --max-kl 1e-6 --json")
    assert (status, json.loads(text)["verdict"]["status"]) == (1, "missed")


def test_sensitivity_report_and_convert(command):
    rows = json.loads(command("sensitivity model.onnx --data samples.npy --json")[1])
    assert rows[0]["harm"] == max(row["harm"] for row in rows) > 0
    assert command("report model.onnx --data samples.npy -o r.html")[0] == 0
    assert "conv2" in Path("r.html").read_text(encoding="utf-8")
    assert command(f"convert {Path(__file__).parents[1]}/files/caffe2/conv.onnx -o c.onnx --format qoperator")[0] == 0
    assert "QLinearConv" in ops("c.onnx")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("samples.npy --data samples.npy", "samples.npy is not an ONNX model"),
        ("missing.onnx --data samples.npy", "missing.onnx does not exist"),
        ("model.onnx --data misnamed.npz", "image"),
        ("model.onnx --data last.npy", "transpose"),
        ("model.onnx --data bytes.npy", "uint8"),
        ("model.onnx --data none.npy", "no samples"),
        ("model.onnx", "Give data"),
        ("model.onnx --precision w8a8", "without data"),
        ("model.onnx --precision w9", "precision must be"),
        ("model.onnx --data samples.npy --mean 1", "--mean does not apply"),
        ("model.onnx --data misnamed.npz --labels last.npy", "under the key 'labels'"),
        ("model.onnx --data samples.npy --labels labels.csv", "second .npy file"),
        ("model.onnx --data samples.npy --max-kl -1", "max_kl"),
        ("model.onnx --data samples.npy --minimize speed", "minimize must be"),
        ("model.onnx --data samples.npy -o model.onnx", "never overwritten"),
        ("model.onnx --data samples.npy -o samples.npy", "samples.npy"),
        ("model.onnx --data samples.npy -o no/out.onnx", "does not exist"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_file(command, files, arguments, message):
    samples = np.load("samples.npy")
    np.savez("misnamed.npz", imag=samples, other=samples)
    for name, array in {
        "last": samples.transpose(0, 2, 3, 1),
        "bytes": samples.astype(np.uint8),
        "none": samples[:0],
    }.items():
        np.save(name, array)
    before = {path: path.read_bytes() for path in files.iterdir()}
    status, text, error = command(f"quantize {arguments}")
    assert (status, text) == (2, "")
    assert error.count("\n") == 1
    assert message in error
    assert {path: path.read_bytes() for path in files.iterdir()} == before
    onnx.load("model.onnx")


def test_demo_never_replaces_an_edited_copy(command):
    assert command("demo --no-launch")[0] == 0
    assert "qbench.Workbench" in Path("qbench-demo.ipynb").read_text(encoding="utf-8")
    Path("qbench-demo.ipynb").write_text("mine")
    assert "Keeping" in command("demo --no-launch")[1]
    assert Path("qbench-demo.ipynb").read_text() == "mine"


def test_lab_writes_a_notebook_that_runs(command, files):
    for options in ("", "", "--metric none"):
        assert command(f"lab model.onnx --data samples.npy --no-launch {options}")[0] == 0
    assert sorted(path.name for path in files.glob("*.ipynb")) == [
        "qbench-model-2.ipynb",
        "qbench-model.ipynb",
    ]
    notebook = nbformat.read("qbench-model.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("print(bench.compare().samples)"))
    nbclient.execute(notebook, cwd=files)
    assert "".join(output.text for output in notebook.cells[-1].outputs if output.get("name") == "stdout") == "16\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.onnx --data samples.npy --metric tpo1", "top1"),
        ("model.onnx --data samples.npy --labels absent.npy", "absent.npy"),
        ("model.onnx --data samples.npy --ignore-output logist", "logits"),
        ("model.onnx --recipe absent.json", "absent.json does not exist"),
        ("--recipe absent.json", "absent.json does not exist"),
        ("model.onnx --dta samples.npy", "Did you mean '--data'"),
        ("org/repo/onnx/model.onnx", "write hf://org/repo/onnx/model.onnx"),
    ],
)
def test_lab_writes_no_notebook_that_cannot_run(command, files, arguments, message):
    status, _, error = command(f"lab {arguments} --no-launch")
    assert status == 2 and message in error
    assert not list(files.glob("*.ipynb"))


@pytest.mark.parametrize(
    ("arguments", "notebook"),
    [
        ("--no-browser --port 9000", "qbench.ipynb"),
        ("model.onnx --no-browser --port 9000", "qbench-model.ipynb"),
        ("--no-browser --port 9000 model.onnx --data samples.npy", "qbench-model.ipynb"),
    ],
)
def test_lab_tells_the_model_from_the_options_of_jupyter(command, monkeypatch, arguments, notebook):
    launched = []
    monkeypatch.setattr("qbench.cli.notebooks.launch", lambda path, options: launched.append((path.name, options)))
    assert command(f"lab {arguments}")[0] == 0
    assert launched == [(notebook, ["--no-browser", "--port", "9000"])]


def test_a_search_that_finds_nothing_in_time_says_so_and_exits_with_1(command):
    case = unequal_cnn()
    onnx.save(case.model, "unequal.onnx")
    np.save("unequal.npy", np.concatenate([feed["image"] for feed in case.feeds]))
    status, _, error = command("quantize unequal.onnx --data unequal.npy --time-limit-s 1e-9")
    assert status == 1
    assert "cut short" in error
    assert not Path("unequal-int8.onnx").exists()


def test_an_output_can_be_left_out_of_the_gate(command):
    case = CASES["output_feeds_relu"]()
    onnx.save(case.model, "two.onnx")
    np.save("two.npy", np.concatenate([feed["x"] for feed in case.feeds]))
    case.model.graph.node[-1].input[0] = "features"  # without the Relu
    onnx.save(case.model, "broken.onnx")
    gate = "compare two.onnx broken.onnx --data two.npy --min-sqnr-db 20"
    assert command(gate)[0] == 1
    assert command(f"{gate} --ignore-output y")[0] == 0
    status, text, _ = command("quantize two.onnx --data two.npy --ignore-output y --json")
    assert (status, json.loads(text)["ignored_outputs"]) == (0, ["y"])
