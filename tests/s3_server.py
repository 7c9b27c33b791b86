"""A real S3 server on loopback, which logs, lags or refuses: `python -m tests.s3_server PORT DELAY LOG`."""

import contextlib
import logging
import os
import sys
import threading
import time
from pathlib import Path

from graphreact_ray.run.store import SPENT
from graphreact_ray.runtime.lease import LEASE
from graphreact_ray.storage import Folder
from tests.support import background, free_port, is_listening, wait_until

CREDENTIALS = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
# How often a command writes these depends on timing, so counting them would give another point in each run.
UNCOUNTED = (LEASE, SPENT)


@contextlib.contextmanager
def s3_server(log, delay=0.0):
    """Yields a function from a name to a URI on it. Each request waits `delay` seconds."""
    os.environ.update(CREDENTIALS)
    port = free_port()
    with background([sys.executable, "-m", "tests.s3_server", port, delay, log]):
        wait_until(lambda: is_listening(port))
        options = f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
        Folder(f"s3://bucket?{options}&allow_bucket_creation=true").filesystem.create_dir("bucket")
        yield lambda name: f"s3://bucket/{name}?{options}"


def read_requests(log):
    """A (method, path, bytes in the reply) for each request."""
    lines = (line.split("\t") for line in log.read_text().splitlines())
    return [(method, path, int(size)) for method, path, size in lines]


def counted_uploads(log):
    return [path for method, path, _ in read_requests(log) if method == "PUT" and not path.endswith(UNCOUNTED)]


@contextlib.contextmanager
def refusing(log, after=0):
    """The server takes so many more counted uploads, and then none at all. It still deletes, as a full bucket does."""
    left = Path(f"{log}.uploads")
    left.write_text(str(after))
    try:
        yield
    finally:
        left.unlink()


def serve(port, delay, log):
    from moto.server import create_backend_app
    from werkzeug.serving import run_simple

    moto = create_backend_app("s3")
    left, counting = Path(f"{log}.uploads"), threading.Lock()

    def is_refused(request):
        with counting, contextlib.suppress(FileNotFoundError):
            if request["REQUEST_METHOD"] == "PUT":
                count = int(left.read_text())
                if not request["PATH_INFO"].endswith(UNCOUNTED):
                    with left.open("r+") as file:
                        file.write(f"{count - 1:<12}")
                return count <= 0

    def app(request, start_reply):
        def logged(status, headers):
            size = dict(headers).get("Content-Length", 0) if request["REQUEST_METHOD"] == "GET" else 0
            with open(log, "a") as file:
                file.write(f"{request['REQUEST_METHOD']}\t{request['PATH_INFO']}\t{size}\n")
            return start_reply(status, headers)

        time.sleep(float(delay))
        if is_refused(request):
            logged("403 Forbidden", [("Content-Type", "application/xml")])
            return [b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"]
        return moto(request, logged)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    run_simple("127.0.0.1", int(port), app, threaded=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
