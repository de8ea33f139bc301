"""Every step of qbench beside ONNX Runtime's quantizer, NNCF and AIMET. Writes the table in docs/benchmarks.md."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import numpy as np
import speed_table
import suite
from growth import growth

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs/benchmarks.md"
MODELS = ("resnet50", "efficientnet-b0", "distilbert-sst2", "vit-base")
SAMPLES = 64
PEERS = {"nncf": ["nncf==3.4.*"], "aimet": ["aimet-onnx==2.42.*", "torch", "torchvision"]}
# In this order, so that what is compared is measured close together. Each has a disk cache of that name.
JOBS = (
    ("qbench", "quantize", "first"),
    ("ort", "minmax", ""),
    ("ort", "percentile", ""),
    ("nncf", "quantize", ""),
    ("qbench", "work", "second"),
    ("qbench", "compare", "second"),
    ("qbench", "exports", "second"),
    ("ort", "edit", ""),
    ("aimet", "everything", ""),
    ("qbench", "sensitivity", "third"),
    ("qbench", "tune", "fourth"),
)


def peer_python(tool: str, folder: Path) -> Path:
    """That of the tool's own environment, which is made if it is not there."""
    python = folder / tool / "bin/python"
    if not python.exists():
        venv.create(folder / tool, with_pip=True)
    wanted = [*PEERS[tool], "onnx", f"onnxruntime=={suite.ort.__version__}"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True, stdout=sys.stderr)
    return python


def environment(cache: Path) -> dict[str, str]:
    changes = {"QBENCH_CACHE_DIR": str(cache), "QBENCH_CACHE_MB": "", "NNCF_CI": "1"}  # which turns off its telemetry
    return os.environ | changes | {"PYTHONPATH": os.pathsep.join(map(str, (HERE, HERE.parent)))}


def command_seconds(arguments: list, cache: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment(cache))
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr  # 1 is a missed budget
    return time.perf_counter() - start


def start_up(cache: Path) -> dict[str, float]:
    commands = {
        "floor": ["-c", "import onnx, onnxruntime"],
        "import": ["-c", "import qbench"],
        "help": ["-m", "qbench", "--help"],
    }
    rounds = [[command_seconds(command, cache) for command in commands.values()] for _ in range(9)]
    return dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def write_samples(case: suite.Case, folder: Path) -> None:
    parts = {"calibration": case.calibration, "validation": case.validation[:SAMPLES]}
    for name, samples in (parts | {"spare": case.validation[SAMPLES:]}).items():
        (folder / name).mkdir()
        for index, sample in enumerate(samples):
            np.savez(folder / name / f"{index:03}.npz", **sample.feed)


def measure(case: suite.Case, pythons: dict[str, Path], jobs: list[tuple[str, str, str]]) -> speed_table.Figures:
    figures: speed_table.Figures = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_samples(case, folder)
        for tool, job, cache in jobs:
            command = [pythons[tool], HERE / f"contenders/with_{tool}.py", job, case.path, folder]
            done = subprocess.run(command, capture_output=True, text=True, env=environment(folder / cache))
            if not done.returncode:
                found = json.loads(done.stdout.splitlines()[-1])
            elif tool == "qbench":
                raise RuntimeError(done.stderr)
            else:
                found = "out of memory" if re.search("MemoryError|bad_alloc|to allocate", done.stderr) else "fails"
                print(done.stderr[-1000:], file=sys.stderr)
            figures[f"{tool} {job}"] = found
            print(case.name, tool, job, json.dumps(found), file=sys.stderr, flush=True)
        if "qbench work" in figures:
            for file in (folder / "spare").iterdir():  # since only half of a validation set confirms
                file.rename(folder / "validation" / f"spare-{file.name}")
            command = ["-m", "qbench", "quantize", case.path, "-o", folder / "replayed.onnx"]
            command += [f"--{option}={folder / file}" for option, file in _REPLAY.items()]
            figures["qbench command"] = {"replay": command_seconds(command, folder / "fifth")}
    return figures


_REPLAY = {"data": "calibration", "validation": "validation", "recipe": "recipe.json"}


def main() -> None:
    parser = suite.arguments(__doc__, MODELS)
    parser.add_argument("--peers", type=Path, default=HERE.parent / ".peers", help="where their environments are kept")
    parser.add_argument("--jobs", nargs="+", help='only these, such as "qbench work"; the docs are then left alone')
    options = parser.parse_args()
    jobs = [job for job in JOBS if not options.jobs or f"{job[0]} {job[1]}" in options.jobs]
    pythons = {tool: peer_python(tool, options.peers) if tool in PEERS else sys.executable for tool, _, _ in jobs}
    models = {
        name: measure(suite.load_case(name, options.models, options.data, 2 * SAMPLES, SAMPLES), pythons, jobs)
        for name in options.only
    }
    text = speed_table.steps(models)
    if not options.jobs:
        with tempfile.TemporaryDirectory() as folder:
            text += speed_table.others(start_up(Path(folder)), growth(options.models, options.data))
    print(text)
    if not options.jobs and tuple(options.only) == MODELS:
        before, _, after = re.split(r"(?<=<!-- speed.py -->\n)(.*)(?=<!-- end -->)", PAGE.read_text(), flags=re.DOTALL)
        PAGE.write_text(before + text + after)


if __name__ == "__main__":
    main()
