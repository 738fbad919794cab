"""cloud.py FOLDER: a stand-in for S3, for GCS's XML API and for the services that hand out their keys, on 127.0.0.1.

It prints its port, and keeps objects as files. A key or a token is good for LIFE seconds, and requests must be signed
for the
bucket's own region. Each key that it accepts is added to the file `keys`.
"""

import datetime
import json
import re
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

ROOT = Path(sys.argv[1])
LIFE = 4
REGION = "eu-north-1"


def new_key():
    end = time.time() + LIFE
    return f"key{end}", datetime.datetime.fromtimestamp(end, datetime.UTC).isoformat().replace("+00:00", "Z")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "ETag": '"1"', **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def refuse(self, status, code, **headers):
        self.answer(status, f"<Error><Code>{code}</Code><Message>No.</Message></Error>", **headers)

    def hand_out_keys(self, path, form):
        key, end = new_key()
        keys = {"AccessKeyId": key, "SecretAccessKey": "hunter2", "SessionToken": "hunter2", "Expiration": end}
        if path == "/process":
            self.answer(200, json.dumps({"Version": 1, **keys}))
        elif path == "/container":
            self.answer(200, json.dumps({"Token": "hunter2", **keys}))
        elif path == "/google" and form["subject_token"] == ["workload"]:
            kind = "urn:ietf:params:oauth:token-type:access_token"
            token = {"access_token": key, "issued_token_type": kind, "token_type": "Bearer", "expires_in": LIFE}
            self.answer(200, json.dumps(token))
        else:
            fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
            result = f"<AssumeRoleResult><Credentials>{fields}</Credentials></AssumeRoleResult>"
            self.answer(200, f"<AssumeRoleResponse>{result}</AssumeRoleResponse>")

    def serve(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not url.path.startswith("/profiles"):
            return self.hand_out_keys(url.path, parse_qs(body.decode()))
        signed = re.search(
            r"(?:Credential=|Bearer )key([0-9.]+)(?:/\d+/([^/]+))?", self.headers.get("Authorization", "")
        )
        if not signed or signed[2] not in (None, REGION):
            return self.refuse(400 if signed else 403, "AuthorizationHeaderMalformed", x_amz_bucket_region=REGION)
        if float(signed[1]) < time.time():
            return self.refuse(400, "ExpiredToken")
        with (ROOT / "keys").open("a") as keys:
            print(signed[1], file=keys)
        file, query = ROOT / unquote(url.path[1:]), parse_qs(url.query)
        if self.command == "PUT":
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(body)
            return self.answer(200)
        if "list-type" in query:
            return self.answer(200, "<ListBucketResult></ListBucketResult>")
        return self.refuse(404, "NoSuchKey")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
