"""Fetches URLs from several threads, which all back off when a host asks for it."""

import threading
import time
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from urllib.parse import quote, unquote, urljoin

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader

from bayes_llcm._version import __version__
from bayes_llcm.errors import first_line

THREADS = 4
BACKOFF_SECONDS = 0.5  # The first wait where a host names none. It doubles with each try.
_BUSY = (429, 503)  # These are about the host, not one URL.
_TRIES, _TRIES_TO_CONNECT, _MOST_REDIRECTS = 6, 3, 10
_LONGEST_WAIT, _MOST_IN_A_ROW, _MOST_BYTES = 600, 8, 1 << 30


class FetchError(Exception):
    """Why one URL was not fetched."""


@dataclass
class _Host:
    free_at: float = 0  # No thread asks it again before this time.
    failures_in_a_row: int = 0  # URLs for which it stayed busy or out of reach.


class Fetcher:
    """`fetch` may be called from several threads. Setting `stopped` ends their waits."""

    def __init__(self) -> None:
        self.stopped, self._hosts, self._pool = threading.Event(), dict[str | None, _Host](), cache(_pool)

    def fetch(self, url: str) -> bytes:
        try:
            return self._fetch(_parsed(url))
        except (OSError, ValueError, HTTPError) as error:
            raise FetchError(first_line(error)) from error

    def _fetch(self, url: urllib3.util.Url, redirects: int = 0, pause: float = 0) -> bytes:
        host, pool = self._hosts.setdefault(url.netloc, _Host()), self._pool(url.scheme, url.netloc)
        if host.failures_in_a_row >= _MOST_IN_A_ROW:
            raise FetchError("not tried, since its host stays busy or out of reach")
        for attempt in range(1, _TRIES + 1):
            self._wait(host, pause)
            pause = BACKOFF_SECONDS * 2 ** (attempt - 1)
            try:
                with pool.request("GET", url.url, retries=False, timeout=60, preload_content=False) as response:
                    if response.status == 200:
                        host.failures_in_a_row = 0
                        return _content(response)
            except HTTPError:  # No connection, or a transfer that was cut short.
                if attempt < _TRIES_TO_CONNECT:
                    continue
                host.failures_in_a_row += 1
                raise
            if (location := response.get_redirect_location()) and redirects < _MOST_REDIRECTS:
                return self._fetch(_parsed(urljoin(url.url, location)), redirects + 1, _retry_after(response))
            # Four times the usual pauses come to a minute, which outlasts a limit that is counted by the half minute.
            hold = _retry_after(response) or 4 * pause * (response.status in _BUSY and attempt < _TRIES)
            host.free_at = max(host.free_at, time.monotonic() + hold)
            if response.status not in (*_BUSY, 500, 502, 504):
                break
        host.failures_in_a_row = host.failures_in_a_row + 1 if response.status in _BUSY else 0
        raise FetchError(f"HTTP Error {response.status}: {response.reason}")

    def _wait(self, host: _Host, at_least: float) -> None:
        until = time.monotonic() + at_least
        while (seconds := max(until, host.free_at) - time.monotonic()) > 0:  # Another thread may extend the wait.
            if seconds > _LONGEST_WAIT:
                raise FetchError(f"its host asks for a wait of {seconds / 60:,.0f} minutes")
            if self.stopped.wait(seconds):
                raise FetchError("interrupted")


def _parsed(url: str) -> urllib3.util.Url:
    return urllib3.util.parse_url(quote(url, safe="%/:=&?~#+!$,;'@()*[]"))


def _content(response: urllib3.BaseHTTPResponse) -> bytes:
    """Read to its end, which is where urllib3 notices that it is shorter than was announced."""
    content = bytearray()
    for block in response.stream(1 << 20):
        content += block
        if len(content) > _MOST_BYTES:
            raise FetchError("larger than 1 GiB")
    return bytes(content)


def _retry_after(response: urllib3.BaseHTTPResponse) -> float:
    with suppress(InvalidHeader):
        return urllib3.Retry().get_retry_after(response) or 0
    return 0


def _pool(scheme: str, host: str) -> urllib3.PoolManager:
    """urllib3 does not read the system's proxy settings by itself."""
    headers = {"User-Agent": f"bayes_llcm/{__version__}"}
    if urllib.request.proxy_bypass(host or "") or not (proxy := urllib.request.getproxies().get(scheme)):
        return urllib3.PoolManager(maxsize=THREADS, headers=headers)
    address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=unquote(address.auth) if address.auth else None)
    return urllib3.ProxyManager(address.url, maxsize=THREADS, headers=headers, proxy_headers=login)
