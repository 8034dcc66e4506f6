"""SQLite files with a format version. What is committed to one survives a kill or a power cut."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mdem.errors import DataError

PATIENCE = 120  # seconds to wait for another process


@contextmanager
def transaction(path: Path, kind: bytes, version: int, schema: str) -> Iterator[sqlite3.Connection]:
    """Open a file of this four-letter `kind`, or create it, and commit if the block succeeds."""
    application = int.from_bytes(kind)
    try:
        with closing(sqlite3.connect(path, timeout=PATIENCE)) as connection, connection:
            found_kind, found_version, tables = connection.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if not tables:
                label = f"PRAGMA application_id={application}; PRAGMA user_version={version}"
                connection.executescript(f"BEGIN IMMEDIATE; {label}; {schema}; END")
            elif found_kind != application:
                raise DataError("not_ours", f"{path} was not written by MDEM. Move it, or use another folder.")
            elif found_version > version:
                raise DataError(
                    "newer_format",
                    f"{path} has format version {found_version}, and this release reads up to {version}. Upgrade MDEM.",
                )
            yield connection
    except sqlite3.DatabaseError as error:
        raise DataError("bad_store", f"Cannot use {path}: {error}.") from error


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Wait for any other holder. SQLite's lock works on every system, and ends with its process."""
    with transaction(path, b"lock", 1, "CREATE TABLE IF NOT EXISTS nothing_here (_)") as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield
