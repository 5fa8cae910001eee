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
from bayes_llcm.survey.review import exporting, guide
from bayes_llcm.survey.review.app import create_app
from bayes_llcm.survey.review.flow import open_review
from bayes_llcm.survey.review.options import ReviewOptions


def export(options: ReviewOptions, form: str) -> list[str]:
    review = open_review(options)
    with closing(review.session.store):
        written = exporting.export(review, form, options.machine_labels)
    return [*written.lines, *written.findings]


def serve(options: ReviewOptions, port: int, open_browser: bool, show: Callable[[list[str]], None]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))  # Before the wait for features.
    except OSError as error:
        raise InputError(f"Cannot listen on port {port} ({error.strerror}). Leave out --port.") from error
    with listener:
        review, token = open_review(options), secrets.token_urlsafe(24)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A page of thumbnails is no overload.
        server = waitress.create_server(create_app(review, token), sockets=[listener], threads=8)
        link = f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/"
        show([f"The aim: {review.goal} are wrong.", *(each.text for each in guide.notices(review))])
        show([guide.outlook(review), f"Answers are saved in {review.session.folder}"])
        show([f"Open {link}", "Press Ctrl+C to stop."])
        if open_browser:
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        server.run()
