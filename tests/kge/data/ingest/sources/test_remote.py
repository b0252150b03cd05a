"""Downloads from servers of the tests' own, and stores through fsspec."""

import base64
import gzip
import logging
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from unittest.mock import Mock
from urllib.parse import urlsplit

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import kgeflow
from kgeflow import InputError, KgeflowError
from kgeflow.data.ingest.sources import benchmarks
from kgeflow.data.ingest.sources.credentials import Url, strip_credentials
from kgeflow.data.ingest.sources.outages import SourceDownError
from kgeflow.data.ingest.sources.remote import download

from support import AWKWARD, delimited, texts_under
from web_server import SECRETS, Web

CSV = delimited(AWKWARD).encode()


def test_a_url_is_fetched_and_its_credentials_go_only_to_the_server(
    ingested, web, tmp_path, caplog
):
    caplog.set_level("DEBUG")
    web.files["/a%20b.csv?token=t0ken"] = CSV
    report, triples = ingested(web.private("/a b.csv"), name=None)
    assert (triples, report.files[0]["file"]) == (AWKWARD, f"{web.url}/a b.csv")
    assert web.logins == ["me:pa/s@s"]
    assert not [secret for secret in SECRETS if secret in caplog.text + texts_under(tmp_path)]


def test_they_can_come_from_the_environment_and_do_not_follow_a_redirect(
    ingested, web, monkeypatch
):
    web.files |= {"/a.csv?token=t0ken": "/moved.csv", "/moved.csv": CSV}
    monkeypatch.setenv("KGEFLOW_SOURCE_CREDENTIALS", f"s3://x:y@other/ {web.private('/a.csv')}")
    assert ingested(f"{web.url}/a.csv", name=None).triples == AWKWARD
    assert web.logins == ["me:pa/s@s", None]


def test_a_redirect_is_not_logged_and_other_users_of_httpx_still_are(ingested, web, caplog):
    caplog.set_level("DEBUG")
    web.files |= {"/a.csv": "/signed.csv?token=t0ken", "/signed.csv?token=t0ken": CSV}
    assert ingested(f"{web.url}/a.csv", name=None).triples == AWKWARD
    logging.getLogger("httpx").info("another request")
    assert "t0ken" not in caplog.text
    assert "another request" in caplog.text


def test_an_endless_redirect_is_refused(ingested, web):
    web.files["/a.csv"] = "/a.csv"
    with pytest.raises(InputError, match="redirects without end"):
        ingested(f"{web.url}/a.csv", name=None)


def test_the_environment_names_the_proxy(ingested, web, monkeypatch):
    """The server is its own proxy, and a proxy is asked for the whole URL."""
    web.files |= {f"{web.url}/a.csv": CSV, "/a.csv": delimited(AWKWARD[:1]).encode()}
    monkeypatch.setenv("http_proxy", web.url.removeprefix("http://"))
    monkeypatch.setenv("all_proxy", web.url.replace("http", "socks5"))
    monkeypatch.setenv("no_proxy", "::1/128,127.0.0.1")
    assert ingested(f"{web.url}/a.csv", name=None).triples == AWKWARD[:1]
    monkeypatch.setenv("no_proxy", "::1/128")
    assert ingested(f"{web.url}/a.csv", name=None).triples == AWKWARD


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def secure_web(tmp_path, monkeypatch):
    """An HTTPS server, whose self-signed certificate is trusted through SSL_CERT_FILE."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    server = Web()
    server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.tls.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    server.socket = server.tls.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http", "https")
    with serving(server):
        yield server


def test_https_needs_a_trusted_certificate_for_that_host(secure_web, ingested, monkeypatch):
    secure_web.files["/a.csv?token=t0ken"] = CSV
    source = secure_web.private("/a.csv")
    assert ingested(source, name=None).triples == AWKWARD
    with pytest.raises(KgeflowError, match="not valid for 'localhost'"):
        ingested(source.replace("127.0.0.1", "localhost"), name=None)
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(KgeflowError, match="certificate verify failed") as failure:
        ingested(source, name=None)
    assert not isinstance(failure.value, SourceDownError)
    assert secure_web.logins == ["me:pa/s@s"]


@pytest.mark.parametrize("scheme", ["", "http://", "https://"])
def test_https_is_tunnelled_through_a_proxy_with_a_password(
    secure_web, web, ingested, monkeypatch, scheme
):
    tunnels = []

    class Proxy(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            login = base64.b64decode(self.headers["Proxy-Authorization"].split()[1]).decode()
            tunnels.append((self.path, login))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            with secure_web.tls.wrap_socket(self.connection, server_side=True) as tunnel:
                secure_web.finish_request(tunnel, self.client_address)

    web.RequestHandlerClass = Proxy
    secure_web.files["/a.csv"] = CSV
    monkeypatch.setenv("https_proxy", web.url.replace("http://", f"{scheme}proxy:pa#s@s@"))
    monkeypatch.setenv("no_proxy", "localhost")
    assert ingested(f"{secure_web.url}/a.csv", name=None).triples == AWKWARD
    assert tunnels == [(secure_web.url.removeprefix("https://"), "proxy:pa#s@s")]


def test_a_proxy_that_speaks_tls_is_trusted_like_any_server(secure_web, web, ingested, monkeypatch):
    secure_web.files[f"{web.url}/a.csv"] = CSV
    monkeypatch.setenv("http_proxy", secure_web.url)
    monkeypatch.setenv("no_proxy", "localhost")
    assert ingested(f"{web.url}/a.csv", name=None).triples == AWKWARD


class FtpSession(StreamRequestHandler):
    """Speaks just enough FTP to serve /a.csv, which it may cut short."""

    def handle(self):
        self.reply("220 ready")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            high, low = divmod(listener.getsockname()[1], 256)
            replies = {"PASV": f"227 (127,0,0,1,{high},{low})", "PWD": '257 "/"'}
            replies |= self.server.replies
            contents = {
                "RETR": CSV[: len(CSV) - self.server.missing_bytes],
                "MLSD": f"type=file;size={len(CSV)}; a.csv\r\n".encode(),
            }
            for line in self.rfile:
                verb = line.decode().split()[0]
                if verb in contents:
                    self.reply(f"150 sending ({len(CSV)} bytes)")
                    with listener.accept()[0] as connection:
                        connection.sendall(contents[verb])
                self.reply(replies.get(verb, "226 done"))

    def reply(self, line):
        self.wfile.write(f"{line}\r\n".encode())


@pytest.fixture
def ftp():
    server = ThreadingTCPServer(("127.0.0.1", 0), FtpSession)
    server.daemon_threads = True
    server.missing_bytes = 0
    server.replies = {}
    server.url = f"ftp://127.0.0.1:{server.server_address[1]}"
    with serving(server):
        yield server


def test_ftp_is_read_directly_and_after_a_redirect(ingested, web, ftp):
    assert ingested(f"{ftp.url}/a.csv", name=None).triples == AWKWARD
    web.files["/moved.csv"] = f"{ftp.url}/a.csv"
    assert ingested(f"{web.url}/moved.csv", name=None).triples == AWKWARD
    ftp.missing_bytes = 9
    with pytest.raises(KgeflowError, match=f"cut off after {len(CSV) - 9} of {len(CSV)} bytes"):
        ingested(f"{web.url}/moved.csv", name=None)


@pytest.mark.parametrize(
    ("replies", "kind"),
    [
        ({"RETR": "426 connection closed"}, SourceDownError),
        ({"USER": "421 too many users"}, SourceDownError),
        ({"USER": "530 login incorrect"}, InputError),
    ],
)
def test_a_stores_outage_is_told_from_a_mistake(ingested, ftp, replies, kind):
    ftp.replies = replies
    with pytest.raises(kind, match=next(iter(replies.values()))):
        ingested(f"{ftp.url}/a.csv", name=None)


@pytest.mark.parametrize("scheme", ["http", "ftp"])
def test_a_refused_connection_is_an_outage(ingested, monkeypatch, scheme):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as refusing:  # bound, so that it is ours, and not listening
        refusing.bind(("127.0.0.1", 0))
        with pytest.raises(SourceDownError, match="refused"):
            ingested(f"{scheme}://127.0.0.1:{refusing.getsockname()[1]}/a.csv", name=None)


@pytest.mark.parametrize(
    ("code", "is_down"), [(socket.EAI_AGAIN, True), (socket.EAI_NONAME, False)]
)
def test_a_failing_name_server_is_told_from_an_unknown_host(
    ingested, web, monkeypatch, code, is_down
):
    monkeypatch.setattr(socket, "getaddrinfo", Mock(side_effect=socket.gaierror(code, "no name")))
    with pytest.raises(KgeflowError, match="no name") as failure:
        ingested(f"{web.url}/a.csv", name=None)
    assert isinstance(failure.value, SourceDownError) == is_down


def test_a_full_disk_is_not_blamed_on_the_network(web):
    web.files["/a.csv"] = CSV
    with pytest.raises(KgeflowError, match=r"No space left on device\. Make room"):
        download(Url.parse(f"{web.url}/a.csv"), Path("/dev/full"))


def test_a_redirect_to_a_local_file_is_refused(ingested, web, tmp_path):
    (tmp_path / "local.csv").write_bytes(CSV)
    web.files["/a.csv"] = f"file://localhost{tmp_path}/local.csv"
    with pytest.raises(InputError, match="answers 302"):
        ingested(f"{web.url}/a.csv", name=None)


def answer_with(web, response):
    """Make the server send these bytes, whatever it is asked."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(response)

    web.RequestHandlerClass = Handler


def test_the_bytes_are_stored_as_they_are_served(web, tmp_path):
    packed = gzip.compress(CSV)
    answer_with(web, b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + packed)
    assert download(Url.parse(f"{web.url}/a.gz"), tmp_path / "a").path.read_bytes() == packed


def test_a_chunked_download_that_is_cut_off_is_refused(ingested, web):
    answer_with(web, b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\na,r,b\n\r\n")
    with pytest.raises(KgeflowError, match="cut off after 6 bytes"):
        ingested(f"{web.url}/a.csv", name=None)


@pytest.mark.parametrize(
    ("answer", "kind", "told"),
    [
        (503, SourceDownError, "Try again later"),
        (429, SourceDownError, "Try again later"),
        (404, InputError, "answers 404"),
        (401, InputError, "Check the credentials"),
        (CSV, SourceDownError, "cut off"),
        (None, SourceDownError, "disconnected"),
    ],
)
def test_a_failed_download_is_explained_without_them(ingested, web, answer, kind, told):
    web.files["/a.csv?token=t0ken"], web.missing_bytes = answer, 9
    with pytest.raises(kind, match=f"Cannot download {web.url}/a.csv: .*{told}") as failure:
        ingested(web.private("/a.csv"), name=None)
    printed = "".join(traceback.format_exception(failure.value))
    assert not [secret for secret in SECRETS if secret in printed]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("https://me:p%40ss@host:8/a@b.csv?sig=x", "https://host:8/a@b.csv"),
        ("https://host:8/a@b.csv", "https://host:8/a@b.csv"),
        ("s3://key:se/cret@bucket/part-?.csv", "s3://bucket/part-?.csv"),
        ("abfss://graphs@account/a.csv?sig=x", "abfss://graphs@account/a.csv"),
        ("az://me:secret@graphs/a.csv", "az://graphs/a.csv"),
        ("a:b@c?.csv", "a:b@c?.csv"),
    ],
)
def test_the_public_form_of_a_source(source, expected):
    assert strip_credentials(source) == expected


@pytest.fixture
def mirror(web, graph, monkeypatch):
    web.files |= {f"/{file.name}": file.read_bytes() for file in graph("../archives").iterdir()}
    monkeypatch.setenv("KGEFLOW_MIRROR", web.url)
    monkeypatch.delenv("KGEFLOW_DATA")
    return web


@pytest.mark.parametrize(("name", "train"), [("umls", 5216), ("nations", 1592), ("WN18RR", 86_835)])
def test_a_benchmark_is_downloaded_once_and_again_if_damaged(mirror, home, tmp_path, name, train):
    for downloads in (1, 1, 2):
        if downloads == 2:
            next((home / "downloads").iterdir()).write_bytes(b"damaged")
        assert kgeflow.ingest(name, tmp_path / "out").triples["train"] == train
        assert len(mirror.logins) == downloads


@pytest.mark.parametrize("told", ["cut off", "checksum", "404"])
def test_a_bad_download_is_not_kept(mirror, home, tmp_path, told):
    mirror.missing_bytes = 100 * (told == "cut off")
    mirror.files["/umls.tar.gz"] = 404 if told == "404" else mirror.files["/nations.tar.gz"]
    with pytest.raises(KgeflowError, match=told):
        kgeflow.ingest("umls", tmp_path / "out")
    assert not list((home / "downloads").iterdir())


def test_one_without_a_checksum_is_checked_by_its_sizes(mirror, tmp_path, monkeypatch):
    mirror.files["/wn18.zip"] = mirror.files["/umls.tar.gz"]
    with pytest.raises(KgeflowError, match=r"its splits have \[5216, 652, 661\] lines"):
        kgeflow.ingest("wn18", tmp_path / "out")
    fitting = benchmarks.BENCHMARKS["wn18"]._replace(lines=(5216, 652, 661))
    monkeypatch.setitem(benchmarks.BENCHMARKS, "wn18", fitting)
    assert kgeflow.ingest("wn18", tmp_path / "out").entities == 135


def test_a_store_gives_files_patterns_and_prefixes(ingested, tmp_path):
    root = f"memory://{tmp_path.name}"
    for name, rows in {"train.csv": AWKWARD[:3], "test.csv": AWKWARD[3:]}.items():
        fsspec.filesystem("memory").pipe(f"{root}/graph/{name}", delimited(rows).encode())
    assert ingested(f"{root}/graph/test.csv", name=None).triples == AWKWARD[3:]
    assert ingested(f"{root}/*/*.csv", name=None).triples == AWKWARD
    assert kgeflow.ingest(root, tmp_path / "splits").triples == {"train": 3, "valid": 0, "test": 2}
    for source, told in {
        f"{root}/none": "no file at",
        "nosuch://a/b": "Protocol not known",
    }.items():
        with pytest.raises(InputError, match=told):
            ingested(source, name=None)


@pytest.mark.parametrize("scheme", ["abfs", "abfss", "az", "wasbs"])
def test_azures_container_reaches_the_driver(ingested, tmp_path, monkeypatch, scheme):
    class Containers(MemoryFileSystem):
        """Takes the container from before the @, as Azure's driver does."""

        @classmethod
        def _strip_protocol(cls, path):
            url = urlsplit(path)
            return f"/{url.username}{url.path}" if url.scheme else path

    monkeypatch.setattr(fsspec.core, "get_filesystem_class", {"abfs": Containers}.__getitem__)
    monkeypatch.setattr(fsspec.core, "filesystem", lambda _, **options: Containers(**options))
    Containers().pipe(f"/{tmp_path.name}/a.csv", CSV)
    source = f"{scheme}://{tmp_path.name}@account.invalid/a.csv"
    report, triples = ingested(strip_credentials(source), name=None)  # as `kgeflow run` passes it
    assert (triples, report.files[0]["file"]) == (AWKWARD, source)


def test_a_store_that_times_out_is_not_taken_for_an_empty_one(ingested, monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "info", Mock(side_effect=TimeoutError))
    with pytest.raises(SourceDownError, match="TimeoutError"):
        ingested("memory://graph.csv", name=None)


def test_a_missing_driver_is_explained(ingested, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(InputError, match=r"`pip install '\.\[storage\]'` in your clone"):
        ingested("memory://graph.csv", name=None)
