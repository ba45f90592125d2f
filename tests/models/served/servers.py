"""A scoring server on loopback that keeps its own count of what it gets, and can be told to misbehave."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, predict, handler=None):
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.lock = threading.Lock()
        # Seconds for which it holds each request, and how many it holds now and has held at once.
        self.latency = self.in_flight = self.most_in_flight = 0
        self.predict = predict
        # Given the number of a request: a status, a body and headers to reply with instead, or None.
        self.fault = lambda number: None
        self.metadata = None
        self.batches, self.times, self.tokens = [], [], []
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/invocations"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    @property
    def queries(self):
        return sum(map(len, self.batches))

    def received(self, batch, token):
        """Count a request, hold it for the latency, and return the fault that it gets."""
        with self.lock:
            self.batches.append(batch)
            self.times.append(time.monotonic())
            self.tokens.append(token)
            number = len(self.batches)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        time.sleep(self.latency)
        with self.lock:
            self.in_flight -= 1
        return self.fault(number)


def decoded(request):
    """As MLServer does it: numbers take their tensor's type, and pandas infers that of BYTES."""
    tensors = request["inputs"]
    if request.get("parameters") != {"content_type": "pd"}:
        return np.reshape(tensors[0]["data"], tensors[0]["shape"])
    types = {"BYTES": None, "FP64": float, "INT64": int, "BOOL": bool}
    return pandas.DataFrame({one["name"]: pandas.Series(one["data"], dtype=types[one["datatype"]]) for one in tensors})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200 if self.server.metadata else 404, self.server.metadata)

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/infer"):
            server.request = request
            batch = decoded(request)
        else:
            batch = request["inputs"] if "inputs" in request else pandas.DataFrame(**request["dataframe_split"])
        if fault := server.received(batch, self.headers["Authorization"]):
            return self.reply(*fault)
        answer = server.predict(batch)
        if self.path.endswith("/infer"):
            output = {"name": "scores", "datatype": "FP64", "shape": answer.shape, "data": answer.tolist()}
            return self.reply(200, {"model_name": "digits", "outputs": [output]})
        return self.reply(200, {"predictions": answer.tolist() if hasattr(answer, "tolist") else answer})

    def reply(self, status, body="", headers=None):
        if status is None:
            # The connection closes without a reply.
            return
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *words):
        pass
