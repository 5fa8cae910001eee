import io
import threading
import time
from contextlib import contextmanager
from email.utils import formatdate
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image

import bayes_llcm as bl
from bayes_llcm.datasets import fetching


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves tmp_path/served on loopback. Yields its address, and the paths that were asked for."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "served").mkdir()
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with serving(partial(Handler, directory=tmp_path / "served")) as address:
        yield address, asked


@pytest.fixture
def download_from(cli, tmp_path, monkeypatch):
    """Downloads from a mock on loopback. `answer` turns a request's number and path into a status and headers."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(fetching, "BACKOFF_SECONDS", 0.001)
    Image.new("RGB", (4, 4)).save(picture := io.BytesIO(), "png")

    def run(answer, count, status=0, as_proxy=False):
        asked, lock = [], threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with lock:
                    asked.append((time.monotonic(), self.path))
                    number = len(asked) - 1
                code, headers = answer(number, self.path)
                self.send_response_only(code)
                for name, value in ({"Content-Length": len(picture.getvalue())} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(picture.getvalue())

        with serving(Handler) as address:
            if as_proxy:
                monkeypatch.setenv("no_proxy", "")
                monkeypatch.setenv("http_proxy", address)
            lines = [f"{number}.png,{address}/{number}.png" for number in range(count)]
            (tmp_path / "t.csv").write_text("\n".join(["image,url", *lines]))
            return cli("download", tmp_path / "t.csv", "--images", tmp_path / "images", status=status), asked

    return run


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("point.media.key,label.name,point.media.deployment.key,point.media.path_best", "{name},x,../dive,{url}"),
        ("dataset,site,image,partition,substrate,url", "Côte,a/b,{name},train,[0],{url}"),
    ],
)
def test_a_download_resumes_and_is_then_found(cli, server, tmp_path, header, row):
    address, asked = server
    Image.new("RGB", (4, 4)).save(tmp_path / "served/a 1.png")
    (tmp_path / "served/b.png").write_text("<html>Sign in</html>")
    lines = [row.format(name=name, url=f"{address}/{name}.png") for name in ("a 1", "b")]
    (tmp_path / "t.csv").write_text("\n".join([header, *lines]), "utf-8")
    arguments = ["download", tmp_path / "t.csv", "--images", tmp_path / "images"]
    cli("inspect", tmp_path / "t.csv")
    assert not asked
    assert "b.png: empty, or not an image" in cli(*arguments, status=1).stderr
    Image.new("RGB", (4, 4)).save(tmp_path / "served/b.png")
    cli(*arguments)
    assert sorted(asked) == ["/a%201.png", "/b.png", "/b.png"]
    assert len(bl.load_dataset(tmp_path / "t.csv", images=tmp_path / "images")) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["images", "served", "t.csv"]


def test_only_web_addresses_are_fetched(cli, tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "private.png")
    (tmp_path / "t.csv").write_text(f"image,url\na.png,{(tmp_path / 'private.png').as_uri()}")
    assert "not an http" in cli("download", tmp_path / "t.csv", "--images", tmp_path / "images", status=1).stderr


@pytest.mark.parametrize("as_date", [False, True])
def test_every_thread_honours_one_retry_after(download_from, as_date):
    def answer(number, _):
        if number == 0:
            return 429, {"Retry-After": formatdate(time.time() + 2, usegmt=True) if as_date else 1}
        time.sleep(0.4 * (number < fetching.THREADS))  # These were asked for before the refusal was known.
        return 200, {}

    result, asked = download_from(answer, 12)
    assert ("Downloaded 12" in result.stdout, len(asked)) == (True, 13)
    assert min(when for when, _ in asked[fetching.THREADS :]) - asked[0][0] >= 0.95


@pytest.mark.parametrize(("code", "headers"), [(429, {}), (500, {}), (503, {"Retry-After": "soon"})])
def test_a_passing_fault_is_retried(download_from, code, headers):
    result, asked = download_from(lambda number, _: (code, headers) if number < 3 else (200, {}), 1)
    assert ("Downloaded 1 " in result.stdout, len(asked)) == (True, 4)


@pytest.mark.parametrize(("code", "tries"), [(404, 1), (500, 6)])
def test_urls_that_always_fail_do_not_stop_the_others(download_from, code, tries):
    result, asked = download_from(lambda _, path: (code if int(path[1:-4]) < 15 else 200, {}), 20, status=1)
    assert ("Downloaded 5 " in result.stdout, result.stderr.count(f" {code}"), len(asked)) == (True, 15, 15 * tries + 5)


def test_a_host_that_stays_busy_or_asks_for_hours_is_left_alone(download_from):
    result, asked = download_from(lambda *_: (429, {}), 40, status=1)
    assert "stays busy" in result.stderr
    assert len({path for _, path in asked}) <= 12
    result, asked = download_from(lambda *_: (503, {"Retry-After": 7200}), 40, status=1)
    assert result.stderr.count("a wait of 120 minutes") == 40
    assert len(asked) <= fetching.THREADS


def test_a_redirect_is_followed_and_a_short_answer_is_not_saved(download_from, tmp_path):
    answers = {"/0.png": (302, {"Location": "/moved"}), "/moved": (200, {}), "/1.png": (200, {"Content-Length": 999})}
    download_from(lambda _, path: answers[path], 2, status=1)
    assert [path.name for path in (tmp_path / "images").iterdir()] == ["0.png"]


def test_a_transfer_that_was_cut_short_is_tried_again(download_from):
    result, asked = download_from(lambda number, _: (200, {"Content-Length": 999} if number < 2 else {}), 1)
    assert ("Downloaded 1 " in result.stdout, len(asked)) == (True, 3)


def test_a_redirect_may_not_ask_for_hours_or_go_on_for_ever(download_from):
    result, asked = download_from(lambda *_: (302, {"Location": "/later", "Retry-After": 7200}), 1, status=1)
    assert ("a wait of 120 minutes" in result.stderr, len(asked)) == (True, 1)
    assert len(download_from(lambda *_: (302, {"Location": "/again"}), 1, status=1)[1]) == 11


@pytest.mark.parametrize("case", ["no-photo", "page-url", "same-names"])
def test_inaturalists_photos_are_fetched_and_a_missing_one_alone_again(cli, server, tmp_path, case):
    (address, asked), images = server, tmp_path / "images"
    for number in range(41, 45):
        (folder := tmp_path / f"served/photos/{number}").mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(folder / "medium.jpg")
    lines = (Path(__file__).parents[1] / f"data/cases/inaturalist-{case}.csv").read_text()
    (table := tmp_path / "t.csv").write_text(lines.replace("http://127.0.0.1:8000", address))
    assert "Downloaded 4 " in cli("download", table, "--images", images).stdout
    (images / "photos/43/medium.jpg").unlink()
    assert bl.inspect_dataset(table, images=images).missing_images == 1
    cli("download", table, "--images", images)
    assert asked[4:] == ["/photos/43/medium.jpg"]


def test_the_systems_proxy_is_used(download_from):
    _, asked = download_from(lambda *_: (200, {}), 1, as_proxy=True)
    assert asked[0][1].startswith("http://127.0.0.1")  # Only a proxy is sent the whole URL.


def test_a_file_that_appears_meanwhile_is_not_replaced(download_from, tmp_path):
    def answer(*_):
        (tmp_path / "images/0.png").write_text("mine")
        return 200, {}

    assert "left as it is" in download_from(answer, 1, status=1)[0].stderr
    assert (tmp_path / "images/0.png").read_text() == "mine"


def test_a_table_may_be_in_fractions_and_a_second_url_is_mentioned(cli, server, tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "served/b.png")
    rows = [f"a.png,0.5,0.25,{server[0]}/{name}.png" for name in "abb"]
    (tmp_path / "t.csv").write_text("\n".join(["image,x,y,url", *rows]))
    said = cli("download", tmp_path / "t.csv", "--images", tmp_path / "images", "--fractions").stderr
    assert ("several URLs, of which one is fetched: 1, such as a.png" in said, server[1]) == (True, ["/b.png"])


def test_a_table_is_read_in_the_given_encoding_and_an_idle_flag_is_named(cli, server, tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "served/a.png")
    (tmp_path / "t.csv").write_text(f"url,kind,image\n{server[0]}/a.png,x,риф.png", "cp1251")
    flags = ["--images", tmp_path / "images", "--encoding", "cp1251", "--label-column", "kind"]
    assert "--label-column changes nothing" in cli("download", tmp_path / "t.csv", *flags, status=2).stderr
    cli("download", tmp_path / "t.csv", *flags[:-2])
    assert (tmp_path / "images/риф.png").is_file()


@pytest.mark.parametrize("file", ["medium.", "T10:30.png"])
def test_images_named_by_their_addresses_are_fetched_once_under_a_name_that_any_system_takes(
    cli, server, tmp_path, file
):
    address, asked = server
    Image.new("RGB", (4, 4)).save(tmp_path / "served" / file, "png")
    (tmp_path / "t.csv").write_text(f"url,image,label\n{address}/page,{address}/{file},P")
    for _ in range(2):
        cli("download", tmp_path / "t.csv", "--images", tmp_path / "images")
    assert (asked, len(bl.load_dataset(tmp_path / "t.csv", images=tmp_path / "images"))) == ([f"/{file}"], 1)
