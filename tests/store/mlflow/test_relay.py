"""Passing a tracking server's UI through loopback. tests/cli/commands/test_ui.py does it with MLflow's own server."""

import json
import os
import sys
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from socket import socket as Socket

import pytest
import requests

from harness.store import open_store
from harness.store.mlflow.server import HOST, listen, server_for
from harness.store.mlflow.view import FrontPage

pytestmark = pytest.mark.integration


class Echo(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        seen = [self.path, body, self.headers["Authorization"], self.headers["Cookie"]]
        self.send_response(409)
        self.end_headers()
        self.wfile.write(json.dumps(seen).encode())


@pytest.mark.parametrize(("user", "signed_in_as"), [("", "Bearer secret"), ("me:secret@", "Basic bWU6c2VjcmV0")])
def test_it_signs_in_as_the_client_does_and_names_a_server_that_has_gone(monkeypatch, user, signed_in_as):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "secret")
    upstream = HTTPServer((HOST, 0), Echo)
    store = open_store(f"http://{user}{HOST}:{upstream.server_port}/prefix/")
    with listen(0) as socket, server_for(store, FrontPage("1", ["1"])) as server:
        thread = threading.Thread(target=server.run, args=[[socket]])
        thread.start()
        address = f"http://{HOST}:{socket.getsockname()[1]}/a%20b?path=c%26d"
        try:
            with upstream:
                threading.Thread(target=upstream.handle_request, daemon=True).start()
                answer = requests.post(address, "body", cookies={"private": "1"}, timeout=30)
            gone = requests.post(address, timeout=30)
        finally:
            server.should_exit = True
            thread.join()
    assert (answer.status_code, answer.json()) == (409, ["/prefix/a%20b?path=c%26d", "body", signed_in_as, None])
    assert gone.status_code == 502 and "does not answer" in gone.text and "secret" not in gone.text


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="only root can connect as another user")
def test_it_refuses_another_user_of_the_machine():
    def status_for(user, port):
        os.seteuid(user)
        try:
            connection = HTTPConnection(HOST, port, timeout=30)
            connection.sock = Socket()
        finally:
            os.seteuid(0)
        with closing(connection):
            connection.sock.connect((HOST, port))
            connection.request("POST", "/a", "body")
            return connection.getresponse().status

    with HTTPServer((HOST, 0), Echo) as upstream, listen(0) as socket:
        threading.Thread(target=upstream.handle_request, daemon=True).start()
        with server_for(open_store(f"http://{HOST}:{upstream.server_port}"), FrontPage("1", ["1"])) as server:
            thread = threading.Thread(target=server.run, args=[[socket]])
            thread.start()
            try:
                assert [status_for(user, socket.getsockname()[1]) for user in (65534, 0)] == [403, 409]
            finally:
                server.should_exit = True
                thread.join()
