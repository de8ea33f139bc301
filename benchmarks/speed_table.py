"""Format the figures of `speed.py` as Markdown tables."""

from collections.abc import Callable, Iterable, Mapping

Figures = dict[str, dict[str, float] | str]  # by tool and job; text for one that failed
Get = Callable[..., float]

TITLES = {
    "resnet50": "ResNet-50",
    "efficientnet-b0": "EfficientNet-B0",
    "distilbert-sst2": "DistilBERT",
    "vit-base": "ViT-Base",
}


class _Unmeasured(Exception):
    pass


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:#.3g}" if value >= 0.995 else f"{value:#.2g}"


def _seconds(value: float) -> str:
    return f"{_number(value)} s" if value >= 0.1 else f"{_number(value * 1000)} ms"


def _ratio(value: float) -> str:
    return f"{_number(value)}×"


def _time(job: str, *names: str) -> Callable[[Get], str]:
    return lambda get: _seconds(get(job, *names))


def _against(job: str, name: str, ours: tuple[str, ...]) -> Callable[[Get], str]:
    """Make the cell of a peer's time, with its ratio to qbench's."""
    return lambda get: f"{_seconds(get(job, *name.split()))}; {_ratio(get(job, *name.split()) / get(*ours))}"


def _floor(ours: tuple[str, ...], floor: tuple[str, ...]) -> Callable[[Get], str]:
    return lambda get: f"{_seconds(get(*floor))}; {_ratio(get(*ours) / get(*floor))}"


def _memory(job: str) -> Callable[[Get], str]:
    """Make the cell of a peer's peak memory, with its ratio to qbench's."""
    return lambda get: f"{get(job, 'peak'):.2f} GB; {_ratio(get(job, 'peak') / get(_FIRST, 'peak'))}"


def _export(name: str) -> Callable[[Get], str]:
    job = "qbench exports"
    return lambda get: f"{_seconds(get(job, name))}; {_ratio(get(job, name) / get(job, f'{name} floor'))}"


def _best_peer_edit(get: Get) -> str:
    best = min(get("ort edit", "edit"), get("aimet everything", "edit"))
    return _ratio(best / get(*_EDIT))


def _reopened(*names: str) -> Callable[[Get], str]:
    def cell(get: Get) -> str:
        again = get("qbench compare", *names)
        return f"{_seconds(again)}; {_ratio(get(_WORK, *names) / again)}"

    return cell


_FIRST, _WORK = "qbench quantize", "qbench work"
_WRITTEN, _SCORED, _EDIT = (_FIRST, "open", "write"), (_FIRST, "open", "export"), (_WORK, "edit")
_SENSITIVITY = "qbench sensitivity", "sensitivity"

ROWS: tuple[tuple[str, Callable[[Get], str]], ...] = (
    ("**Open, calibrate and write**", _time(*_WRITTEN)),
    ("floor: the float model's 64 runs", _floor(_WRITTEN, (_FIRST, "float floor"))),
    ("ORT, min-max", _against("ort minmax", "quantize", _WRITTEN)),
    ("ORT, percentile", _against("ort percentile", "quantize", _WRITTEN)),
    ("NNCF", _against("nncf quantize", "quantize", _WRITTEN)),
    ("AIMET", _against("aimet everything", "quantize", _WRITTEN)),
    ("**The same, and score the file**, as `export` does", _time(*_SCORED)),
    ("floor: 128 float and 64 int8 runs", _floor(_SCORED, (_FIRST, "float floor", "float floor", "int8 floor"))),
    ("ORT, min-max, and running both files", _against("ort minmax", "quantize score", _SCORED)),
    ("ORT, percentile, and running both files", _against("ort percentile", "quantize score", _SCORED)),
    ("from the command line, with its start and its timing of both files", _time("qbench command", "replay")),
    ("**Peak memory** of that", lambda get: f"{get(_FIRST, 'peak'):.2f} GB"),
    ("ORT, min-max", _memory("ort minmax")),
    ("ORT, percentile", _memory("ort percentile")),
    ("NNCF", _memory("nncf quantize")),
    ("AIMET", _memory("aimet everything")),
    ("**Open and calibrate**", _time(_WORK, "open")),
    ("reopen, with the cache", _reopened("open")),
    ("**The same, and the first comparison**", _time(_WORK, "open", "compare")),
    ("reopen, with the cache", _reopened("open", "compare")),
    ("**Median edit**: a layer to float", _time(*_EDIT)),
    ("floor: the nodes from the edit on, in a default session", _floor(_EDIT, (_WORK, "edit floor, default"))),
    ("floor: the same, with a sample to each core", _floor(_EDIT, (_WORK, "edit floor, lanes"))),
    ("ORT, requantizing", _against("ort edit", "edit", _EDIT)),
    ("AIMET, toggling", _against("aimet everything", "edit", _EDIT)),
    ("the faster of the two", _best_peer_edit),
    ("undo", lambda get: f"{_seconds(get(_WORK, 'undo'))}; {_ratio(get(*_EDIT) / get(_WORK, 'undo'))}"),
    ("that layer to `w8`", _time(_WORK, "edit precision")),
    ("that layer per tensor", _time(_WORK, "edit weights")),
    ("its range method", _time(_WORK, "edit method")),
    ("its input's range, by hand", _time(_WORK, "edit range")),
    ("every node's range method", _time(_WORK, "edit all")),
    ("**Sensitivity**", _time(*_SENSITIVITY)),
    ("AIMET, projected", _against("aimet everything", "sensitivity", _SENSITIVITY)),
    ("**`tune()`**", _time("qbench tune", "tune")),
    ("**`nodes()`**", _time(_WORK, "nodes")),
    ("**`tensors()`**", _time(_WORK, "tensors")),
    ("**`report()`**", _time(_WORK, "report")),
    ("**`export()`**, with scoring; over the file's own 64 runs", _export("qdq")),
    ("as `qoperator`", _export("qoperator")),
    ("with `integer_io`", _export("integer_io")),
    *((f"for `{target}`", _export(target)) for target in ("cpu-avx2", "openvino", "tensorrt", "qnn")),
    *((f"in `{precision}`", _export(precision)) for precision in ("dynamic", "w8", "w4", "fp16")),
)


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def steps(models: Mapping[str, Figures]) -> str:
    """Return the table of every step, with a column for each model."""

    def cell(make: Callable[[Get], str], model: str) -> str:
        def get(job: str, *names: str) -> float:
            found = models[model].get(job, "")
            if isinstance(found, str):
                raise _Unmeasured(found)
            if not found.keys() >= set(names):
                raise _Unmeasured("does not apply")
            return sum(found[name] for name in names)

        try:
            return make(get)
        except _Unmeasured as why:
            return str(why)

    rows = ([label, *(cell(make, model) for model in models)] for label, make in ROWS)
    return _table(["Step", *(TITLES.get(model, model) for model in models)], (r for r in rows if any(r[1:])))


def others(start_up: Mapping[str, float], growth: Mapping[str, Mapping[str, float]]) -> str:
    """Return the tables of start-up times, and of how times grow with the nodes and the samples."""
    floor = start_up["floor"]
    starts = (
        [label, _seconds(start_up[name]), _ratio(start_up[name] / floor)]
        for name, label in (("import", "`import qbench`"), ("help", "`qbench --help`"))
    )
    growths = ([label, *map(_ratio, ratios.values())] for label, ratios in growth.items())
    return "\n".join(
        [
            "",
            _table(["Start-up", "Time", f"Over importing onnx and onnxruntime, {_seconds(floor)}"], starts),
            _table(["Growth in time", "Open", "Edit", "Report", "Sensitivity"], growths),
        ]
    )
