"""bucket.py PORT USER PASSWORD (make | fetch FOLDER): makes or copies the bucket `profiles` of a local MinIO."""

import sys

from pyarrow import fs

port, user, password, action, *folder = sys.argv[1:]
store = fs.S3FileSystem(
    access_key=user,
    secret_key=password,
    region="us-east-1",
    endpoint_override=f"http://127.0.0.1:{port}",
    allow_bucket_creation=True,
)
if action == "make":
    store.create_dir("profiles")
else:
    fs.copy_files("profiles", folder[0], source_filesystem=store, destination_filesystem=fs.LocalFileSystem())
