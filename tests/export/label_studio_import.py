"""Imports our export into the real Label Studio, and reads its export back. The test suite does not run it.

    python -m venv STUDIO && STUDIO/bin/pip install label-studio
    python tests/export/label_studio_import.py STUDIO/bin/label-studio

The server listens on 127.0.0.1 alone, keeps its data in a temporary folder, and has its reporting turned off.
"""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import urllib3
from PIL import Image
from torch import nn

import bayes_llcm as bl

COLOURS = {"kelp": (40, 160, 40), "éponge": (200, 80, 40)}
CHOICES = "".join(f'<Choice value="{name}"/>' for name in COLOURS)
TEMPLATE = f'<View><Image name="image" value="$image"/><Choices name="choice" toName="image">{CHOICES}</Choices></View>'
OFFLINE = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "FEATURE_FLAGS_OFFLINE": "true",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
}


def export_flat_folder(root):
    """Draws photos, fits a model to them, and returns the file of tasks."""
    (root / "photos").mkdir()
    lines, picker = ["image,label,site,date"], np.random.default_rng(0)
    for number in range(12):
        label, name = list(COLOURS)[number % 2], f"récif {number} & co.png"
        pixels = picker.normal(COLOURS[label], 20, (16, 16, 3)).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(root / "photos" / name)
        lines.append(f"{name},{label},site {number // 2},2031-03-{number + 1:02}")
    (table := root / "photos/labels.csv").write_text("\n".join(lines), "utf-8")
    model = bl.fit_survey(table, backbone=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), members=5).predictive
    bl.predict_survey(model, table, out=root / "tasks.json", format="label-studio")
    return root / "tasks.json"


@contextmanager
def label_studio(program, root):
    """Yields a function that makes a request, and returns the status and the content."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex(20)
    settings = OFFLINE | {"LOCAL_FILES_SERVING_ENABLED": "true", "LOCAL_FILES_DOCUMENT_ROOT": str(root)}
    settings |= {"BASE_DATA_DIR": str(root / "studio"), "ENABLE_LEGACY_API_TOKEN": "true"}
    settings = {f"LABEL_STUDIO_{name}": value for name, value in settings.items()}
    settings |= {name: str(root) for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME")} | {"PATH": os.environ["PATH"]}
    command = [program, "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", str(port)]
    command += [
        "--username",
        "user@example.org",
        "--password",
        token,
        "--user-token",
        token,
        "--enable-legacy-api-token",
    ]
    pool = urllib3.HTTPConnectionPool("127.0.0.1", port, headers={"Authorization": f"Token {token}"}, retries=False)

    def request(path, content=None):
        headers = {**pool.headers, "Content-Type": "application/json"}
        body = None if content is None else json.dumps(content)
        response = pool.request("POST" if body else "GET", path, body=body, headers=headers)
        return response.status, response.data

    with (root / "log").open("w") as log, subprocess.Popen(command, env=settings, stdout=log, stderr=log) as server:
        try:
            while True:
                assert server.poll() is None, (root / "log").read_text()
                try:
                    request("/health")
                    break
                except urllib3.exceptions.HTTPError:
                    time.sleep(1)
            yield request
        finally:
            server.terminate()


def check(request, root, tasks):
    def api(path, content=None):
        status, answer = request(f"/api/{path}", content)
        assert status in (200, 201), (path, status, answer)
        return json.loads(answer)

    print("Label Studio", api("version")["release"])
    project = api("projects", {"title": "reef", "label_config": TEMPLATE})["id"]
    refused, _ = request("/api/storages/localfiles", {"project": project, "path": str(root)})
    print("The document root itself as a storage:", refused)
    api("storages/localfiles", {"project": project, "path": str(root / "photos")})
    imported = api(f"projects/{project}/import", tasks)
    assert (imported["task_count"], imported["prediction_count"]) == (len(tasks), len(tasks)), imported
    for task in tasks:
        assert request(task["data"]["image"]) == (200, (root / "photos" / task["data"]["item"]).read_bytes())
    print(f"Imported {len(tasks)} tasks with their predictions, and every photo is served.")

    export = f"projects/{project}/export?exportType=JSON&download_all_tasks=true"
    first = min(api(export), key=lambda task: task["id"])
    api(f"tasks/{first['id']}/annotations", {"result": tasks[1]["predictions"][0]["result"]})
    (root / "export.json").write_text(json.dumps(api(export)))
    data = bl.load_dataset(root / "export.json", images=root / "photos")
    assert (data.labels.tolist(), data.items[0].path.name) == (["éponge"], tasks[0]["data"]["item"])
    assert (data.groups.tolist(), data.ids["date"].tolist()) == (["site 0"], ["2031-03-01"])
    print("Its export reads back with the one label that a person gave, and with the table's site and date.")


def main(program):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=bl.ResultWarning):
        root = Path(folder).resolve()
        tasks = json.loads(export_flat_folder(root).read_text())
        with label_studio(program, root) as request:
            check(request, root, tasks)


if __name__ == "__main__":
    main(*sys.argv[1:])
