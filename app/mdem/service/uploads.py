"""Reads the images out of a request body, into memory.

FastAPI's `UploadFile` would write every photo over 1 MB to disk, and cannot wait for memory to come free.
"""

import asyncio
from dataclasses import dataclass
from email.message import Message
from email.utils import collapse_rfc2231_value
from io import BytesIO

from fastapi import Request
from python_multipart.decoders import Base64Decoder
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect

from mdem.service.capacity.uploading import Share, UploadMemory
from mdem.service.problems import RequestError
from mdem.service.schemas import OPTION_NAMES
from mdem.service.settings import MEGABYTE, Settings

MAX_OTHER_PARTS = 32
MAX_PIECES = 64  # Of up to about 256 kB each, so an ordinary photo is joined once.


@dataclass
class Upload:
    """One uploaded file."""

    filename: str
    data: bytes


class _File:
    """A file that comes in pieces. A `BytesIO` alone would be moved each time that it grows, at 1 ms a megabyte."""

    def __init__(self) -> None:
        self._start = BytesIO()
        self._pieces: list[bytes | memoryview] = []

    def write(self, piece: bytes | memoryview) -> int:
        self._pieces.append(piece)
        if len(self._pieces) == MAX_PIECES:  # Joining a large file at its end would take twice its memory.
            self._start.write(self._join())
        return len(piece)

    def finish(self) -> bytes:
        if not self._start.tell():
            return self._join()
        self._start.write(self._join())
        return self._start.getvalue()

    def _join(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


class Body:
    """A request's body, which holds a share of `memory` from `read` until `release`."""

    def __init__(self, request: Request, settings: Settings, memory: UploadMemory) -> None:
        self._request = request
        self._settings = settings
        self._memory = memory
        # A body that is chunked can be of any length, whatever it declares.
        length = None if "transfer-encoding" in request.headers else int(request.headers.get("content-length", 0))
        self._share = Share(length, self._abort)
        self._deadline = asyncio.timeout(None)
        self._abort_cause: tuple[str, str] | None = None
        self.uploads: list[Upload] = []

    async def read(self, field: str) -> None:
        """Fill `uploads` with a form's parts that are called `field`, or else with the whole body as the one `file`.

        Raises `RequestError` for a body that is malformed, too large or too slow.
        """
        self._check_size(self._share.length or 0)
        content_type, parameters = parse_options_header(self._request.headers.get("content-type"))
        if content_type.lower() == b"multipart/form-data" and b"boundary" in parameters:
            form = _Form(field, self._settings.max_batch_files)
            try:
                await self._copy_to(form.parser(parameters[b"boundary"]))
                self.uploads = form.uploads()
            except (FormParserError, ValueError) as error:
                raise RequestError("bad_form", f"The body is not a valid multipart form: {error}") from error
        elif field == "file":
            await self._copy_to(file := _File())
            self.uploads = [Upload("", file.finish())]
            if self.uploads[0].data.startswith(b"--"):
                detail = "The Content-Type names no form boundary. Let your HTTP library set that header."
                raise RequestError("bad_form", detail)
        else:
            detail = f"This route takes a multipart form, with the images in the field `{field}`."
            raise RequestError("wrong_field", detail)

    def release(self) -> None:
        """Free the memory. A cancelled job lies in the threads' queue until its turn, and must not keep its photo."""
        for upload in self.uploads:
            upload.data = b""
        self._memory.release(self._share)

    async def _copy_to(self, sink: _File | MultipartParser) -> None:
        timeout_s, now = self._settings.upload_timeout_s, asyncio.get_running_loop().time
        try:
            async with self._deadline:
                while not self._share.complete:
                    self._deadline.reschedule(now() + timeout_s)
                    message = await self._request.receive()
                    if self._abort_cause:
                        break
                    self._deadline.reschedule(None)  # A wait for memory is not the client's doing.
                    if message["type"] == "http.disconnect":
                        raise ClientDisconnect
                    self._check_size(self._share.held + len(message["body"]))
                    if message["body"]:
                        await self._memory.take(self._share, len(message["body"]))
                        sink.write(message["body"])
                    self._share.complete |= not message["more_body"]
        except TimeoutError:
            if not self._abort_cause:
                raise RequestError("upload_stalled", f"No data came for {timeout_s:g} s. Send it again.") from None
        if self._abort_cause:
            raise RequestError(*self._abort_cause)

    def _abort(self, error: RequestError) -> None:
        self._abort_cause = (error.code, error.detail)  # The error itself would tie its traceback into a cycle.
        if not self._deadline.expired():
            self._deadline.reschedule(0)

    def _check_size(self, size: int) -> None:
        if size > (limit := self._settings.max_upload_mb) * MEGABYTE:
            detail = f"The upload is over the limit of {limit:g} MB. Send less at a time."
            raise RequestError("upload_too_large", detail)


class _Form:
    """Collects the parts called `field`, and refuses a faulty form as soon as the fault shows."""

    def __init__(self, field: str, max_files: int) -> None:
        self._field = field
        self._max_files = max_files
        self._files: list[tuple[str, _File]] = []
        self._other_fields: list[str] = []
        self._complete = False
        self._header_name = self._header_value = b""
        self._headers: dict[bytes, bytes] = {}
        self._part: _File | Base64Decoder | None = None

    def parser(self, boundary: bytes) -> MultipartParser:
        """A parser that hands this form what it finds. The form does not keep it: that cycle would hold the photos."""
        return MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header_name,
                "on_header_value": self._on_header_value,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._on_headers_finished,
                "on_part_data": self._on_part_data,
                "on_end": self._on_end,
            },
        )

    def uploads(self) -> list[Upload]:
        if not self._complete:
            raise RequestError("bad_form", "The multipart form is cut off before its last boundary. Send it again.")
        if not self._files:
            found = ", ".join(f"`{name}`" for name in dict.fromkeys(self._other_fields)) or "no fields"
            raise RequestError("wrong_field", f"The form has {found}. Send the image in the field `{self._field}`.")
        return [Upload(name, file.finish()) for name, file in self._files]

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def _on_header_end(self) -> None:
        self._headers[self._header_name.lower()] = self._header_value.strip()
        self._header_name = self._header_value = b""

    def _on_headers_finished(self) -> None:
        headers, self._headers, self._part = self._headers, {}, None
        name, filename = _parse_disposition(headers.get(b"content-disposition", b""))
        if name in OPTION_NAMES:
            # Passing over it would give an answer that looks as if the option had been used.
            raise RequestError("wrong_field", f"`{name}` goes in the URL, as in `?{name}=...`, and not in the form.")
        if name == self._field:
            self._files.append((filename, file := _File()))
            is_base64 = headers.get(b"content-transfer-encoding", b"").lower() == b"base64"
            self._part = Base64Decoder(file) if is_base64 else file
        else:
            self._other_fields.append(name)
        if len(self._files) > self._max_files:
            raise RequestError("too_many_files", f"A batch holds up to {self._max_files} files. Send several batches.")
        if len(self._other_fields) > MAX_OTHER_PARTS:
            raise RequestError("wrong_field", f"The form has `{name}`. Send images in the field `{self._field}`.")

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        if isinstance(self._part, _File):
            self._part.write(memoryview(data)[start:end])
        elif self._part:
            self._part.write(data[start:end])

    def _on_end(self) -> None:
        self._complete = True


def _parse_disposition(header: bytes) -> tuple[str, str]:
    """The field's name and the file's. .NET puts a file name that is not ASCII in `filename*` (RFC 5987)."""
    _, parameters = parse_options_header(header)
    if b"name" not in parameters:
        raise FormParserError("A part has no name.")
    filename = parameters.get(b"filename", b"").decode(errors="replace")
    if b"filename*" in header.lower():  # python-multipart passes over it.
        message = Message()
        message["Content-Disposition"] = header.decode(errors="replace")
        for key, value in message.get_params([], "Content-Disposition"):
            if key == "filename" and isinstance(value, tuple):
                filename = collapse_rfc2231_value(value)
    return parameters[b"name"].decode(errors="replace"), filename
