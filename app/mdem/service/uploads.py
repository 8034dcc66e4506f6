"""Reads the images out of a request body, into memory.

FastAPI's `UploadFile` would write every photo over 1 MB to disk, and cannot wait for memory to come free.
"""

import math
from collections.abc import AsyncIterator
from dataclasses import dataclass
from io import BytesIO
from typing import cast

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from mdem.service.capacity import UploadMemory
from mdem.service.problems import Refusal
from mdem.service.schemas import OPTION_NAMES
from mdem.service.settings import MEGABYTE, Settings

MAX_OTHER_PARTS = 32


@dataclass
class Upload:
    filename: str
    data: bytes


async def read_uploads(request: Request, field: str, settings: Settings, memory: UploadMemory) -> list[Upload]:
    """The parts of a form that are called `field`, or else the whole body as the one `file`."""
    chunks = _chunks(request, settings.max_upload_mb, memory)
    content_type, parameters = parse_options_header(request.headers.get("content-type"))
    if content_type.lower() == b"multipart/form-data" and b"boundary" in parameters:
        return await _Form(field, settings.max_batch_files).read(chunks, parameters[b"boundary"])
    if field != "file":
        raise Refusal("wrong_field", f"This route takes a multipart form, with the images in the field `{field}`.")

    body = BytesIO()
    async for chunk in chunks:
        body.write(chunk)
    data = body.getvalue()
    if data.startswith(b"--"):
        raise Refusal("bad_form", "The Content-Type names no form boundary. Let your HTTP library set that header.")
    return [Upload("", data)]


async def _chunks(request: Request, max_mb: float, memory: UploadMemory) -> AsyncIterator[bytes]:
    def check(size: int) -> None:
        if size > max_mb * MEGABYTE:
            raise Refusal("upload_too_large", f"The upload is over the limit of {max_mb:g} MB. Send less at a time.")

    check(int(request.headers.get("content-length", 0)))
    received = 0
    async for chunk in request.stream():
        received += len(chunk)
        check(received)
        if chunk:
            await memory.take(id(request), len(chunk))
            yield chunk


class _Form:
    """Collects the parts called `field`, and refuses a faulty form as soon as the fault shows."""

    def __init__(self, field: str, max_files: int) -> None:
        self._field = field
        self._max_files = max_files
        self._uploads: list[Upload] = []
        self._others: list[str] = []
        self._complete = False

    async def read(self, chunks: AsyncIterator[bytes], boundary: bytes) -> list[Upload]:
        try:
            parser = FormParser(
                "multipart/form-data",
                self._on_field,
                self._on_file,
                self._on_end,
                boundary,
                config={"MAX_MEMORY_FILE_SIZE": math.inf},
            )
            try:
                async for chunk in chunks:
                    parser.write(chunk)
            finally:
                parser.parser = None  # Breaks a cycle that would hold the photo until the next garbage collection.
        except (FormParserError, ValueError) as error:
            raise Refusal("bad_form", f"The body is not a valid multipart form: {error}") from error
        if not self._complete:
            raise Refusal("bad_form", "The multipart form is cut off before its last boundary. Send it again.")
        if not self._uploads:
            found = ", ".join(f"`{name}`" for name in dict.fromkeys(self._others)) or "no fields"
            raise Refusal("wrong_field", f"The form has {found}. Send the image in the field `{self._field}`.")
        return self._uploads

    def _on_file(self, part: File) -> None:
        self._add(_text(part.field_name), _text(part.file_name), cast(BytesIO, part.file_object).getvalue())

    def _on_field(self, part: Field) -> None:
        self._add(_text(part.field_name), "", part.value or b"")

    def _on_end(self) -> None:
        self._complete = True

    def _add(self, name: str, filename: str, data: bytes) -> None:
        if name in OPTION_NAMES:
            # Passing over it would give an answer that looks as if the option had been used.
            raise Refusal("wrong_field", f"`{name}` goes in the URL, as in `?{name}=...`, and not in the form.")
        if name == self._field:
            self._uploads.append(Upload(filename, data))
        else:
            self._others.append(name)
        if len(self._uploads) > self._max_files:
            raise Refusal("too_many_files", f"A batch holds up to {self._max_files} files. Send several batches.")
        if len(self._others) > MAX_OTHER_PARTS:
            raise Refusal("wrong_field", f"The form has `{name}`. Send images in the field `{self._field}`.")


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
