"""azurite.py PORT KEY (make | fetch FOLDER): makes or copies the container `profiles` of a local Azurite."""

import sys

from pyarrow import fs

port, key, action, *folder = sys.argv[1:]
place = f"127.0.0.1:{port}"
store = fs.AzureFileSystem(
    "team",
    account_key=key,
    blob_storage_authority=place,
    dfs_storage_authority=place,
    blob_storage_scheme="http",
    dfs_storage_scheme="http",
)
if action == "make":
    store.create_dir("profiles")
else:
    fs.copy_files("profiles", folder[0], source_filesystem=store, destination_filesystem=fs.LocalFileSystem())
