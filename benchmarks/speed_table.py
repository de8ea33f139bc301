"""The figures of `speed.py` as Markdown. A ratio that misses its goal is marked."""

import operator
from collections.abc import Callable, Iterable, Mapping

Figures = dict[str, dict[str, float] | str]  # by tool and job; text for one that failed
Get = Callable[..., float]

TITLES = {
    "resnet50": "ResNet-50",
    "efficientnet-b0": "EfficientNet-B0",
    "distilbert-sst2": "DistilBERT",
    "vit-base": "ViT-Base",
}
_EDIT_GOAL_MODELS = ("resnet50", "distilbert-sst2")


class _Unmeasured(Exception):
    pass


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:#.3g}" if value >= 0.995 else f"{value:#.2g}"


def _seconds(value: float) -> str:
    return f"{_number(value)} s" if value >= 0.1 else f"{_number(value * 1000)} ms"


def _ratio(value: float, holds: Callable[[float, float], bool] = operator.ge, goal: float | None = None) -> str:
    return f"{_number(value)}×" if goal is None or holds(value, goal) else f"**{_number(value)}× (missed)**"


def _time(job: str, *names: str) -> Callable[[Get, str], str]:
    return lambda get, _: _seconds(get(job, *names))


def _against(job: str, name: str, ours: tuple[str, ...], goal: float | None = None) -> Callable[[Get, str], str]:
    """A peer's time, and how many times as long as ours that is."""
    return lambda get, _: (
        f"{_seconds(get(job, *name.split()))}; {_ratio(get(job, *name.split()) / get(*ours), goal=goal)}"
    )


def _floor(ours: tuple[str, ...], floor: tuple[str, ...], goal: float | None = None) -> Callable[[Get, str], str]:
    return lambda get, _: f"{_seconds(get(*floor))}; {_ratio(get(*ours) / get(*floor), operator.le, goal)}"


def _memory(job: str, goal: float | None = None) -> Callable[[Get, str], str]:
    def cell(get: Get, model: str) -> str:
        ratio = get(job, "peak") / get(_FIRST, "peak")
        return f"{get(job, 'peak'):.2f} GB; {_ratio(ratio, goal=None if model == 'distilbert-sst2' else goal)}"

    return cell


def _export(name: str) -> Callable[[Get, str], str]:
    job = "qbench exports"
    return lambda get, _: f"{_seconds(get(job, name))}; {_ratio(get(job, name) / get(job, f'{name} floor'))}"


def _best_peer_edit(get: Get, model: str) -> str:
    best = min(get("ort edit", "edit"), get("aimet everything", "edit"))
    return _ratio(best / get(*_EDIT), goal=20 if model in _EDIT_GOAL_MODELS else None)


def _reopened(*names: str, goal: float | None = None) -> Callable[[Get, str], str]:
    def cell(get: Get, _: str) -> str:
        again = get("qbench compare", *names)
        return f"{_seconds(again)}; {_ratio(get(_WORK, *names) / again, goal=goal)}"

    return cell


_FIRST, _WORK = "qbench quantize", "qbench work"
_WRITTEN, _SCORED, _EDIT = (_FIRST, "open", "write"), (_FIRST, "open", "export"), (_WORK, "edit")
_SENSITIVITY = "qbench sensitivity", "sensitivity"

ROWS: tuple[tuple[str, str, Callable[[Get, str], str]], ...] = (
    ("**Open, calibrate and write**", "", _time(*_WRITTEN)),
    ("floor: the float model's 64 runs", "", _floor(_WRITTEN, (_FIRST, "float floor"))),
    ("ORT, min-max", "1.5×", _against("ort minmax", "quantize", _WRITTEN, 1.5)),
    ("ORT, percentile", "10×", _against("ort percentile", "quantize", _WRITTEN, 10)),
    ("NNCF", "", _against("nncf quantize", "quantize", _WRITTEN)),
    ("AIMET", "", _against("aimet everything", "quantize", _WRITTEN)),
    ("**The same, and score the file**, as `export` does", "", _time(*_SCORED)),
    ("floor: 128 float and 64 int8 runs", "", _floor(_SCORED, (_FIRST, "float floor", "float floor", "int8 floor"))),
    ("ORT, min-max, and running both files", "1.5×", _against("ort minmax", "quantize score", _SCORED, 1.5)),
    ("ORT, percentile, and running both files", "10×", _against("ort percentile", "quantize score", _SCORED, 10)),
    ("from the command line, with its start and its timing of both files", "", _time("qbench command", "replay")),
    ("**Peak memory** of that", "", lambda get, _: f"{get(_FIRST, 'peak'):.2f} GB"),
    ("ORT, min-max", "", _memory("ort minmax")),
    ("ORT, percentile", "5×", _memory("ort percentile", 5)),
    ("NNCF", "", _memory("nncf quantize")),
    ("AIMET", "", _memory("aimet everything")),
    ("**Open and calibrate**", "", _time(_WORK, "open")),
    ("reopen, with the cache", "3×", _reopened("open", goal=3)),
    ("**The same, and the first comparison**", "", _time(_WORK, "open", "compare")),
    ("reopen, with the cache", "", _reopened("open", "compare")),
    ("**Median edit**: a layer to float", "", _time(*_EDIT)),
    (
        "floor: the nodes from the edit on, in a default session",
        "≤ 1.3×",
        _floor(_EDIT, (_WORK, "edit floor, default"), 1.3),
    ),
    ("floor: the same, with a sample to each core", "≤ 1.3×", _floor(_EDIT, (_WORK, "edit floor, lanes"), 1.3)),
    ("ORT, requantizing", "", _against("ort edit", "edit", _EDIT)),
    ("AIMET, toggling", "", _against("aimet everything", "edit", _EDIT)),
    ("the faster of the two", "20×", _best_peer_edit),
    (
        "undo",
        "20×",
        lambda get, _: f"{_seconds(get(_WORK, 'undo'))}; {_ratio(get(*_EDIT) / get(_WORK, 'undo'), goal=20)}",
    ),
    ("that layer to `w8`", "", _time(_WORK, "edit precision")),
    ("that layer per tensor", "", _time(_WORK, "edit weights")),
    ("its range method", "", _time(_WORK, "edit method")),
    ("its input's range, by hand", "", _time(_WORK, "edit range")),
    ("every node's range method", "", _time(_WORK, "edit all")),
    ("**Sensitivity**", "", _time(*_SENSITIVITY)),
    ("AIMET, projected", "10×", _against("aimet everything", "sensitivity", _SENSITIVITY, 10)),
    ("**`tune()`**", "", _time("qbench tune", "tune")),
    ("**`nodes()`**", "", _time(_WORK, "nodes")),
    ("**`tensors()`**", "", _time(_WORK, "tensors")),
    ("**`report()`**", "", _time(_WORK, "report")),
    ("**`export()`**, with scoring; over the file's own 64 runs", "", _export("qdq")),
    ("as `qoperator`", "", _export("qoperator")),
    ("with `integer_io`", "", _export("integer_io")),
    *((f"for `{target}`", "", _export(target)) for target in ("cpu-avx2", "openvino", "tensorrt", "qnn")),
    *((f"in `{precision}`", "", _export(precision)) for precision in ("dynamic", "w8", "w4", "fp16")),
)


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def steps(models: Mapping[str, Figures]) -> str:
    def cell(make: Callable[[Get, str], str], model: str) -> str:
        def get(job: str, *names: str) -> float:
            found = models[model].get(job, "")
            if isinstance(found, str):
                raise _Unmeasured(found)
            if not found.keys() >= set(names):
                raise _Unmeasured("does not apply")
            return sum(found[name] for name in names)

        try:
            return make(get, model)
        except _Unmeasured as why:
            return str(why)

    rows = ([label, goal, *(cell(make, model) for model in models)] for label, goal, make in ROWS)
    return _table(["Step", "Goal", *(TITLES.get(model, model) for model in models)], (r for r in rows if any(r[2:])))


def others(start_up: Mapping[str, float], growth: Mapping[str, Mapping[str, float]]) -> str:
    floor = start_up["floor"]
    starts = (
        [label, _seconds(start_up[name]), _ratio(start_up[name] / floor, operator.le, 1.5)]
        for name, label in (("import", "`import qbench`"), ("help", "`qbench --help`"))
    )
    growths = (
        [label, *(_ratio(ratio, operator.le, None if step == "sensitivity" else 12) for step, ratio in ratios.items())]
        for label, ratios in growth.items()
    )
    return "\n".join(
        [
            "",
            _table(
                ["Start-up", "Time", f"Over importing onnx and onnxruntime, {_seconds(floor)} (goal ≤ 1.5×)"], starts
            ),
            _table(["Growth in time (goal ≤ 12×)", "Open", "Edit", "Report", "Sensitivity (no goal)"], growths),
        ]
    )
