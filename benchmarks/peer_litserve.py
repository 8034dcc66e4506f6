"""The LitServe peer: MDEM's own ONNX file, served as LitServe's image examples serve theirs."""

from pathlib import Path

import litserve
import numpy as np
import onnxruntime as ort
import typer
from fastapi import Request
from PIL import Image


class Roads(litserve.LitAPI):
    def __init__(self, model: Path, provider: str, threads: int, batch: int) -> None:
        super().__init__(max_batch_size=batch, batch_timeout=0.002 if batch > 1 else 0, api_path="/classify")
        self.model, self.provider, self.threads = model, provider, threads

    def setup(self, device: str) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Leaves the cores to the decoders.
        settings = {}
        if self.provider == "CUDAExecutionProvider":
            ort.preload_dlls()
            settings = {"cudnn_conv_algo_search": "HEURISTIC"}
        self.session = ort.InferenceSession(self.model, options, [(self.provider, settings)])
        if self.provider not in self.session.get_providers():
            raise RuntimeError(f"{self.provider} did not load")
        self.size = self.session.get_inputs()[0].shape[1]
        self.predict(self.batch([np.zeros((1, self.size, self.size, 3), np.uint8)]))

    def decode_request(self, request: Request) -> np.ndarray:
        image = Image.open(request["file"].file).convert("RGB")
        return np.asarray(image.resize((self.size, self.size), Image.Resampling.BILINEAR))[None]

    def batch(self, inputs: list[np.ndarray]) -> np.ndarray:
        # On a GPU each new shape costs a search for kernels, so there every batch is padded to one shape.
        padding = self.max_batch_size - len(inputs) if self.provider == "CUDAExecutionProvider" else 0
        self.count = len(inputs)
        return np.concatenate(inputs + inputs[:1] * padding)

    def predict(self, pixels: np.ndarray) -> np.ndarray:
        return self.session.run(["probabilities"], {"pixels": pixels})[0][: self.count]

    def encode_response(self, output: np.ndarray) -> dict[str, list[float]]:
        return {"probabilities": output.ravel().tolist()}


def main(
    model: Path,
    device: str = "cpu",
    workers: int = 1,
    threads: int = 1,
    batch: int = 1,
    fronts: int = 1,
    port: int = 8000,
) -> None:
    api = Roads(model, f"{device.upper()}ExecutionProvider", threads, batch)
    # The session picks the device. LitServe's `accelerator` would only look for one through PyTorch.
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=workers, timeout=False)
    server.run("127.0.0.1", port, num_api_servers=fronts, log_level="warning", generate_client_file=False)


if __name__ == "__main__":
    typer.run(main)
