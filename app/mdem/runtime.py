"""Loads a model file onto a device, and runs it: pixels in, probabilities and heatmaps out."""

import hashlib
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime as ort

from mdem.answers import ModelInfo
from mdem.errors import ModelError
from mdem.metadata import Metadata
from mdem.settings import Device


class Runtime:
    def __init__(self, path: Path, device: Device, threads: int) -> None:
        if device == "cuda":
            raise ModelError("no_gpu", "CUDA does not work here.")
        try:
            content = path.read_bytes()
        except OSError as error:
            raise ModelError("no_model", f"The model {path} cannot be opened: {error.strerror}.") from error
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._session = ort.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise ModelError("bad_model", f"{path} is not an ONNX model, or is damaged.") from error
        self.metadata = Metadata.parse(self._session.get_modelmeta().custom_metadata_map, path)
        model_id = f"{self.metadata.name}@{hashlib.sha256(content).hexdigest()[:8]}"
        self.info = ModelInfo(**dict(self.metadata), model=model_id, device="cpu", precision="float32")
        self.concurrency = threads
        self.healthy = True
        self._cores = threading.Semaphore(threads)
        self.run([np.zeros((self.metadata.size, self.metadata.size, 3), np.uint8)])

    def run(self, images: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, int]:
        with self._cores:
            outputs = [self._session.run(["probabilities", "heatmaps"], {"pixels": image[None]}) for image in images]
        probabilities, heatmaps = map(np.concatenate, zip(*outputs, strict=True))
        return probabilities, heatmaps, 1

    def close(self) -> None:
        self.healthy = False
