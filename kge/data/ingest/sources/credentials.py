"""Keeping a URL's user, password and query out of everything but the request.

A query is treated as secret, since that is where signed URLs and tokens go.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple
from urllib.parse import unquote

CREDENTIALS_VARIABLE = "KGEFLOW_SOURCE_CREDENTIALS"  # full URLs, with white space between them
# A password may hold an unescaped / or @. So may a path, but not after a colon.
URL = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.:-]*://)(?:(?P<user>[^/?]*|[^/?:@]*:(?!\d+[/?])[^?]*)@)?"
    r"(?P<host>[^/?]*)(?P<path>[^?]*)(?P<query>\?.*)?",
    re.DOTALL,
)
QUERY_OF_A_PATTERN = re.compile(r"\?[^=]*")  # s3://bucket/part-?.csv
# These have a container before the @, as in abfss://container@account.dfs.core.windows.net/file.
AZURE_SCHEMES = ("abfs://", "abfss://", "az://", "wasb://", "wasbs://")

_full_urls: ContextVar[tuple[str, ...]] = ContextVar("full_urls", default=())


class Url(NamedTuple):
    """A URL in parts, split more leniently than urllib would, and with nothing unescaped."""

    scheme: str  # with ://
    user: str  # with the password
    host: str
    path: str
    query: str  # with ?

    @classmethod
    def parse(cls, text: str) -> "Url | None":
        """Return None for text that is no URL, such as a path."""
        match = URL.fullmatch(text.strip())
        if not match:
            return None
        url = cls(**match.groupdict(""))
        if url.is_azure and url.user and ":" not in url.user:
            url = url._replace(user="", host=f"{url.user}@{url.host}")
        if not url.is_http and QUERY_OF_A_PATTERN.fullmatch(url.query):
            return url._replace(path=url.path + url.query, query="")
        return url

    @property
    def is_http(self) -> bool:
        return self.scheme.lower() in ("http://", "https://")

    @property
    def is_azure(self) -> bool:
        return self.scheme.lower() in AZURE_SCHEMES

    @property
    def public(self) -> str:
        """The URL without its credentials: the form to print, log and store."""
        return self.scheme + self.host + self.path

    @property
    def full(self) -> str:
        user = f"{self.user}@" if self.user else ""
        return self.scheme + user + self.host + self.path + self.query

    @property
    def basic_auth(self) -> tuple[str, str] | None:
        """The user's name and password, unescaped."""
        name, _, password = self.user.partition(":")
        return (unquote(name), unquote(password)) if self.user else None

    def redact(self, text: str) -> str:
        """Remove this URL's credentials from a library's or a server's message."""
        password = self.user.partition(":")[2]
        for secret in filter(None, (self.query, self.user, password, unquote(password))):
            text = text.replace(secret, "…")
        return text

    def with_credentials(self) -> "Url":
        """Fill in the credentials of any full URL that `use_credentials` or the environment gives.

        A known user goes to any path on its host, and a known query only to its own path.
        """
        full_urls = [*_full_urls.get(), *os.getenv(CREDENTIALS_VARIABLE, "").split()]
        url = self
        for known in filter(None, map(Url.parse, full_urls)):
            if (known.scheme, known.host) == (url.scheme, url.host):
                query = known.query if known.path == url.path else ""
                url = url._replace(user=url.user or known.user, query=url.query or query)
        return url


def strip_credentials(source: str) -> str:
    """Strip the credentials from a source that is a URL, and leave any other as it is."""
    url = Url.parse(source)
    return url.public if url else source


@contextmanager
def use_credentials(*urls: str) -> Iterator[None]:
    """Within the block, fetch the public form of each of `urls` with that URL's credentials."""
    token = _full_urls.set((*urls, *_full_urls.get()))
    try:
        yield
    finally:
        _full_urls.reset(token)
