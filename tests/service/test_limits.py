"""Limits, overload, and clients that stall or leave."""

import gc
import json
import tempfile
import threading
import tracemalloc
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from mdem.service.capacity import DecodeMemory
from tests.service.harness import POTHOLE, encoded, eventually, padded
from tests.toy_model import road

MB = 1_000_000


def outcome(connection):
    response = connection.getresponse()
    body = json.load(response)
    connection.close()
    return response.status, body.get("code")


def post_then_read(client, body):
    """urllib sends the whole body before it reads, and asks to close: the client likeliest to meet a reset."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.request.HTTPError) as refusal:
        opener.open(f"{client.base_url}/detect", body, timeout=30)
    return refusal.value


def occupy(client, count):
    client.inspector.gate.clear()
    connections = [client.begin() for _ in range(count)]
    eventually(lambda: client.metric("mdem_queue_depth") == count)
    return connections


def test_a_declared_size_over_the_limit_is_refused_before_the_upload(client):
    assert outcome(client.begin(b"", length=400 * MB, headers={"Expect": "100-continue"})) == (413, "upload_too_large")


@pytest.mark.parametrize("body", [padded(20 * MB), [padded(MB)] * 20], ids=["declared", "chunked"])
def test_an_upload_over_the_limit_receives_its_refusal(serve, body):
    client = serve(max_upload_mb=2)
    refusal = post_then_read(client, body)
    assert refusal.status == 413
    assert "2 MB" in json.load(refusal)["detail"]
    assert client.post("/detect", content=padded(2 * MB)).status_code == 200


def test_limits_on_pixels_and_files(serve):
    client = serve(max_megapixels=1, max_batch_files=2)
    response = client.post("/detect", content=encoded(road((1200, 900))))
    assert (response.status_code, response.json()["code"]) == (413, "too_many_pixels")
    assert client.post("/batch", files=[("files", POTHOLE)] * 2).status_code == 200
    response = client.post("/batch", files=[("files", POTHOLE)] * 3)
    assert (response.status_code, response.json()["code"]) == (413, "too_many_files")


def test_a_100_megapixel_frame_passes(client):
    assert client.post("/detect", content=encoded(road().convert("L").resize((11_648, 8_736), 0))).status_code == 200


def test_a_full_queue_refuses_while_health_and_accepted_requests_hold(serve):
    client = serve(max_queue=2)
    accepted = occupy(client, 2 + client.inspector.concurrency)
    refusal = post_then_read(client, padded(20 * MB))
    assert (refusal.status, refusal.headers["Retry-After"], json.load(refusal)["code"]) == (503, "1", "overloaded")
    assert outcome(client.begin(b"start", length=MB)) == (503, "overloaded")
    assert client.get("/healthz").status_code == client.get("/readyz").status_code == 200
    client.inspector.gate.set()
    assert {outcome(connection) for connection in accepted} == {(200, None)}
    assert client.post("/detect", content=POTHOLE).status_code == 200


def test_sixteen_clients_wait_for_memory_and_are_never_refused(serve):
    client = serve(upload_memory_mb=3)
    client.inspector.gate.clear()
    body = padded(2 * MB)
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda _: outcome(client.begin(body)), range(48))
        eventually(lambda: client.metric("mdem_queue_depth") == 16)
        held = client.metric("mdem_upload_bytes")
        client.inspector.gate.set()
        assert set(answers) == {(200, None)}
    assert 2 * MB <= held <= (3 + 2) * MB
    assert client.metric("mdem_upload_bytes") == 0


def test_slow_uploads_take_no_place_in_the_queue(serve):
    client = serve(max_queue=1)
    slow = [client.begin(POTHOLE[:100], length=len(POTHOLE)) for _ in range(10)]
    eventually(lambda: client.metric("mdem_upload_bytes") == 1000)
    assert client.post("/detect", content=POTHOLE).status_code == 200
    for connection in slow:
        connection.send(POTHOLE[100:])
        assert outcome(connection) == (200, None)


def test_a_stalled_upload_times_out(serve):
    client = serve(upload_timeout_s=0.2)
    assert outcome(client.begin(POTHOLE[:100], length=len(POTHOLE))) == (408, "upload_stalled")
    assert client.metric("mdem_upload_bytes") == 0


def test_work_for_clients_that_left_is_dropped(serve):
    client = serve()
    running = occupy(client, client.inspector.concurrency)
    batch = client.build_request("POST", "/batch", files=[("files", POTHOLE)] * 10)
    leaving = [
        client.begin(),
        client.begin(batch.read(), "/batch", headers={"Content-Type": batch.headers["Content-Type"]}),
        client.begin(POTHOLE[:100], length=len(POTHOLE)),
    ]
    eventually(lambda: client.metric("mdem_queue_depth") == len(running) + 2)
    gone = client.metric("mdem_requests_total", status="499")
    for connection in leaving:
        connection.close()
    eventually(lambda: client.metric("mdem_requests_total", status="499") == gone + 3)
    assert client.metric("mdem_upload_bytes") == len(running) * len(POTHOLE)
    client.inspector.gate.set()
    assert {outcome(connection) for connection in [*running, client.begin()]} == {(200, None)}
    assert len(client.inspector.started) == len(running) + 1


def test_images_too_large_to_share_the_memory_are_decoded_one_at_a_time(serve):
    client = serve(decode_memory_mb=0.01)
    waiting = occupy(client, 4)
    assert eventually(lambda: len(client.inspector.started)) == 1
    client.inspector.gate.set()
    assert {outcome(connection) for connection in waiting} == {(200, None)}


def test_small_images_do_not_overtake_a_large_one():
    memory, order = DecodeMemory(10), []

    def decode(size):
        with memory.hold(size):
            order.append(size)

    large, small = (threading.Thread(target=decode, args=(size,)) for size in (20, 1))
    with memory.hold(5):
        large.start()
        eventually(memory._turn.locked)
        small.start()
        small.join(0.05)
    large.join()
    small.join()
    assert order == [20, 1]


def test_no_photo_reaches_the_disk_or_outlives_its_request(serve, monkeypatch):
    client = serve(max_upload_mb=5)
    monkeypatch.setattr(tempfile, "_mkstemp_inner", None)
    monkeypatch.setattr(tempfile, "_sanitize_params", None)
    start = b'--x\r\nContent-Disposition: form-data; name="%s"; filename="a.jpg"\r\n\r\n'
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    photo, end = padded(4 * MB), b"\r\n--x--"
    requests = [
        ("/detect", [start % b"file", photo, end], 200),
        ("/heatmap", [start % b"file", photo, end], 200),
        ("/batch", [start % b"files", b"?", photo, end], 200),
        ("/detect", [start % b"file", b"?", photo, end], 415),
        ("/detect", [start % b"file", photo], 400),
        ("/detect", [start % b"image", photo, end], 422),
        ("/detect", [start % b"file", photo, photo, end], 413),
    ]
    gc.disable()  # Under load it runs too seldom to bound anything.
    tracemalloc.start()
    try:
        for route, body, status in requests * 2:
            assert client.post(route, content=body, headers=form).status_code == status
        eventually(lambda: max(trace.size for trace in tracemalloc.take_snapshot().traces) < MB, timeout=5)
    finally:
        tracemalloc.stop()
        gc.enable()
