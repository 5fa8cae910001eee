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
from bayes_llcm.survey.review import exporting
from bayes_llcm.survey.review.app import create_app
from bayes_llcm.survey.review.plan import Plan, goal_of
from bayes_llcm.survey.review.session import ReviewOptions, Session


def open_review(settings: ReviewOptions) -> Plan:
    session = Session(settings)
    return Plan(session, goal_of(session))


def export(settings: ReviewOptions, form: str) -> list[str]:
    plan = open_review(settings)
    with closing(plan.session.store):
        written = exporting.export(plan, form)
    return [*written.lines, *written.findings]


def serve(settings: ReviewOptions, port: int, open_browser: bool, show: Callable[[list[str]], None]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))  # Before the wait for features.
    except OSError as error:
        raise InputError(f"Cannot listen on port {port} ({error.strerror}). Leave out --port.") from error
    with listener:
        plan, token = open_review(settings), secrets.token_urlsafe(24)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A page of thumbnails is no overload.
        server = waitress.create_server(create_app(plan, token), sockets=[listener], threads=8)
        link = f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/"
        warnings = [f"Warning: {each.text}" for each in plan.warnings()]
        show([plan.rule, *warnings, plan.outlook(), f"Answers are saved in {plan.session.folder}"])
        show([f"Open {link}", "Press Ctrl+C to stop."])
        if open_browser:
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        server.run()
