"""Uploads share a bounded memory, and no client holds up another."""

import http.client
import time
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest
from PIL import Image

from mdem.service import uploads
from mdem.service.capacity import uploading
from tests.service.harness import POTHOLE, eventually, outcome, padded

MB = 1_000_000
OK = (200, None)
LIMITS = {"max_upload_mb": 3.2, "upload_memory_mb": 2.56}  # A hundredth of the defaults
LARGE = padded(3 * MB)


def held(client):
    return client.metric("mdem_upload_bytes")


def begin_slowly(client, sent, body=LARGE, before=0):
    """Send the first bytes of an upload, to a server that already holds `before` bytes."""
    connection = client.begin(body[:sent], length=len(body))
    eventually(lambda: held(client) == before + sent)
    return connection


@pytest.fixture
def patient(monkeypatch):
    """No upload ever counts as trickling."""
    monkeypatch.setattr(uploading, "SLACK_S", 1e6)


@pytest.fixture
def impatient(monkeypatch):
    """An upload counts as trickling after a second."""
    monkeypatch.setattr(uploading, "SLACK_S", 1)


@pytest.mark.parametrize("chunked", [False, True])
def test_sixteen_clients_wait_for_memory_and_are_never_refused(serve, patient, chunked):
    client = serve(**LIMITS)
    client.inspector.gate.clear()

    def send(_):
        return client.post("/detect", content=[LARGE] if chunked else LARGE).status_code

    with ThreadPoolExecutor(16) as pool:
        statuses = pool.map(send, range(32))
        eventually(lambda: client.inspector.started)
        assert 3 * MB <= held(client) <= 5.76 * MB
        client.inspector.gate.set()
        assert set(statuses) == {200}
    assert held(client) == 0


def test_a_burst_of_photos_leaves_the_room_for_a_large_upload_unused(serve, patient):
    client = serve(max_upload_mb=3.2, upload_memory_mb=0.8, max_queue=64)
    client.inspector.gate.clear()
    with ThreadPoolExecutor(32) as pool:
        outcomes = pool.map(lambda _: outcome(client.begin(padded(50_000))), range(32))
        eventually(lambda: held(client) >= 0.7 * MB)
        time.sleep(0.3)
        assert held(client) <= 0.8 * MB
        client.inspector.gate.set()
        assert set(outcomes) == {OK}


def test_slow_large_uploads_leave_room_for_photos_and_still_finish(serve, patient):
    client = serve(**LIMITS)
    slow = begin_slowly(client, 2_600_000)
    with ThreadPoolExecutor(3) as pool:
        behind = pool.map(lambda _: outcome(client.begin(LARGE)), range(3))
        for body in (POTHOLE, [POTHOLE], padded(2 * MB)):
            assert client.post("/detect", content=body).status_code == 200
        slow.send(LARGE[2_600_000:])
        assert [outcome(slow), *behind] == [OK] * 4


def test_a_trickling_upload_is_dropped_only_when_it_is_in_the_way(serve, impatient):
    client = serve(**LIMITS)
    harmless, hog = begin_slowly(client, 100, POTHOLE), begin_slowly(client, 2_600_000, before=100)
    time.sleep(1.1)
    assert outcome(client.begin()) == OK
    assert held(client) == 2_600_100
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(lambda: outcome(client.begin(LARGE)))
        while not other.done():
            hog.send(b"\0")
            time.sleep(0.02)
    assert (other.result(), outcome(hog)) == (OK, (408, "upload_stalled"))
    harmless.send(POTHOLE[100:])
    assert outcome(harmless) == OK


def test_many_small_trickling_uploads_cannot_fill_the_memory(serve, impatient):
    client = serve(max_upload_mb=0.2, upload_memory_mb=0.2)
    body = padded(50_000)
    trickling = [begin_slowly(client, 49_999, body, before=index * 49_999) for index in range(7)]
    assert outcome(client.begin(body)) == OK
    assert held(client) == (len(trickling) - 1) * 49_999


def test_a_photo_that_waits_for_small_trickling_uploads_spares_a_large_one(serve, impatient):
    client = serve(max_upload_mb=3.2, upload_memory_mb=0.8)
    large, body = begin_slowly(client, 2_600_000), padded(50_000)
    small = [begin_slowly(client, 49_999, body, before=2_600_000 + index * 49_999) for index in range(15)]
    assert outcome(client.begin(body)) == OK
    assert held(client) == 2_600_000 + (len(small) - 1) * 49_999
    large.send(LARGE[2_600_000:])
    assert outcome(large) == OK


def test_clients_that_hang_up_while_they_wait_for_memory_keep_no_place(serve, patient):
    client = serve(max_queue=1, **LIMITS)
    slow = begin_slowly(client, 2_600_000)
    refused = client.metric("mdem_requests_total", status="503")
    for _ in range(10):
        client.begin(LARGE[:100_000], length=len(LARGE)).close()
    eventually(lambda: client.metric("mdem_requests_total", status="503") == refused + 7)
    assert (client.metric("mdem_queue_depth"), outcome(client.begin())) == (0, OK)
    newcomer = client.begin(LARGE[:100], length=len(LARGE))
    eventually(lambda: client.metric("mdem_requests_total", status="503") == refused + 8)
    slow.close()
    newcomer.send(LARGE[100:])
    assert outcome(newcomer) == OK
    eventually(lambda: held(client) == 0)


def test_chunked_uploads_that_wait_for_each_other_do_not_wait_for_ever(serve, patient):
    client = serve(max_upload_mb=0.2, upload_memory_mb=0.032)
    connections = []
    for _ in range(40):  # Each takes all of its first allowance, so that none can outgrow it.
        connections.append(connection := http.client.HTTPConnection(*client.address, timeout=30))
        connection.putrequest("POST", "/detect")
        connection.putheader("Transfer-Encoding", "chunked")
        connection.endheaders(b"3e8\r\n%s\r\n" % POTHOLE[:1000])
    eventually(lambda: held(client) == 40_000)
    for connection in connections:
        connection.send(b"%x\r\n%s\r\n0\r\n\r\n" % (len(POTHOLE) - 1000, POTHOLE[1000:]))
    assert {outcome(connection) for connection in connections} == {OK, (503, "overloaded")}


def test_slow_uploads_take_no_place_in_the_queue(serve):
    client = serve(max_queue=1)
    slow = [begin_slowly(client, 100, POTHOLE, before=index * 100) for index in range(10)]
    assert outcome(client.begin()) == OK
    for connection in slow:
        connection.send(POTHOLE[100:])
        assert outcome(connection) == OK


def test_a_stalled_upload_times_out(serve):
    client = serve(upload_timeout_s=0.2)
    assert outcome(client.begin(POTHOLE[:100], length=len(POTHOLE))) == (408, "upload_stalled")
    assert held(client) == 0


@pytest.mark.parametrize("pieces", [1, 2, 3, 64])
def test_a_file_is_whole_however_many_pieces_it_comes_in(serve, monkeypatch, pieces):
    monkeypatch.setattr(uploads, "MAX_PIECES", pieces)
    Image.open(BytesIO(POTHOLE)).resize((700, 700)).save(file := BytesIO(), "png", compress_level=0)
    client = serve()  # A PNG has checksums, and this one takes several reads.
    assert client.post("/detect", content=file.getvalue()).json()["damaged"]
    assert client.post("/detect", files={"file": file.getvalue()}).json()["damaged"]
