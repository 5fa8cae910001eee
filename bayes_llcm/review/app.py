"""The web application. Every address starts with a secret token, and only its own page may call it."""

import hmac
from functools import lru_cache
from pathlib import Path
from typing import Any

import flask

from bayes_llcm.data.images import UnreadableImage
from bayes_llcm.data.patches import DEFAULT_PATCH_SIZES
from bayes_llcm.errors import InputError, check_choice
from bayes_llcm.review import auditing, exporting, pictures
from bayes_llcm.review.page import Page
from bayes_llcm.review.refitting import Refitter
from bayes_llcm.review.session import QUEUES, Session
from bayes_llcm.review.store import Conflict
from bayes_llcm.workflows.outputs import FORMATS

_STATIC = Path(__file__).with_name("static")
# By name, since Windows can have .js registered as plain text.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(session: Session, token: str) -> flask.Flask:
    """The token is in the path and not in a cookie, which the browser would send to every port of this machine."""
    app, routes = flask.Flask(__name__, static_folder=None), flask.Blueprint("review", __name__, url_prefix=f"/{token}")
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=1 << 20)
    page, refitter, items = Page(session), Refitter(session), session.items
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

    @lru_cache(1024)
    def thumbnail(item: int) -> bytes:
        photo = session.photo(item)
        assert photo is not None
        return pictures.thumbnail(photo, items.places[item].tolist(), side)

    @routes.get("/<any(photo, thumbnail):view>/<int:item>")
    def image(view: str, item: int) -> flask.Response:
        if item >= len(items) or (photo := session.photo(item)) is None:
            flask.abort(404)
        x = items.places[item, 0]
        return flask.Response(
            pictures.whole(photo, x == x) if view == "photo" else thumbnail(item), mimetype="image/jpeg"
        )

    def state(first: int | None = None) -> dict[str, Any]:
        queue, skipped = _field("queue", str), [checked(item) for item in _field("skipped", list)]
        check_choice("queue", queue, QUEUES)
        return page.state(queue, skipped, first) | {"refit": {"running": refitter.running, "message": refitter.message}}

    def checked(item: object) -> int:
        if type(item) is not int or not 0 <= item < len(items):
            raise InputError("There is no such item. Reload the page.")
        return item

    def show() -> dict[str, Any]:
        return state(None if (first := _field("first", int | None)) is None else checked(first))

    def answer() -> dict[str, Any]:
        state()  # So that a malformed request is refused before anything is saved.
        pairs = _field("items", list)
        if not pairs or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise InputError("items must be pairs of an item and the answer last seen.")
        seen, label = {checked(item): last for item, last in pairs}, _field("label", str | None)
        if label is None and _field("unsure", bool | None) is not True:
            raise InputError("Give a label, or unsure.")
        return {"batch": session.answer(seen, label, bool(_field("new", bool | None)))} | state()

    def undo() -> dict[str, Any]:
        state()
        undone = session.undo(min(max(_field("batch", int), 0), 2**62))
        return {"undone": len(undone)} | state(next(iter(undone), None))

    def refit() -> dict[str, Any]:
        refitter.start()
        return state()

    actions = {
        "state": show,
        "answer": answer,
        "undo": undo,
        "refit": refit,
        "grid": lambda: {"items": list(map(page.item, session.alike(checked(_field("item", int)))))},
        "cover": lambda: {"cover": auditing.cover(session, by_group=False)},
    }

    @routes.post(f"/api/<any({', '.join(actions)}):action>")
    def act(action: str) -> dict[str, Any]:
        with session.lock:
            session.refresh()
            return actions[action]()

    @routes.post("/api/export")
    def export() -> dict[str, Any]:
        check_choice("format", form := _field("format", str), FORMATS)
        with session.lock:
            session.refresh()
        return {"lines": exporting.export(session, form)}

    app.register_blueprint(routes)
    return app


def _field(name: str, kind: Any) -> Any:
    body = flask.request.get_json()
    if not isinstance(body, dict) or not isinstance(value := body.get(name), kind):
        raise InputError(f"The request's {name} is missing or of the wrong kind. Reload the page.")
    return value
