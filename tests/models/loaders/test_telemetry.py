"""The libraries that load models tell their makers nothing."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from harness.core.errors import HarnessError, imported
from harness.models.loaders import onnx_files
from harness.models.loaders.bundle import hub_model


def test_the_hub_is_asked_for_the_named_model_alone(monkeypatch):
    requests = []

    class Empty(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Empty) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_TOKEN", "made-up")
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        with pytest.raises(HarnessError, match="Cannot fetch"):
            hub_model("team/model")
        server.shutdown()
    assert requests and all("team/model" in path and "torch" not in client for path, client in requests)
    assert not constants.HF_HUB_DISABLE_TELEMETRY


def test_onnx_runtime_is_imported_with_its_telemetry_off(monkeypatch):
    at_import = {}

    def watched(module, extra):
        at_import[module] = os.environ.get("ORT_DISABLE_TELEMETRY")
        return imported(module, extra)

    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr(onnx_files, "imported", watched)
    with pytest.raises(FileNotFoundError):
        onnx_files.load_onnx(Path("missing.onnx"), None)
    assert at_import["onnxruntime"] == "1"
