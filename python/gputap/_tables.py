"""gputap's Parquet files as Arrow tables."""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow

_MAX_READS = 100


class _Tables(Mapping[str, "pyarrow.Table"]):
    def __init__(self, directory: str, job: str | None) -> None:
        # A job that only marks its steps should not wait for this import.
        from pyarrow import fs

        self._job = job
        self._files, root = fs.FileSystem.from_uri(directory if "://" in directory else os.path.abspath(directory))
        entries = self._files.get_file_info(fs.FileSelector(root))
        folders = [it for it in entries if not it.is_file and not it.base_name.startswith((".", "_"))]
        self._folders = {
            folder.base_name: folder.path
            for folder in folders
            if any(it.base_name.startswith("job=") for it in self._files.get_file_info(fs.FileSelector(folder.path)))
        }
        if not self._folders:
            raise FileNotFoundError(f"{directory} has no tables of gputap's")

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._folders))

    def __len__(self) -> int:
        return len(self._folders)

    def __contains__(self, table: object) -> bool:
        return table in self._folders

    def __getitem__(self, table: str) -> pyarrow.Table:
        for _ in range(_MAX_READS):
            # `gputap compact` deletes files once they are merged.
            with contextlib.suppress(FileNotFoundError):
                return self._read(self._folders[table])
        return self._read(self._folders[table])

    def _list(self, folder: str) -> set[str]:
        from pyarrow import fs

        entries = self._files.get_file_info(fs.FileSelector(folder, recursive=True))
        return {it.path for it in entries if it.extension == "parquet" and not it.base_name.startswith((".", "_"))}

    def _read(self, folder: str) -> pyarrow.Table:
        import pyarrow
        from pyarrow import dataset

        keys = pyarrow.schema([("job", pyarrow.string()), ("date", pyarrow.string())])
        partitioning = dataset.partitioning(keys, flavor="hive")
        options = {"filesystem": self._files, "partitioning": partitioning, "partition_base_dir": folder}
        # A second listing has the merged files of all that the first has missed.
        paths = self._list(folder) | self._list(folder)
        files = dataset.dataset(sorted(paths), **options)
        wanted = None if self._job is None else dataset.field("job") == self._job
        schemas = []
        for file in files.get_fragments(wanted):
            schemas.append(file.physical_schema)
            merged = json.loads((file.metadata.metadata or {}).get(b"gputap.merged", b"{}"))
            paths -= {posixpath.join(posixpath.dirname(file.path), name) for name in merged}
        # Later releases have more columns.
        schema = pyarrow.unify_schemas([*schemas, files.schema]).remove_metadata()
        return dataset.dataset(sorted(paths), schema=schema, **options).to_table(filter=wanted)


def load(directory: str | os.PathLike[str], job: str | None = None) -> Mapping[str, pyarrow.Table]:
    """The tables in a folder or at a URL, by name, of one job or of all. Each is read when it is asked for."""
    return _Tables(os.fspath(directory), job)
