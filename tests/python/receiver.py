"""An OTLP receiver on the official protos. It prints its port, logs each request as JSON, and ends with its input.

Each signal's requests get the --answers in turn, and then the last one again.
"""

import argparse
import gzip
import itertools
import json
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("protocol", choices=["http", "grpc"])
parser.add_argument("log", type=Path)
ANSWERS = ["ok", "partial", "hang", "drop", "login", "400", "429", "503"]
parser.add_argument("--answers", nargs="+", default=["ok"], choices=ANSWERS)
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--tls", nargs=3, type=Path, metavar=("CERTIFICATE", "KEY", "CLIENTS"))
args = parser.parse_args()

WAIT_SECONDS, REJECTED = 2, 3
REQUESTS = {"metrics": metrics.ExportMetricsServiceRequest, "traces": traces.ExportTraceServiceRequest}
REPLIES = {"metrics": metrics.ExportMetricsServiceResponse, "traces": traces.ExportTraceServiceResponse}
REQUESTS["logs"], REPLIES["logs"] = logs.ExportLogsServiceRequest, logs.ExportLogsServiceResponse
answers = {signal: itertools.chain(args.answers, itertools.repeat(args.answers[-1])) for signal in REQUESTS}
lock = threading.Lock()


def take(signal, body, headers):
    """Logs a request. Returns the answer, and the reply if that is a success."""
    assert len(body) <= 4 << 20
    entry = {"signal": signal, "time": time.time(), "headers": headers}
    entry["body"] = MessageToDict(REQUESTS[signal].FromString(body))
    with lock, args.log.open("a") as log:
        answer = entry["answer"] = next(answers[signal])
        print(json.dumps(entry), file=log)
    if answer == "hang":
        threading.Event().wait()
    rejected = {
        "rejected_spans" if signal == "traces" else "rejected_data_points": REJECTED,
        "error_message": "too old",
    }
    return answer, REPLIES[signal](partial_success=rejected if answer == "partial" else None).SerializeToString()


def complaint(headers):
    return f"not with {headers.get('authorization')}"


class Http(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        headers = {key.lower(): value for key, value in self.headers.items()} | {"path": self.path}
        assert headers["content-type"] == "application/x-protobuf"
        body = self.rfile.read(int(headers["content-length"]))
        body = gzip.decompress(body) if headers.get("content-encoding") == "gzip" else body
        answer, reply = take(self.path.rsplit("/", 1)[1], body, headers)
        if answer == "drop":
            self.close_connection = True
            return
        reply = complaint(headers).encode() if answer.isdigit() else reply
        reply = b"<html>Sign in</html>" if answer == "login" else reply
        self.send_response(int(answer) if answer.isdigit() else 200)
        if answer == "429":
            self.send_header("Retry-After", str(WAIT_SECONDS))
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


class Grpc(grpc.GenericRpcHandler):
    def service(self, call):
        signal = {
            "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export": "metrics",
            "/opentelemetry.proto.collector.trace.v1.TraceService/Export": "traces",
            "/opentelemetry.proto.collector.logs.v1.LogsService/Export": "logs",
        }[call.method]

        def export(body, context):
            headers = dict(context.invocation_metadata())
            answer, reply = take(signal, body, headers)
            if answer == "429":
                from google.rpc import error_details_pb2, status_pb2

                status = status_pb2.Status(code=grpc.StatusCode.RESOURCE_EXHAUSTED.value[0])
                status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": WAIT_SECONDS}))
                context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
            if answer.isdigit():
                code = {"400": "INVALID_ARGUMENT", "429": "RESOURCE_EXHAUSTED", "503": "UNAVAILABLE"}[answer]
                context.abort(grpc.StatusCode[code], complaint(headers))
            return reply

        return grpc.unary_unary_rpc_method_handler(export)


if args.protocol == "http":
    server = ThreadingHTTPServer(("127.0.0.1", args.port), Http)
    if args.tls:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=args.tls[2])
        context.load_cert_chain(*args.tls[:2])
        context.verify_mode = ssl.CERT_REQUIRED
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    port = server.server_port
else:
    server, address = grpc.server(ThreadPoolExecutor(64), [Grpc()]), f"127.0.0.1:{args.port}"
    if args.tls:
        certificate, key, clients = (path.read_bytes() for path in args.tls)
        port = server.add_secure_port(address, grpc.ssl_server_credentials([(key, certificate)], clients, True))
    else:
        port = server.add_insecure_port(address)
    server.start()
print(port, flush=True)
sys.stdin.read()
