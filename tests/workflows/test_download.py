import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

import bayes_llcm as bl


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves tmp_path/served on loopback. Yields its address, and the paths that were asked for."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "served").mkdir()
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", asked
        running.shutdown()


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
