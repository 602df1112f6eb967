"""A small server of the Open Inference Protocol. It lists its inputs, and insists on them.

Given a `max_batch_size`, it is as Triton: it has /config and binary tensors, and in JSON takes no null and no FP16.
"""

import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

MATRIX = {"x": ("FP32", [-1, 2])}
JSON_LENGTH = "Inference-Header-Content-Length"
DTYPES = {"FP16": "<f2", "FP32": "<f4", "FP64": "<f8", "INT32": "<i4", "INT64": "<i8", "UINT8": "u1"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if not self.path.endswith("/config"):
            inputs = [
                {"name": name, "datatype": kind, "shape": shape} for name, (kind, shape) in self.server.inputs.items()
            ]
            self.answer(200, {"name": "m", "platform": "test", "inputs": inputs})
        elif self.server.max_batch_size is None:
            self.answer(404, {"error": "no such route"})
        else:
            self.answer(200, {"name": "m", "max_batch_size": self.server.max_batch_size})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        length = int(self.headers.get(JSON_LENGTH, len(body)))
        request = json.loads(body[:length])
        self.server.batches.append(request["inputs"][0]["shape"][0])
        if problem := self.problem(request["inputs"], is_binary=length < len(body)):
            return self.answer(400, {"error": problem})

        said = self.server.model(**dict(arrays(request["inputs"], body[length:])))
        wanted = [each["name"] for each in request.get("outputs", ())] or said
        if unknown := set(wanted) - set(said):
            return self.answer(400, {"error": f"unexpected outputs {unknown}"})
        outputs, contents = [], b""
        for name in wanted:
            kind = {"f": "FP64", "i": "INT64", "U": "BYTES"}[said[name].dtype.kind]
            outputs.append({"name": name, "datatype": kind, "shape": said[name].shape})
            if request.get("parameters", {}).get("binary_data_output") and kind != "BYTES":
                contents += said[name].astype(DTYPES[kind]).tobytes()
                outputs[-1]["parameters"] = {"binary_data_size": 8 * said[name].size}
            else:
                outputs[-1]["data"] = said[name].tolist()
        self.answer(200, {"model_name": "m", "outputs": outputs}, contents)

    def problem(self, inputs, is_binary):
        listed, limit = self.server.inputs, self.server.max_batch_size
        if {each["name"] for each in inputs} != set(listed) or (is_binary and limit is None):
            return "unexpected inputs"
        for each in inputs:
            kind, shape = listed[each["name"]]
            if each["datatype"] != kind or each["shape"][1:] != shape[1:] or shape[0] not in (-1, each["shape"][0]):
                return f"unexpected input {each['name']}"
            if limit is not None and not is_binary and (kind == "FP16" or None in each["data"]):
                return "unable to parse 'data'"
            if limit and each["shape"][0] > limit:
                return f"inference request batch-size must be <= {limit}"
        return None

    def answer(self, status, content, binary=b""):
        if self.headers["Authorization"] != (self.server.token and f"Bearer {self.server.token}"):
            status, content = 401, {"error": "who are you?"}
        if not self.path.startswith("/v2/models/m"):
            status, content = 404, {"error": "unknown model"}
        head = json.dumps(content).encode()
        self.send_response(self.server.status or status)
        self.send_header("Content-Length", str(len(head) + len(binary)))
        self.send_header("Location", "/v2/models/m")
        if binary:
            self.send_header(JSON_LENGTH, str(len(head)))
        if self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        self.wfile.write(head + binary)

    def log_message(self, *_):
        pass


def arrays(inputs, rest):
    for each in inputs:
        size = each.get("parameters", {}).get("binary_data_size", 0)
        data, rest = rest[:size], rest[size:]
        if "data" in each:
            values = each["data"]
        elif each["datatype"] == "BYTES":
            values = []
            while data:
                end = 4 + int.from_bytes(data[:4], "little")
                values, data = [*values, data[4:end].decode()], data[end:]
        else:
            values = np.frombuffer(data, DTYPES[each["datatype"]])
        yield each["name"], np.reshape(values, each["shape"])


@contextlib.contextmanager
def served(model, inputs=MATRIX, token=None, certificate=None, max_batch_size=None):
    """The server's `batches` are the sizes of the requests so far. Its `status` and `retry_after` may be set."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.model, server.inputs, server.token, server.max_batch_size = model, inputs, token, max_batch_size
        server.batches, server.status, server.retry_after = [], None, None
        server.url = f"http{'s' if certificate else ''}://127.0.0.1:{server.server_port}/v2/models/m"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
