"""Arrow's real GCS client, against a listing on loopback of objects that have no folder markers."""

from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlparse

import pytest

from graphreact_ray.errors import StorageError
from graphreact_ray.storage import Folder
from tests.support import http_server, send_json

OBJECTS = ["run/run.json", "run/cascade/round-1/predictions/part-000000.parquet", "run/cascade/summary.json"]


class Bucket(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlparse(self.path)
        query = {name: values[0] for name, values in parse_qs(address.query).items()}
        name = unquote(address.path.partition("/o/")[2])
        if name:
            return send_json(self, 200, described(name)) if name in OBJECTS else send_json(self, 404, {})
        prefix = query.get("prefix", "")
        below = [name.removeprefix(prefix) for name in OBJECTS if name.startswith(prefix)]
        folders = {rest.partition("/")[0] for rest in below if "/" in rest and "delimiter" in query}
        items = [described(prefix + rest) for rest in below if rest.partition("/")[0] not in folders]
        send_json(self, 200, {"items": items, "prefixes": [f"{prefix}{folder}/" for folder in folders]})

    def do_POST(self):
        send_json(self, 403, {"error": {"code": 403, "message": "No right to create objects"}})


class Unavailable(BaseHTTPRequestHandler):
    def do_GET(self):
        send_json(self, 503, {})


def described(name):
    return {"bucket": "bucket", "name": name, "size": "1"}


def test_a_folder_that_is_only_a_prefix_is_listed():
    with http_server(Bucket) as address:
        options = f"scheme=http&endpoint_override={address.removeprefix('http://')}&retry_limit_seconds=1"
        run = Folder(f"gs://anonymous@bucket/run?{options}")
        assert (run.names(), (run / "cascade").names()) == (["cascade", "run.json"], ["round-1", "summary.json"])


def test_a_refused_upload_raises():
    with http_server(Bucket) as address, pytest.raises(StorageError, match="Permission denied"):
        Folder(f"gs://anonymous@bucket/run?scheme=http&endpoint_override={address[7:]}").write_text("file", "text")


@pytest.mark.slow
@pytest.mark.timeout(120)
def test_a_store_that_stays_unavailable_is_given_up():
    """Arrow takes missing credentials for this too, and by itself tries for 15 minutes."""
    with http_server(Unavailable) as address, pytest.raises(StorageError, match="your credentials"):
        Folder(f"gs://anonymous@bucket/run?scheme=http&endpoint_override={address[7:]}").exists("run.json")
