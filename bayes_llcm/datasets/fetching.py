"""Fetches URLs from several threads, and backs off together when a host asks for it."""

import threading
import time
import urllib.request
from collections import defaultdict
from contextlib import suppress
from typing import Any, Self
from urllib.parse import quote, unquote

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, MaxRetryError, ResponseError

from bayes_llcm._version import __version__
from bayes_llcm.errors import first_line

THREADS = 4
BACKOFF_SECONDS = 0.5  # The first wait where a host names none. It doubles with each try.
_BUSY = (429, 503)  # These are about the host, not one URL.
_LONGEST_WAIT, _MOST_IN_A_ROW, _MOST_BYTES = 600, 8, 1 << 30


class FetchError(Exception):
    """Why one URL was not fetched."""


class _Host:
    """What the threads know of one host."""

    def __init__(self, stopped: threading.Event) -> None:
        self._stopped, self._lock, self._free_at = stopped, threading.Lock(), 0.0
        self.is_busy = False  # Whether that was its last answer.
        self.failures_in_a_row = 0

    def hold(self, seconds: float) -> None:
        """No thread asks the host again for this long."""
        with self._lock:
            self._free_at = max(self._free_at, time.monotonic() + seconds)

    def wait(self, at_least: float = 0) -> None:
        until = time.monotonic() + at_least
        while (seconds := max(until, self._free_at) - time.monotonic()) > 0:  # Another thread may extend the hold.
            if seconds > _LONGEST_WAIT:
                raise FetchError(f"its host asks for a wait of {seconds / 60:,.0f} minutes")
            if self._stopped.wait(seconds):
                raise FetchError("interrupted")


class _SharedRetry(urllib3.Retry):
    """urllib3 decides whether to try again and how soon. This makes the other threads wait as well."""

    host: _Host

    def new(self, **changes: Any) -> Self:
        retry = super().new(**changes)
        retry.host = self.host
        return retry

    def sleep(self, response: urllib3.BaseHTTPResponse | None = None) -> None:
        self.host.wait(0 if self._hold(response) else self._backoff)

    def increment(self, *arguments: Any, **named: Any) -> Self:
        try:
            return super().increment(*arguments, **named)
        except MaxRetryError:  # This URL is given up, but its last answer still binds the next.
            self._hold(named.get("response"))
            raise

    @property
    def _backoff(self) -> float:
        return max(self.get_backoff_time(), self.backoff_factor)  # urllib3's first is 0.

    def _hold(self, response: urllib3.BaseHTTPResponse | None) -> bool:
        """Holds back every thread if the answer calls for it."""
        if response is None:
            return False
        asked = None
        with suppress(InvalidHeader):
            asked = self.get_retry_after(response)
        self.host.is_busy = is_busy = response.status in _BUSY
        if not asked and not is_busy:
            return False
        # Four times the usual waits come to a minute, which outlasts a limit that is counted by the half minute.
        self.host.hold(asked or 4 * self._backoff)
        return True


class Fetcher:
    """`fetch` may be called from several threads. `stop` ends their waits."""

    def __init__(self) -> None:
        self._stopped, self._lock = threading.Event(), threading.Lock()
        self._hosts: dict[str, _Host] = defaultdict(lambda: _Host(self._stopped))
        self._pools: dict[str, urllib3.PoolManager] = {}  # By proxy.

    def fetch(self, url: str) -> bytes:
        try:
            return self._fetch(urllib3.util.parse_url(quote(url, safe="%/:=&?~#+!$,;'@()*[]")))
        except (OSError, ValueError, HTTPError) as error:
            raise FetchError(first_line(error)) from error

    def stop(self) -> None:
        self._stopped.set()

    def close(self) -> None:
        for pool in self._pools.values():
            pool.clear()

    def _fetch(self, url: urllib3.util.Url) -> bytes:
        with self._lock:
            host, pool = self._hosts[url.netloc or ""], self._pool_for(url)
        if host.failures_in_a_row >= _MOST_IN_A_ROW:
            raise FetchError("not tried, since its host stays busy or out of reach")
        retry = _SharedRetry(
            total=None,
            connect=2,
            read=2,
            other=0,
            redirect=10,
            status=5,
            status_forcelist=(*_BUSY, 500, 502, 504),
            backoff_factor=BACKOFF_SECONDS,
        )
        retry.host = host
        host.wait()
        try:
            response = pool.request("GET", url.url, retries=retry, timeout=60, preload_content=False)
        except MaxRetryError as error:
            is_answer = isinstance(error.reason, ResponseError)
            host.failures_in_a_row = host.failures_in_a_row + 1 if host.is_busy or not is_answer else 0
            raise FetchError(first_line(error.reason or error)) from error
        host.failures_in_a_row, host.is_busy = 0, False
        with response:
            if response.status != 200:
                raise FetchError(f"HTTP Error {response.status}: {response.reason}")
            if len(content := response.read(_MOST_BYTES + 1)) > _MOST_BYTES:
                raise FetchError("larger than 1 GiB")
            return content

    def _pool_for(self, url: urllib3.util.Url) -> urllib3.PoolManager:
        """urllib3 does not read the system's proxy settings by itself."""
        is_direct = urllib.request.proxy_bypass(url.netloc or "")
        proxy = "" if is_direct else urllib.request.getproxies().get(url.scheme or "", "")
        if proxy not in self._pools:
            settings: dict[str, Any] = {"maxsize": THREADS, "headers": {"User-Agent": f"bayes_llcm/{__version__}"}}
            if proxy:
                address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
                login = urllib3.make_headers(proxy_basic_auth=unquote(address.auth) if address.auth else None)
                self._pools[proxy] = urllib3.ProxyManager(address.url, proxy_headers=login, **settings)
            else:
                self._pools[proxy] = urllib3.PoolManager(**settings)
        return self._pools[proxy]
