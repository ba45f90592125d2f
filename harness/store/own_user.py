"""The UI acts with its user's rights, and every user of a machine can reach its loopback."""

import os
import platform
import socket
import sys
from pathlib import Path

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

# Linux lists each socket here, with its owner.
SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
# A socket that was closed is listed as root's.
ESTABLISHED = "01"


def for_own_user(application: ASGIApp) -> ASGIApp:
    """Refuse the connections of other users than this one and root."""
    # Under WSL the browser is a program of Windows, whose sockets are not listed.
    if not SOCKET_TABLES[0].exists() or "microsoft" in platform.release().lower():
        return application

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _owner(scope["client"], scope["server"]) in (os.geteuid(), 0):
            await application(scope, receive, send)
        else:
            await PlainTextResponse("Only the user who started `harness ui` may use it.", 403)(scope, receive, send)

    return guarded


def _owner(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    for table in filter(Path.exists, SOCKET_TABLES):
        for line in table.read_text().splitlines()[1:]:
            _, local, remote, state, _, _, _, owner, *_ = line.split()
            if state == ESTABLISHED and local.endswith(_listed(*client)) and remote.endswith(_listed(*server)):
                return int(owner)
    return None


def _listed(host: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
