"""A trained network, run by ONNX Runtime."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from idiophone.core.errors import InputError

_EXTERNAL_WEIGHTS = b"\n\x08location\x12"  # how ONNX encodes the entry that points to another file


class Network:
    """A network with one input. Each call uses one thread, and any number of threads may call at once."""

    def __init__(self, onnx: bytes, name: str) -> None:
        self.onnx, self.name = onnx, name
        self._session: Any = None
        self._loading = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[bytes, str]]:
        return type(self), (self.onnx, self.name)  # the session is loaded again where it is next used

    @property
    def session(self) -> Any:
        with self._loading:
            if self._session is None:
                self._session = self._load()
        return self._session

    def _load(self) -> Any:
        import onnxruntime

        if _EXTERNAL_WEIGHTS in self.onnx:  # which would be looked for in the current folder
            raise InputError(f"{self.name}: keeps its weights in another file; export it as one file")
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.enable_mem_pattern = False  # it would plan, and keep, memory for every length of input
        try:
            return onnxruntime.InferenceSession(self.onnx, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its exceptions share no narrower base
            raise InputError(f"{self.name}: not a usable ONNX network: {error}") from error

    @property
    def metadata(self) -> dict[str, str]:
        return self.session.get_modelmeta().custom_metadata_map

    @property
    def outputs(self) -> list[str]:
        return [output.name for output in self.session.get_outputs()]

    def run(self, values: np.ndarray, outputs: Sequence[str]) -> list[np.ndarray]:
        session = self.session
        return session.run(outputs, {session.get_inputs()[0].name: values})

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Compute the first output."""
        return self.run(values, self.outputs[:1])[0]
