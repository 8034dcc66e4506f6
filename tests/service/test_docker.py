"""What can be checked about the image and the compose files without a Docker engine."""

import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mdem.service.settings import Settings

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize("variant", ["cpu", "cuda"])
def test_the_pins_satisfy_the_project_without_torch(variant):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / f"deploy/requirements-{variant}.txt").read_text().splitlines()
    pins = dict(line.split()[0].split("==") for line in lines if not line.startswith("#"))
    for needed in map(Requirement, project["dependencies"] + project["optional-dependencies"].get(variant, [])):
        pin = pins.get(canonicalize_name(needed.name))
        assert pin and pin in needed.specifier, f"{needed} is not pinned. Run deploy/pin.sh."
    assert "torch" not in pins


def test_compose_needs_the_gpu_stays_on_loopback_and_passes_every_setting_on():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    assert all(port.startswith("127.0.0.1:") for service in services.values() for port in service.get("ports", []))
    for server in (services["mdem"], services["replica"]):
        assert server["environment"]["MDEM_DEVICE"] == "cuda"
        assert server["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
        passed_on = {name.removeprefix("MDEM_").lower() for name in server["environment"]}
        assert passed_on == set(Settings.model_fields) - {"host", "port"}
