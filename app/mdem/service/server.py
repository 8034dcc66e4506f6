"""Runs the application under uvicorn: in this process, or in several that share one socket."""

import logging.config
import math
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn
from fastapi import FastAPI
from prometheus_client.multiprocess import mark_process_dead
from uvicorn.config import STARTUP_FAILURE
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors import Multiprocess

from mdem.errors import MdemError, ModelError, OptionError
from mdem.inspector import Inspector
from mdem.parallel import available_cores
from mdem.service import metrics
from mdem.service.app import create_app
from mdem.service.settings import Settings

log = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    """Serve until SIGTERM or Ctrl+C, and then finish the requests that were accepted."""
    logging.config.dictConfig(_logging(settings))
    # Loaded here even for several workers: a bad model is then one clear error, and `auto` is settled for them all.
    inspector = _load(settings)
    workers = settings.workers or default_workers(inspector.device, available_cores())
    with inspector, _listen(settings.host, settings.port) as listener:
        host, port = listener.getsockname()[:2]
        log.info(
            "Serving %s on %s at http://%s:%d (workers: %d, API key: %s)",
            inspector.model_id,
            inspector.device,
            f"[{host}]" if ":" in host else host,
            port,
            workers,
            "required" if settings.api_key else "none",
        )
        if workers == 1:
            # uvicorn raises the signal again once it has finished, and an orderly stop should not exit as a failure.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                uvicorn.Server(uvicorn_config(create_app(inspector, settings))).run([listener])
        else:
            inspector.close()
            _supervise(settings.model_copy(update={"device": inspector.device, "workers": workers}), listener)


def default_workers(device: str, cores: int) -> int:
    """Decoding and inference run outside the GIL, but about a millisecond of each request does not.

    That fills one process once it feeds a GPU from four cores, or runs the model itself on sixteen.
    """
    return max(1, min(cores // 4, 8) if device == "cuda" else cores // 16)


def _load(settings: Settings, threads: int | None = None) -> Inspector:
    return Inspector(settings.model, settings.device, threads, max_pixels=round(settings.max_megapixels * 1e6))


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        detail = f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port."
        raise OptionError("bad_address", detail) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # Finds the vehicles that drove out of range.
    return listener


class _Http1(HttpToolsProtocol):
    """Java's HttpClient offers HTTP/2 with each request, and httptools drops the body of a request that does."""

    OFFER = b"\r\nUpgrade: h2c"

    def data_received(self, data: bytes | memoryview) -> None:
        data = bytes(data)
        starts_request = self.cycle is None or self.cycle.response_complete
        if starts_request and self.OFFER in data[: max(0, data.find(b"\r\n\r\n"))]:
            data = data.replace(self.OFFER, b"", 1)
        super().data_received(data)


def uvicorn_config(app: Any, log_config: dict[str, Any] | None = None, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        lifespan="on",
        http=_Http1,
        # uvloop accepts one connection a turn, so in a rush of uploads a health check waits seconds to get in.
        loop="asyncio",
        ws="none",
        log_config=log_config,
        access_log=False,  # `Tracing` writes it, with the request id.
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than clients and proxies keep theirs, so no POST meets a closing connection.
        **options,
    )


def _logging(settings: Settings) -> dict[str, Any]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {"mdem": {"level": settings.log_level.upper()}},
    }


def _supervise(settings: Settings, listener: socket.socket) -> None:
    config = uvicorn_config(
        partial(_worker_app, settings),
        _logging(settings),
        factory=True,
        workers=settings.workers,
        timeout_worker_healthcheck=120,  # Also how long a new worker may take to warm up after SIGHUP.
        # Clients would otherwise stay for good with whichever worker was ready first. An idle one accepts sooner.
        limit_connection_max_age=2,
    )
    with TemporaryDirectory(prefix="mdem-metrics-") as folder:
        os.environ[metrics.FOLDER_VARIABLE] = folder
        supervisor = _Supervisor(config, [listener])
        supervisor.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        raise ModelError("worker_failed", "A worker could not start, for the reason above.")


class _Supervisor(Multiprocess):
    """uvicorn's, which replaces workers that die. This one also takes their queues out of the metrics."""

    def keep_subprocess_alive(self) -> None:
        before = {worker.pid for worker in self.processes}
        super().keep_subprocess_alive()
        for pid in before - {worker.pid for worker in self.processes}:
            log.warning("Worker %d has ended, and was replaced", pid)
            mark_process_dead(pid)


def _worker_app(settings: Settings) -> FastAPI:
    # Connections never spread evenly, so a worker may use twice its share of the cores.
    cores = available_cores()
    try:
        inspector = _load(settings, min(cores, math.ceil(2 * cores / (settings.workers or 1))))
    except MdemError as error:
        log.error("%s", error)
        sys.exit(STARTUP_FAILURE)
    threading.Thread(target=_leave_when_broken, args=(inspector,), daemon=True).start()
    return create_app(inspector, settings)


def _leave_when_broken(inspector: Inspector, patience_s: float = 30) -> None:
    """A health check reaches one worker only, and a broken one could hide behind the rest. So it makes way.

    So does a worker whose parent was killed, which would otherwise hold on to the port.
    """
    supervisor = multiprocessing.parent_process()
    while inspector.healthy and supervisor and supervisor.is_alive():
        time.sleep(1)
    signal.raise_signal(signal.SIGTERM)
    time.sleep(patience_s)
    os._exit(1)  # A thread that hangs on the GPU would keep the process for ever.
