"""`review`: the server, or an export without it."""

import logging
import secrets
import socket
import threading
import webbrowser
from collections.abc import Callable
from contextlib import closing

import waitress

from bayes_llcm.errors import InputError
from bayes_llcm.review import auditing, exporting
from bayes_llcm.review.app import create_app
from bayes_llcm.review.session import ReviewOptions, Session


def export(settings: ReviewOptions, form: str) -> list[str]:
    session = Session(settings)
    with closing(session.store):
        return exporting.export(session, form)


def serve(settings: ReviewOptions, port: int, open_browser: bool, show: Callable[[list[str]], None]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))  # Before the wait for features.
    except OSError as error:
        raise InputError(f"Cannot listen on port {port} ({error.strerror}). Leave out --port.") from error
    with listener:
        session, token = Session(settings), secrets.token_urlsafe(24)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A page of thumbnails is no overload.
        server = waitress.create_server(create_app(session, token), sockets=[listener], threads=8)
        link = f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/"
        waiting = f"{len(session.waiting('review')):,} to review and {len(session.waiting('audit')):,} to audit."
        warnings = [f"Warning: {each}" for each in auditing.warnings(session, auditing.audit(session))]
        show([session.version.rule, *warnings, waiting, f"Answers are saved in {session.folder}"])
        show([f"Open {link}", "Press Ctrl+C to stop."])
        if open_browser:
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        server.run()
