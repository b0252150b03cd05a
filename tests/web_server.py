"""A web server for the tests of downloads."""

import base64
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRETS = ("pa/s@s", "t0ken")


class Web(ThreadingHTTPServer):
    """On loopback. A path's answer is its content, a status, both, or a path to redirect to.

    A list holds the answers to successive requests. None drops the connection. A path that is given
    without a query takes any.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Answer)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.logins, self.missing_bytes = {}, [], 0
        self.posted = []

    def private(self, path):
        return self.url.replace("//", "//me:{}@").format(SECRETS[0]) + f"{path}?token={SECRETS[1]}"


class _Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        login, files = self.headers["Authorization"], self.server.files
        answer = files.get(self.path, files.get(self.path.partition("?")[0], 404))
        self.server.logins.append(login and base64.b64decode(login.split()[1]).decode())
        if isinstance(answer, list):
            answer = answer.pop(0)
        if answer is None:
            return
        status = {bytes: 200, str: 302}.get(type(answer), answer)
        content = answer if isinstance(answer, bytes) else b""
        if isinstance(answer, tuple):
            status, content = answer
        self.send_response_only(status)
        self.send_header("Location", answer if isinstance(answer, str) else "")
        self.send_header("Content-Length", len(content) + self.server.missing_bytes * bool(content))
        self.end_headers()
        self.wfile.write(content)

    def do_POST(self):
        self.server.posted.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()
