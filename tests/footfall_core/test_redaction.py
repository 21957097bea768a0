"""A URI's user information and query reach its server, and no file, message or log."""

import base64
import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

import footfall
from footfall_core.errors import StorageUnavailableError
from footfall_core.redaction import redact
from footfall_core.storage.path import StoragePath

USER_INFO = "SECRETUSER:SECRETPASS@SECRETWORD"
EVENT_ROWS = "".join(f"u{index % 5},i{index % 7},{index}\n" for index in range(70))
DOMAIN_ROWS = "".join(f"i{index},d{index % 2}\n" for index in range(7))
FILES = {
    "/events.csv": f"user,item,time\n{EVENT_ROWS}u,i,n/a\n",
    "/domains.csv": f"item,domain\n{DOMAIN_ROWS}",
}


class AuthenticatingHandler(BaseHTTPRequestHandler):
    """Serves `FILES`. For a path such as /503, HEAD succeeds and GET fails with that status."""

    def do_HEAD(self):
        path, _, query = self.path.partition("?")
        expected_header = f"Basic {base64.b64encode(USER_INFO.encode()).decode()}"
        status = int(path[1:]) if path[1:].isdigit() and self.command == "GET" else 200
        if query != "SECRETTOKEN" or self.headers["Authorization"] != expected_header:
            status = 401
        body = FILES.get(path, "unavailable").encode()
        total_size = len(body)
        byte_range = self.headers.get("Range", f"bytes=0-{total_size - 1}").removeprefix("bytes=")
        start, end = map(int, byte_range.split("-"))
        body = body[start : end + 1]
        self.send_response(206 if status == 200 and "Range" in self.headers else status)
        self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{total_size}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "0")
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def host():
    with ThreadingHTTPServer(("127.0.0.1", 0), AuthenticatingHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("http://me:pass@word@host/a.csv", "http://host/a.csv"),
        ("http://me@mail.test:pass@host:80/a.csv?token", "http://host:80/a.csv"),
        ("http://me:pa/s?s#[@host/a.csv?to@ken", "http://host/a.csv"),
        ("http://host?token", "http://host"),
        ("http://[::1]:80/a?token", "http://[::1]:80/a"),
        ("url='http://host/a?to'ken'. Retry", "url='http://host/a'. Retry"),
        ("s3://bucket/a,http://me:pass@host/b", "s3://bucket/a,http://host/b"),
        ("http://host:80/day@1/a#2.csv: is it file:///a?", "http://host:80/day@1/a#2.csv: is it file:///a"),
        ("/logs/me:you@home/a?b.csv", "/logs/me:you@home/a?b.csv"),
    ],
)
def test_redact_removes_user_info_and_query(text, expected):
    assert redact(text) == expected


@given(st.text("ab:@ %'!=&"), st.text("ab:@ /?#='"))
def test_storage_path_text_has_no_user_info_or_query(user_info, query):
    filesystem = StoragePath.from_uri("http://127.0.0.1").fs
    path = StoragePath(filesystem, f"http://{user_info}@127.0.0.1/a b.csv?{query}")
    assert str(path) == "http://127.0.0.1/a b.csv"
    assert repr(path) == "StoragePath('http://127.0.0.1/a b.csv')"


@pytest.mark.parametrize("status", [403, 503])
def test_read_error_and_log_have_no_secret(host, caplog, status):
    path = StoragePath.from_uri(f"http://{USER_INFO}@{host}/{status}?SECRETTOKEN")
    expected_message = f"Cannot reach http://{host}/{status}: {status}"
    with pytest.raises(StorageUnavailableError, match=expected_message) as error, path.open() as stream:
        stream.read()
    assert "SECRET" not in "".join(traceback.format_exception(error.value)) + caplog.text
    assert "Authorization" not in caplog.text


def test_prepare_stores_and_prints_no_secret(spark, host, tmp_path, capsys):
    events_uri = f"http://{USER_INFO}@{host}/events.csv?SECRETTOKEN"
    domains_uri = f"http://{USER_INFO}@{host}/domains.csv?SECRETTOKEN"
    footfall.prepare(events_uri, out=tmp_path, max_bad_rows=1, domains={"file": domains_uri})
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    bad_row = json.loads((tmp_path / manifest["bad_row_files"][0]["name"]).read_text())
    assert manifest["inputs"][0]["name"] == bad_row["file"] == f"http://{host}/events.csv"
    assert manifest["settings"]["domains"]["file"] == f"http://{host}/domains.csv"
    assert "SECRET" not in json.dumps(manifest) + "".join(capsys.readouterr())
