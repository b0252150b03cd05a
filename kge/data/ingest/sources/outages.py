"""Telling a failed download that may succeed later from one that the user must mend."""

import errno
import ftplib
import socket
import ssl
from collections.abc import Iterator

from kgeflow.errors import KgeflowError

# By name, since the drivers are optional. Subclasses count too.
OUTAGE_CLASSES = {
    *("NetworkError", "RemoteProtocolError", "TimeoutException"),  # httpx
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp, which the drivers use
    *("ConnectionError", "HTTPClientError"),  # botocore
    *("IncompleteReadError", "ServiceRequestError", "ServiceResponseError"),  # Azure
}
# s3fs gives the last two for the statuses 503 and 500.
OUTAGE_CODES = {"EHOSTUNREACH", "ENETDOWN", "ENETUNREACH", "EBUSY", "EREMOTEIO"}
STATUS_ATTRIBUTES = ("status", "status_code", "code")  # of aiohttp, Azure and gcsfs


class SourceDownError(KgeflowError):
    """A source's server did not answer, failed or broke off. It may come back."""


def is_outage_status(status: int) -> bool:
    """Whether an HTTP status is a failure of the server's, or asks the client to come back."""
    return 500 <= status < 600 or status in (408, 429)


def is_outage(error: BaseException) -> bool:
    """Whether a library's error, or one that led to it, is the network's or the server's fault."""
    chain = list(_chain(error))
    return any(map(_shows_outage, chain)) and not any(map(_shows_mistake, chain))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _shows_outage(error: BaseException) -> bool:
    statuses = [getattr(error, name, None) for name in STATUS_ATTRIBUTES]
    return (
        isinstance(error, ConnectionError | TimeoutError | EOFError | ftplib.error_temp)
        or any(kind.__name__ in OUTAGE_CLASSES for kind in type(error).__mro__)
        or (isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in OUTAGE_CODES)
        or any(isinstance(status, int) and is_outage_status(status) for status in statuses)
    )


def _shows_mistake(error: BaseException) -> bool:
    """Libraries report an unknown host and an untrusted certificate as failures to connect."""
    if isinstance(error, socket.gaierror):
        return error.errno == socket.EAI_NONAME  # a name server that is down gives another code
    return isinstance(error, ssl.SSLCertVerificationError)
