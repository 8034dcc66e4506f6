"""`mdem serve` as a real process."""

import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from mdem.service.server import _leave_when_broken, default_workers
from tests.service.harness import MDEM, POTHOLE, eventually, mdem_serve, padded
from tests.toy_model import write_model


def refused(*arguments, **variables):
    result = subprocess.run(
        [MDEM, "serve", "--port", "0", *map(str, arguments)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def workers(server):
    return [child for child in psutil.Process(server.process.pid).children() if "spawn_main" in str(child.cmdline())]


def test_a_bad_model_stops_start_up(tmp_path):
    assert "gone.onnx" in refused("--model", tmp_path / "gone.onnx", "--workers", 2)
    (tmp_path / "corrupt.onnx").write_bytes(b"no model")
    assert "damaged" in refused("--model", tmp_path / "corrupt.onnx")
    assert "Upgrade MDEM" in refused("--model", write_model(tmp_path / "new.onnx", format_version=99))


def test_bad_settings_stop_start_up(toy_model):
    assert "MDEM_MAX_QUEUE" in refused(MDEM_MAX_QUEUE="many")
    assert "--device cpu" in refused("--model", toy_model, "--device", "cuda", CUDA_VISIBLE_DEVICES="")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refused("--model", toy_model, "--port", taken.getsockname()[1])


@pytest.mark.parametrize("count", [1, 2])
def test_sigterm_lets_an_accepted_request_finish(toy_model, tmp_path, count):
    with mdem_serve(toy_model, tmp_path / "log", workers=count, api_key="") as server:
        assert "on cpu at http://127.0.0.1:" in server.log.read_text()
        accepted = server.client.begin(POTHOLE[:100], length=len(POTHOLE))
        eventually(lambda: server.client.metric("mdem_upload_bytes") == 100)
        server.process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(1)
        accepted.send(POTHOLE[100:])
        assert accepted.getresponse().status == 200
        assert server.process.wait(30) == 0
    assert "Traceback" not in server.log.read_text()


def test_metrics_stay_right_over_workers_and_their_deaths(toy_model, tmp_path):
    with mdem_serve(toy_model, tmp_path / "log", workers=2) as server:
        client = server.client
        client.headers["Connection"] = "close"
        first, second = workers(server)
        for resting in (first, second):  # So that each worker certainly answers some.
            resting.suspend()
            try:
                with ThreadPoolExecutor(5) as pool:
                    assert set(pool.map(lambda _: client.begin().getresponse().status, range(5))) == {200}
            finally:
                resting.resume()
        assert client.metric("mdem_verdicts_total") == 10

        unfinished = client.begin(POTHOLE[:100], length=len(POTHOLE))
        eventually(lambda: client.metric("mdem_upload_bytes") == 100)
        first.kill()
        second.kill()
        psutil.wait_procs([first, second], 30)
        eventually(lambda: server.log.read_text().count("was replaced") == 2)
        assert (client.metric("mdem_upload_bytes"), client.metric("mdem_verdicts_total")) == (0, 10)
        unfinished.close()


def test_the_server_leaves_nothing_behind(toy_model, tmp_path, monkeypatch):
    # ONNX Runtime's telemetry shows here too: it keeps a device id and unsent events in the cache folder.
    (home := tmp_path / "home").mkdir()
    for variable in ("HOME", "XDG_CACHE_HOME", "TMPDIR"):
        monkeypatch.setenv(variable, str(home))
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    with mdem_serve(toy_model, tmp_path / "log") as server:
        assert server.client.post("/heatmap", files={"file": padded(5_000_000)}).status_code == 200
    assert list(home.iterdir()) == []


def test_a_broken_worker_makes_way(monkeypatch):
    signals = []
    monkeypatch.setattr("multiprocessing.parent_process", lambda: SimpleNamespace(is_alive=lambda: True))
    monkeypatch.setattr("signal.raise_signal", signals.append)
    monkeypatch.setattr("os._exit", signals.append)
    inspector = SimpleNamespace(healthy=True)
    watch = threading.Thread(target=_leave_when_broken, args=(inspector, 0))
    watch.start()
    watch.join(0.05)
    assert signals == []
    inspector.healthy = False
    watch.join()
    assert signals == [signal.SIGTERM, 1]


def test_sighup_replaces_the_model_and_loses_no_request(tmp_path):
    model = write_model(tmp_path / "model.onnx", name="old")
    with mdem_serve(model, tmp_path / "log", workers=2) as server:
        old = workers(server)
        server.client.headers["Connection"] = "close"
        write_model(tmp_path / "next.onnx", name="new").replace(model)
        server.process.send_signal(signal.SIGHUP)

        def answering_model():
            return server.client.post("/detect", content=POTHOLE).json()["model"]

        eventually(lambda: answering_model() and not any(worker.is_running() for worker in old), timeout=60)
        assert answering_model().startswith("new@")


def test_a_gpu_gets_more_workers_than_the_cpu():
    assert [default_workers("cuda", cores) for cores in (2, 16, 128)] == [1, 4, 8]
    assert [default_workers("cpu", cores) for cores in (2, 16, 64)] == [1, 1, 4]
