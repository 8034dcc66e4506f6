"""Holds `mdem serve` under overload, and then under a long run of mixed requests: python -m benchmarks.soak"""

import http.client
import io
import random
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil
import typer
from PIL import Image

from benchmarks import photos, servers
from mdem.metadata import SHIPPED_MODEL

MB = 1_000_000
ABANDONED = "abandoned"


class Request(NamedTuple):
    path: str
    body: bytes
    headers: dict[str, str]
    expected: int | str


def main(model: Path = SHIPPED_MODEL, clients: int = 200, seconds: float = 30, requests: int = 20_000) -> None:
    """Exits with 1 if a target is missed."""
    print(f"{model.name} on the CPU, one worker; {photos.describe(photos.ROADS)}", flush=True)
    with _server(model) as (port, process):
        passed = overload(port, process, clients, seconds)
    with _server(model) as (port, process):
        passed &= long_run(port, process, requests)
    raise typer.Exit(not passed)


def overload(port: int, process: psutil.Process, clients: int, seconds: float) -> bool:
    """Only 200 and 503, health within a second, and under 1 GB."""
    uploads = [_form("/classify", {"file": photo}) for photo in photos.make_files("12 MP", photos.ROADS)]
    stop = time.monotonic() + seconds
    outcomes: list[int | str] = []
    health: list[float] = []
    memory: list[float] = []

    def client(index: int) -> None:
        while time.monotonic() < stop:
            outcomes.append(outcome := send(port, uploads[index % len(uploads)]))
            if outcome != 200:
                time.sleep(1)  # As Retry-After asks.

    def check_health() -> None:
        began = time.monotonic()
        status = send(port, Request("/healthz", b"", {}, 200))
        health.append(time.monotonic() - began if status == 200 else float("inf"))

    with (
        _repeating(check_health, 0.1),
        _repeating(lambda: memory.append(process.memory_info().rss / MB), 0.02),
        ThreadPoolExecutor(clients) as pool,
    ):
        list(pool.map(client, range(clients)))
    print(f"{clients} clients, 12 MP photos of {len(uploads[0].body) / MB:.1f} MB, {seconds:g} s")
    print(f"  answers: {dict(Counter(outcomes))}")
    print(f"  /healthz: median {statistics.median(health) * 1000:.0f} ms, slowest {max(health) * 1000:.0f} ms")
    print(f"  memory: {memory[0]:.0f} MB at the start, {max(memory):.0f} MB at the peak", flush=True)
    return set(outcomes) <= {200, 503} and max(health) < 1 and max(memory) < 1000


def long_run(port: int, process: psutil.Process, count: int) -> bool:
    """Every answer as expected, and the last quarter's memory within 5% of the second's. The first warms up."""
    plan = random.Random(0).choices(_mixture(), k=count)
    wrong: Counter[tuple[str, int | str]] = Counter()
    memory: list[float] = []
    with ThreadPoolExecutor(8) as pool:
        for request, outcome in zip(plan, pool.map(lambda request: send(port, request), plan), strict=True):
            memory.append(process.memory_info().rss / MB)
            if outcome != request.expected:
                wrong[request.path, outcome] += 1
    quarters = [statistics.median(memory[count * index // 4 : count * (index + 1) // 4]) for index in range(4)]
    print(f"{count:,} mixed requests from 8 clients")
    print(f"  unexpected answers: {dict(wrong) or 'none'}")
    print(
        f"  memory: {', '.join(f'{value:.0f}' for value in quarters)} MB by quarter, {max(memory):.0f} MB at the peak"
    )
    return not wrong and quarters[3] < 1.05 * quarters[1]


def send(port: int, request: Request) -> int | str:
    """The status, or the name of what went wrong. The whole body is sent before anything is read."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        try:
            connection.request("POST" if request.body else "GET", request.path, request.body, request.headers)
            if request.expected == ABANDONED:
                return ABANDONED
            response = connection.getresponse()
            response.read()
        except (OSError, http.client.HTTPException) as error:
            return type(error).__name__
    return response.status


def _mixture() -> list[Request]:
    small, medium, large = (photos.make_files(name, photos.ROADS)[0] for name in ("512²", "1080p", "12 MP"))
    frame = Image.open(io.BytesIO(small))
    return [
        _form("/classify", {"file": medium}),
        _form("/classify?heatmap=true&region=0,0.3,1,1", {"file": small}),
        _form("/batch", {"files": small}),
        _form("/heatmap", {"file": small}),
        _form("/detect", {"image": medium}, 422),
        Request("/detect", large, {}, 200),
        Request("/heatmap?format=json", _encoded(frame, "png"), {}, 200),
        Request("/detect", _encoded(frame, "webp"), {}, 200),
        Request("/detect", _encoded(frame.convert("L"), "tiff"), {}, 200),
        Request("/detect", _encoded(Image.new("RGB", frame.size), "jpeg"), {}, 422),
        Request("/detect", medium[: len(medium) // 2], {}, 422),
        Request("/detect", b"not an image" * 10_000, {}, 415),
        Request("/detect?threshold=2", medium, {}, 422),
        Request("/detect", medium, {}, ABANDONED),
        Request("/detect", medium, {"Content-Length": str(2 * len(medium))}, ABANDONED),
        Request("/metrics", b"", {}, 200),
        Request("/", b"", {}, 200),
    ]


def _form(path: str, files: dict[str, bytes], expected: int = 200) -> Request:
    form = httpx.Request("POST", path, files=files)
    return Request(path, form.read(), {"Content-Type": form.headers["Content-Type"]}, expected)


def _encoded(image: Image.Image, format: str) -> bytes:
    image.save(file := io.BytesIO(), format)
    return file.getvalue()


@contextmanager
def _server(model: Path) -> Iterator[tuple[int, psutil.Process]]:
    with servers.mdem(model, "cpu", workers=1) as server:
        server.start()
        assert server.process
        process = psutil.Process(server.process.pid)
        yield process.net_connections()[0].laddr.port, process


@contextmanager
def _repeating(action: Callable[[], None], interval: float) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.is_set():
            action()
            done.wait(interval)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        running.result()


if __name__ == "__main__":
    typer.run(main)
