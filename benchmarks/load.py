"""A bounded load on a server on loopback. Each client sends its next photo when it has the last answer."""

import http.client
import itertools
import math
import multiprocessing
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

BOUNDARY = "7b2e41c09d5f48a3b6c1e8f0a4d27395"
HEADERS = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}
CLIENTS_PER_PROCESS = 16


class Result(NamedTuple):
    rate: float  # Answers a second.
    latency: float  # The median, in milliseconds.


def measure(port: int, path: str, files: list[bytes], clients: int, seconds: float) -> Result:
    """Any answer but 200 raises, so that a server cannot look fast by refusing."""
    head = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="file"; filename="road"\r\n\r\n'.encode()
    bodies = [head + file + f"\r\n--{BOUNDARY}--\r\n".encode() for file in files]
    processes = math.ceil(clients / CLIENTS_PER_PROCESS)
    start = time.monotonic() + 0.05 * processes
    jobs = [(port, path, bodies, clients // processes, start, start + seconds)] * processes
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        requests = list(itertools.chain.from_iterable(pool.starmap(_run_clients, jobs, chunksize=1)))
    # Every request that was sent is waited for, and the clock runs until the last is answered.
    elapsed = max(end for _, end in requests) - min(begin for begin, _ in requests)
    return Result(len(requests) / elapsed, 1000 * statistics.median(end - begin for begin, end in requests))


def _run_clients(
    port: int, path: str, bodies: list[bytes], clients: int, start: float, stop: float
) -> list[tuple[float, float]]:
    def client(first: int) -> list[tuple[float, float]]:
        # The body is ready-made and the socket sends it without the GIL, so a request costs the client little.
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        requests: list[tuple[float, float]] = []
        time.sleep(max(0, start - time.monotonic()))
        while (begin := time.monotonic()) < stop or not requests:
            connection.request("POST", path, bodies[(first + len(requests)) % len(bodies)], HEADERS)
            response = connection.getresponse()
            answer = response.read()
            if response.status != 200:
                raise RuntimeError(f"{path} answered {response.status}: {answer[:200]!r}")
            requests.append((begin, time.monotonic()))
        connection.close()
        return requests

    with ThreadPoolExecutor(clients) as pool:
        return list(itertools.chain.from_iterable(pool.map(client, range(clients))))
