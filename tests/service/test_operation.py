"""The key, request ids, health and metrics."""

import logging

from mdem.errors import ModelError
from tests.service.harness import POTHOLE, SOUND, eventually


def test_everything_but_health_and_the_page_needs_the_key(serve):
    client = serve(api_key="s3cret")
    schema = client.get("/openapi.json", headers={"X-API-Key": "s3cret"}).json()
    routes = {(method, path) for path, methods in schema["paths"].items() for method in methods}
    routes |= {("post", "/preview"), ("get", "/docs"), ("get", "/openapi.json"), ("get", "/")}
    routes |= {("get", "/static/page.js"), ("get", "/static/%2e%2e/settings.py")}
    answers = {path: client.request(method, path).status_code for method, path in routes}
    assert {path: status for path, status in answers.items() if status != 401} == {
        **dict.fromkeys(["/", "/static/page.js", "/healthz", "/readyz"], 200),
        "/static/%2e%2e/settings.py": 404,
    }
    assert schema["security"] == [{"key": []}]


def test_the_ways_to_give_the_key(serve, caplog):
    caplog.set_level(logging.INFO, "mdem")
    client = serve(api_key="s3cret")
    for right in [{"Authorization": "Bearer s3cret"}, {"X-API-Key": "s3cret"}]:
        assert client.post("/detect", content=POTHOLE, headers=right).status_code == 200
    assert client.get("/docs").headers["WWW-Authenticate"].startswith("Basic")
    assert client.get("/docs", auth=("anyone", "s3cret")).status_code == 200
    for wrong in [b"Bearer s3cre", b"Bearer", b"Basic ?", b"Basic czNjcmV0", "Bearer ключ".encode()]:
        response = client.post("/detect", content=POTHOLE, headers={"Authorization": wrong})
        assert (response.status_code, response.json()["code"]) == (401, "unauthorized")
    assert "s3cre" not in caplog.text


def test_answers_and_logs_carry_a_request_id(client, caplog):
    caplog.set_level(logging.INFO, "mdem")
    own = client.post("/detect", content=b"no image", headers={"X-Request-ID": "van-7/0042"})
    assert own.headers["X-Request-ID"] == "van-7/0042"
    made = {client.get(path).headers["X-Request-ID"] for path in ["/model", "/model", "/nowhere"]}
    made.add(client.get("/model", headers={"X-Request-ID": "x" * 1000}).headers["X-Request-ID"])
    assert [len(request_id) for request_id in made] == [16] * 4
    eventually(lambda: all(f"id={request_id}" in caplog.text for request_id in [*made, "van-7/0042"]))


def test_dead_inference_fails_health_and_requests(serve, monkeypatch):
    def fail(*_, **__):
        raise ModelError("gpu_failed", "The GPU has failed.")

    client = serve()
    monkeypatch.setattr(type(client.inspector), "healthy", False)
    monkeypatch.setattr(client.inspector, "inspect", fail)
    responses = [client.get("/healthz"), client.get("/readyz"), client.post("/batch", files={"files": POTHOLE})]
    assert [response.status_code for response in responses] == [503] * 3


def test_metrics_count_what_happened(client):
    expected = [
        (2, "mdem_requests_total", {"route": "/detect", "status": "200"}),
        (1, "mdem_requests_total", {"route": "other", "status": "404"}),
        (2, "mdem_verdicts_total", {"label": "pothole"}),
        (1, "mdem_verdicts_total", {"label": "normal"}),
        (1, "mdem_unjudged_total", {"code": "not_an_image"}),
        (3, "mdem_batch_size_count", {}),
        (3, "mdem_stage_seconds_count", {"stage": "upload"}),
        (4, "mdem_stage_seconds_count", {"stage": "queue"}),
        (3, "mdem_stage_seconds_count", {"stage": "decode"}),
        (3, "mdem_stage_seconds_count", {"stage": "inference"}),
    ]
    before = [client.metric(name, **labels) for _, name, labels in expected]
    client.post("/detect", content=POTHOLE)
    client.post("/detect", content=SOUND)
    client.post("/batch", files=[("files", POTHOLE), ("files", b"text")])
    client.get("/mistyped")
    for start, (rise, name, labels) in zip(before, expected, strict=True):
        assert client.metric(name, **labels) - start == rise, (name, labels)


def test_the_environment_cannot_turn_telemetry_on(serve, monkeypatch):
    # FastAPI would refuse to start with this exporter, if it read the variables.
    monkeypatch.setenv("FASTAPI_OTEL_AUTO_CONFIGURE", "true")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "not an address")
    assert serve().get("/healthz").status_code == 200
