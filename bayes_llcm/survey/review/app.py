"""The web application. Every address starts with a secret token, and only its own page may call it."""

import hmac
import logging
import secrets
import socket
import tempfile
from pathlib import Path
from typing import Any

import flask
import waitress

from bayes_llcm.errors import InputError, check_choice
from bayes_llcm.inputs.images import UnreadableImage
from bayes_llcm.inputs.patches import DEFAULT_PATCH_SIZES
from bayes_llcm.survey.cover.workflow import write_table
from bayes_llcm.survey.export.outputs import FORMATS
from bayes_llcm.survey.review import exporting, pictures
from bayes_llcm.survey.review.actions import Actions, field
from bayes_llcm.survey.review.flow import Review
from bayes_llcm.survey.review.page import Page
from bayes_llcm.survey.review.refitting import Refitter
from bayes_llcm.survey.review.store import Conflict

_STATIC = Path(__file__).with_name("static")
# By name, since Windows can have .js registered as plain text.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_server(review: Review, listener: socket.socket) -> tuple[Any, str]:
    """The server, and its link."""
    token = secrets.token_urlsafe(24)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A page of thumbnails is no overload.
    server = waitress.create_server(create_app(review, token), sockets=[listener], threads=8)
    return server, f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/"


def create_app(review: Review, token: str) -> flask.Flask:
    """The token is in the path and not in a cookie, which the browser would send to every port of this machine."""
    app, routes = flask.Flask(__name__, static_folder=None), flask.Blueprint("review", __name__, url_prefix=f"/{token}")
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=1 << 20)
    session, items, refitter = review.session, review.session.items, Refitter(review)
    page = Page(review, refitter)
    side = 2 * min(session.base.predictive.patch_sizes or DEFAULT_PATCH_SIZES)

    @app.before_request
    def guard() -> tuple[str, int] | None:
        request, headers = flask.request, flask.request.headers
        has_token = hmac.compare_digest(request.path.split("/")[1].encode(errors="replace"), token.encode())
        is_own = headers.get("Origin", f"http://{request.host}") == f"http://{request.host}"
        if has_token and is_own and headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin"):
            return None
        return "Paste the link that bayes-llcm review printed into the address bar.", 403

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        response.headers["Cache-Control"] = "private, max-age=3600" if response.mimetype == "image/jpeg" else "no-store"
        return response

    @app.errorhandler(InputError)
    @app.errorhandler(OSError)
    @app.errorhandler(Conflict)
    def refuse(error: Exception) -> tuple[dict[str, str], int]:
        status = 409 if isinstance(error, Conflict) else 404 if isinstance(error, UnreadableImage) else 400
        return {"error": str(error)}, status

    @routes.get("/")
    @routes.get("/<name>")
    def static(name: str = "index.html") -> flask.Response:
        return flask.send_from_directory(_STATIC, name, mimetype=_TYPES.get(Path(name).suffix))

    @routes.get("/<any(photo, thumbnail):view>/<int:item>")
    def image(view: str, item: int) -> flask.Response:
        if item >= len(items) or (photo := session.photo(item)) is None:
            flask.abort(404)
        place = items.places[item].tolist()
        content = pictures.whole(photo, place) if view == "photo" else pictures.thumbnail(photo, place, side)
        return flask.Response(content, mimetype="image/jpeg")

    @routes.get("/cover.csv")
    def cover_file() -> flask.Response:
        with session.lock, tempfile.TemporaryDirectory() as folder:
            review.refresh()
            write_table(path := Path(folder, "cover.csv"), page.cover(flask.request.args.get("by"))[1])
            return flask.Response(path.read_bytes(), mimetype="text/csv")

    @routes.get("/exports/<path:name>")
    def exported_file(name: str) -> flask.Response:
        return flask.send_from_directory((session.folder / "exports").resolve(), name, as_attachment=True)

    actions = Actions(review, page, refitter)
    app.extensions["refitter"] = refitter

    @routes.post(f"/api/<any({', '.join(name for name in vars(Actions) if name[0] != '_')}):action>")
    def act(action: str) -> dict[str, Any]:
        with session.lock:
            review.refresh()
            return getattr(actions, action)()

    @routes.post("/api/export")
    def export() -> dict[str, Any]:
        check_choice("format", form := field("format", str), FORMATS)
        written = exporting.export(review, form, field("machine_labels", str | None) or session.options.machine_labels)
        files = sorted(path.name for path in written.folder.iterdir())
        return {"lines": written.lines, "folder": written.folder.name, "files": files}

    app.register_blueprint(routes)
    return app
