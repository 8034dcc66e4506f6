"""Everything that an operator can set. Each field is also the variable `MDEM_<FIELD>`."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings

from mdem.errors import OptionError
from mdem.settings import MAX_PIXELS, Device

MEGABYTE = 1_000_000


class Settings(BaseSettings, env_prefix="MDEM_", env_ignore_empty=True):
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    model: Path | None = None
    device: Device = "auto"
    workers: PositiveInt | None = None
    api_key: SecretStr | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    # An uncompressed 100 MP frame is 300 MB in colour, and 200 MB in 16-bit grey.
    max_upload_mb: PositiveFloat = 320
    max_megapixels: PositiveFloat = MAX_PIXELS / 1e6
    max_batch_files: PositiveInt = 100
    upload_timeout_s: PositiveFloat = 30

    # These hold for each worker.
    max_queue: PositiveInt | None = None
    upload_memory_mb: PositiveFloat = 256
    decode_memory_mb: PositiveFloat = 384

    @classmethod
    def load(cls, **options: Any) -> Self:
        """Read the environment, and let the `options` that are not None override it."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            faults = (f"MDEM_{str(fault['loc'][0]).upper()}: {fault['msg']}." for fault in error.errors())
            raise OptionError("bad_setting", " ".join(faults)) from error
