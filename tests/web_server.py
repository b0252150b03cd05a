"""A web server for the tests of downloads."""

import base64
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRETS = ("pa/s@s", "t0ken")


class Web(ThreadingHTTPServer):
    """On loopback. A path's answer is its content, a status, or a path to redirect to."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Answer)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.logins, self.missing_bytes = {}, [], 0

    def private(self, path):
        return self.url.replace("//", "//me:{}@").format(SECRETS[0]) + f"{path}?token={SECRETS[1]}"


class _Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        login, answer = self.headers["Authorization"], self.server.files.get(self.path, 404)
        self.server.logins.append(login and base64.b64decode(login.split()[1]).decode())
        content = answer if isinstance(answer, bytes) else b""
        self.send_response_only({bytes: 200, str: 302}.get(type(answer), answer))
        self.send_header("Location", answer if isinstance(answer, str) else "")
        self.send_header("Content-Length", len(content) + self.server.missing_bytes * bool(content))
        self.end_headers()
        self.wfile.write(content)
