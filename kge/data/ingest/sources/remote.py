"""Fetching remote files: from a web server with httpx, and from object storage with fsspec.

Errors are raised `from None`, because a library's own exception may show the URL's credentials.
"""

import errno
import glob
import logging
import ssl
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote
from urllib.request import build_opener, getproxies, proxy_bypass

from kgeflow.data.ingest.sources.credentials import CREDENTIALS_VARIABLE, Url
from kgeflow.data.ingest.sources.files import File, may_be_data
from kgeflow.data.ingest.sources.outages import SourceDownError, is_outage, is_outage_status
from kgeflow.errors import InputError, KgeflowError, WriteError
from kgeflow.runtime.progress import Progress, log

if TYPE_CHECKING:
    import httpx  # it takes a tenth of a second to import, and most sources are local

TIMEOUT_SECONDS = 60  # of silence, however long the whole download takes
MAX_REDIRECTS = 10
BYTES_PER_READ = 2**20
HEADERS = {"User-Agent": "kgeflow", "Accept-Encoding": "identity"}
UNESCAPED = "%/:=&?~+!$,;'@()*[]#"  # % is among them, so that an escaped URL stays as it is

# httpx logs each URL with its query, and httpcore each response's headers, with a redirect's URL.
# They have no switch for one client, so these filters drop the records of our own downloads.
_is_downloading = ContextVar("is_downloading", default=False)
for _logger in ("httpx", "httpcore.http11"):
    logging.getLogger(_logger).addFilter(lambda _: not _is_downloading.get())


def download(url: Url, target: Path) -> File:
    """Save an HTTP(S) URL's content to `target`, byte for byte as it is served."""
    import httpx

    log.info("Downloading %s", url.public)
    token = _is_downloading.set(True)
    try:
        _get(url, target)
    # An ImportError is for a SOCKS proxy, which needs a further package.
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, ImportError) as error:
        _check_for_full_disk(error, url, target.parent)
        kind = SourceDownError if is_outage(error) else KgeflowError
        raise kind(
            f"Cannot download {url.public}: {url.redact(str(error)).rstrip('.')}. Check the "
            "address and the network, and try again."
        ) from None
    finally:
        _is_downloading.reset(token)
    name = PurePosixPath(unquote(url.path)).name
    return File(target, PurePosixPath(name), url.public)


def _get(url: Url, target: Path) -> None:
    """Follow redirects one at a time, so that only the first request carries the password."""
    import httpx

    address = httpx.URL(url.scheme + url.host + quote(url.path + url.query, safe=UNESCAPED))
    auth = url.basic_auth
    certificates = ssl.create_default_context()  # the system's; httpx's own lack a company's CA
    for _ in range(MAX_REDIRECTS + 1):
        with httpx.stream(
            "GET",
            address,
            auth=auth,
            headers=HEADERS,
            proxy=_proxy_for(address),
            trust_env=False,
            verify=certificates,
            timeout=TIMEOUT_SECONDS,
        ) as response:
            if response.is_success:
                blocks = response.iter_raw()  # raw, whatever Content-Encoding says
                _save(blocks, response.headers.get("Content-Length"), target)
                return
        redirect = response.next_request
        if not redirect or redirect.url.scheme not in ("http", "https", "ftp"):
            raise _status_error(url, response)
        address = redirect.url
        auth = None
        if address.scheme == "ftp":  # some mirrors redirect there, and httpx cannot follow
            with build_opener().open(str(address), timeout=TIMEOUT_SECONDS) as ftp:
                blocks = iter(lambda: ftp.read(BYTES_PER_READ), b"")
                _save(blocks, ftp.headers.get("Content-Length"), target)
            return
    raise InputError(f"Cannot download {url.public}: it redirects without end. Check the address.")


def _proxy_for(address: "httpx.URL") -> "httpx.Proxy | None":
    """Read http_proxy, https_proxy and no_proxy as urllib does.

    httpx would fail on a SOCKS all_proxy, an IPv6 range in no_proxy, or a # in a proxy's password.
    """
    import httpx

    setting = getproxies().get(address.scheme)
    proxy = setting and (Url.parse(setting) or Url.parse(f"http://{setting}"))
    if not proxy or proxy_bypass(address.netloc.decode()):
        return None
    # A tunnel is asked for in plain HTTP, since https_proxy often starts with https:// by mistake.
    scheme = "http://" if address.scheme == "https" else proxy.scheme
    return httpx.Proxy(scheme + proxy.host, auth=proxy.basic_auth)


def _save(blocks: Iterable[bytes], content_length: str | None, target: Path) -> None:
    """Write a response's body to `target`, and raise a ConnectionError if it is cut off."""
    import httpx

    size = int(content_length or 0)
    with target.open("wb") as file, Progress("download", size or None, "bytes") as progress:
        try:
            for block in blocks:
                file.write(block)
                progress.advance(len(block))
            is_whole = file.tell() >= size
        except httpx.RemoteProtocolError:
            is_whole = False
        if not is_whole:
            of_size = f" of {size:,}" if size else ""
            raise ConnectionError(f"it was cut off after {file.tell():,}{of_size} bytes")


def _status_error(url: Url, response: "httpx.Response") -> KgeflowError:
    """Explain an HTTP error status. It is an InputError unless a retry may help."""
    status = response.status_code
    reason = url.redact(response.reason_phrase)
    problem = f"Cannot download {url.public}: the server answers {status} {reason}."
    if status in (401, 403):
        return InputError(
            f"{problem} Check the credentials, in the URL or in {CREDENTIALS_VARIABLE}."
        )
    if is_outage_status(status):
        return SourceDownError(f"{problem} Try again later.")
    return InputError(f"{problem} Check the address.")


def _check_for_full_disk(error: Exception, url: Url, folder: Path) -> None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        raise WriteError(
            f"Cannot save {url.public} in {folder}: {error.strerror}. Make room on that disk."
        ) from None


def copy_from_store(url: Url, folder: Path) -> list[File]:
    """Copy an object, a pattern's matches, or the data files under a prefix, into `folder`."""
    try:
        files = _copy_objects(url, folder)
    except ImportError as error:
        raise InputError(
            f"Cannot read {url.public}: {error}. `pip install '.[storage]'` in your clone of "
            "kgeflow adds the drivers for S3, Google Cloud Storage and Azure."
        ) from None
    except Exception as error:  # each driver has its own
        _check_for_full_disk(error, url, folder)
        cause = url.redact(str(error)).rstrip(".") or type(error).__name__
        problem = f"Cannot read {url.public}: {cause}."
        if is_outage(error):
            raise SourceDownError(f"{problem} Check the network, and try again.") from None
        raise InputError(f"{problem} Check the address and the store's credentials.") from None
    if not files:
        raise InputError(f"There is no file at {url.public}. Check the address.")
    return files


def _copy_objects(url: Url, folder: Path) -> list[File]:
    import fsspec

    # fsspec knows only some of Azure's schemes. They all reach the same store, over HTTPS.
    address = url._replace(scheme="abfs://") if url.is_azure else url
    # A cached store would keep its listings, and any connection that has dropped.
    store, path = fsspec.url_to_fs(address.full, skip_instance_cache=True)
    if _is_file(store, path):
        root = PurePosixPath(path).parent
        keys = [path]
    elif glob.has_magic(path):
        root = glob_root(path)
        keys = [key for key in store.glob(path) if _is_file(store, key)]
    else:
        root = PurePosixPath(path)
        keys = [
            key for key in store.find(path) if may_be_data(PurePosixPath(key).relative_to(root))
        ]
    files = []
    for number, key in enumerate(sorted(keys)):
        name = PurePosixPath(key).relative_to(root)
        origin = url.public if key == path else f"{name} of {url.public}"
        copy = folder / str(number)
        store.get_file(key, str(copy))
        files.append(File(copy, name, origin))
    return files


def _is_file(store: Any, path: str) -> bool:
    """As fsspec's `isfile`, which would take an outage for a missing file."""
    try:
        return bool(store.info(path)["type"] == "file")
    except Exception as error:
        if is_outage(error):
            raise
        return False


def glob_root(pattern: str) -> PurePosixPath:
    """Return the deepest folder that holds all of a pattern's matches."""
    folders = PurePosixPath(pattern).parents
    return next(folder for folder in folders if not glob.has_magic(str(folder)))
