"""ONNX Runtime sessions, with their errors turned into ours."""

import functools
import importlib.metadata
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import onnxruntime as ort

from qbench.backends.protocol import Allocator, Model, SampleFailed
from qbench.graph.graph import Graph
from qbench.graph.serialize import skeleton
from qbench.support.cache import Array, digest
from qbench.support.errors import QbenchError, suggestion
from qbench.support.files import PathLike, as_path
from qbench.support.threads import DEFAULT_THREADS

CPU = "CPUExecutionProvider"
Provider = str | tuple[str, dict[str, Any]]
CustomOps = PathLike | Sequence[PathLike]

_CUSTOM_OPS_FIX = " If it is a custom operator, give its library as custom_ops=, or --custom-ops on the command line."


class OpLibrary(NamedTuple):
    """A shared library of custom operators."""

    path: Path
    key: str  # of its content, since a rebuilt library may give other results

    @classmethod
    def of(cls, name: PathLike) -> "OpLibrary":
        path = as_path(name).absolute()
        try:
            return cls(path, digest(np.fromfile(path, np.uint8)))
        except OSError as error:
            raise QbenchError(f"Cannot read the library of custom operators {name}: {error.strerror}.") from error

    def register(self, options: ort.SessionOptions) -> None:
        try:
            options.register_custom_ops_library(str(self.path))
        except Exception as error:
            raise QbenchError(
                f"ONNX Runtime cannot load {self.path} as a library of custom operators: {_message(error)}"
            ) from error


@dataclass(frozen=True)
class SessionConfig:
    """The options that all sessions share. Graph optimization stays at its default, as users load files that way."""

    providers: tuple[Provider, ...] = (CPU,)
    threads: int = 0  # inside one run; 0 takes all the cores
    libraries: tuple[OpLibrary, ...] = ()

    @classmethod
    def of(cls, providers: Sequence[Provider] | None = None, custom_ops: CustomOps | None = None) -> Self:
        """Make a config from the arguments of `Workbench`, either of which may be one item in place of a list."""
        names = [providers] if isinstance(providers, str) else providers
        paths = [custom_ops] if isinstance(custom_ops, str | os.PathLike) else custom_ops or []
        return cls(tuple(names or [CPU]), libraries=tuple(map(OpLibrary.of, paths)))

    def __post_init__(self) -> None:
        available = ort.get_available_providers()
        for name in self.provider_names:
            if name not in available:
                fix = _swap_builds() if name in (known := ort.get_all_providers()) else suggestion(name, known)
                raise QbenchError(f"This build of ONNX Runtime has no {name!r}; it has {', '.join(available)}.{fix}")

    @property
    def provider_names(self) -> list[str]:
        return [provider[0] if isinstance(provider, tuple) else str(provider) for provider in self.providers]


class OrtSession:
    """One `InferenceSession`. Several threads may call `run` at once.

    ONNX Runtime's shared arena is not used. A process has one, which may be the user's, and which cannot be put back.
    """

    def __init__(
        self,
        model: Model,
        config: SessionConfig,
        optimized_path: Path | None = None,
        profile_prefix: Path | None = None,
        allocator: Allocator = Allocator.OWN_ARENA,
    ) -> None:
        options = ort.SessionOptions()
        options.log_severity_level = 4  # failures arrive as exceptions
        options.intra_op_num_threads = config.threads or DEFAULT_THREADS
        for library in config.libraries:
            library.register(options)
        # An idle session would spin, and starve the next one in a chain or a timing.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_cpu_mem_arena = options.enable_mem_pattern = allocator != Allocator.HEAP
        if optimized_path:
            options.optimized_model_filepath = str(optimized_path)
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "data")
        if profile_prefix:
            options.enable_profiling, options.profile_file_prefix = True, str(profile_prefix)
        if isinstance(model, Graph):
            model, large = skeleton(model)
            # The session may point into these arrays for as long as it lives.
            self._weights = [ort.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(a)) for a in large.values()]
            if large:
                options.add_external_initializers(list(large), self._weights)
        try:
            self._session = ort.InferenceSession(model, options, list(config.providers), enable_fallback=0)
        except Exception as error:  # its exception types share no base
            fix = _CUSTOM_OPS_FIX if "is not a registered function/op" in str(error) else ""
            raise QbenchError(f"ONNX Runtime cannot load the model: {_message(error)}{fix}") from error
        for name in config.provider_names:
            if name not in self._session.get_providers():
                raise QbenchError(f"ONNX Runtime could not start {name}. Check its drivers and libraries.")
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]

    def run(self, feed: Mapping[str, Array]) -> dict[str, Any]:
        try:
            return dict(zip(self.outputs, self._session.run(self.outputs, feed), strict=True))
        except Exception as error:
            shapes = ", ".join(f"{name} {list(np.shape(array))}" for name, array in feed.items())
            raise SampleFailed(
                f"ONNX Runtime failed on a sample with {shapes}: {_message(error)} "
                "Check that the samples are what the model expects."
            ) from error

    def end_profile(self) -> Path:
        return Path(self._session.end_profiling())

    def output_types(self) -> dict[str, tuple[str, list[int | str | None]]]:
        return {output.name: (output.type, output.shape) for output in self._session.get_outputs()}


def _swap_builds() -> str:
    """Return the advice for a provider that only another build of ONNX Runtime has."""
    installed = sorted(set(importlib.metadata.packages_distributions().get("onnxruntime", ["onnxruntime"])))
    return (
        f" First run `pip uninstall {' '.join(installed)}`, since one build overwrites another's files. Then install "
        "the build for that provider, such as onnxruntime-gpu or onnxruntime-openvino."
    )


def _message(error: Exception) -> str:
    return str(error).split(" : ", 3)[-1].strip().rstrip(".") + "."


@functools.cache
def _qbench_version() -> str:
    return importlib.metadata.version("qbench")


def versions() -> dict[str, str]:
    """Return the versions and the kind of CPU, which with the recipe decide a model's exact results."""
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    best = [name for name in ("AVX512VNNI", "AVX512F", "AVX2", "ASIMDDP") if features.get(name)][:1]
    return {
        "qbench": _qbench_version(),
        "onnxruntime": ort.__version__,
        "numpy": np.__version__,
        "cpu": " ".join([platform.machine(), *best]),
    }
