"""Schemathesis makes valid and invalid requests from the OpenAPI document, which must describe every answer."""

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.service.harness import POTHOLE

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]


@pytest.fixture(scope="module")
def api(client):
    return schemathesis.openapi.from_url(f"{client.base_url}/openapi.json")


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
@pytest.mark.parametrize("path", ["/detect", "/classify", "/heatmap", "/batch"])
def test_generated_requests_get_documented_answers(api, path, mode):
    @given(api[path]["POST"].as_strategy(generation_mode=mode), st.booleans())
    @settings(max_examples=20, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    def check(case, with_photo):
        if with_photo:  # Random bytes never get as far as the model.
            case.media_type, case.body = "application/octet-stream", POTHOLE
        case.call_and_validate(checks=CHECKS)

    check()


@pytest.mark.parametrize("path", ["/model", "/healthz", "/readyz", "/metrics"])
def test_plain_routes_give_documented_answers(api, path):
    assert api[path]["GET"].Case().call_and_validate(checks=CHECKS).status_code == 200
