"""Published layouts, served from loopback. No test reaches the real hosts."""

import gzip
import hashlib
import json
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.datasets.download import download
from graphreact_ray.errors import InputError
from tests.datasets.reading import read, write
from tests.scripted import ScriptedEngine
from tests.support import ROOT, http_server, real_source


@pytest.fixture
def mirror(tmp_path):
    """A folder, its address, and the requests made. The first reply for each file breaks off halfway."""
    (folder := tmp_path / "mirror").mkdir()
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not (path := folder / self.path[1:]).exists():
                return self.send_error(404)
            content, start = path.read_bytes(), int(self.headers.get("Range", "=0-").split("=")[1][:-1])
            requests.append((path.name, start))
            self.send_response(206 if start else 200)
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start:] if start else content[: len(content) // 2])

    with http_server(Handler) as address:
        yield folder, address, requests


def pack(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode(), 1))


def small_products(root):
    files = {
        "raw/node-label": "0\n1\n2\n3\n",
        "raw/edge": "0,1\n2,3\n",
        "raw/num-node-list": "4\n",
        "raw/num-edge-list": "2\n",
        "split/sales_ranking/train": "0\n",
        "split/sales_ranking/valid": "1\n",
        "split/sales_ranking/test": "3\n2\n",
        "mapping/nodeidx2asin": "node idx,asin\n0,0012\n1,B1\n2,12\n3,B3\n",
        "mapping/labelidx2productcategory": 'label idx,product category\n0,"Patio, Lawn"\n1,\n2,D&#233;cor\n3,#5\n',
    }
    for name, text in files.items():
        pack(root / f"{name}.csv.gz", text)
    return root


def test_products_text_is_asked_for_and_then_joined(mirror, tmp_path):
    served, address, requests = mirror
    shutil.make_archive(served / "products", "zip", small_products(tmp_path / "ogb" / "products").parent)
    settings = (f"source.folder={tmp_path}/raw", f"source.mirror={address}")
    with pytest.raises(InputError, match=rf"trn\.json\.gz.*Put them in {tmp_path}/raw"):
        read("ogbn-products", *settings)
    assert requests == []
    pack(tmp_path / "raw/trn.json.gz", json.dumps({"uid": "B3", "title": "Nuts &amp; bolts", "content": "Steel"}))
    pack(tmp_path / "raw/tst.json.gz", json.dumps({"uid": "0012", "title": "Hose\n", "content": ""}))
    graph = read("ogbn-products", *settings)
    assert (graph.titles, graph.splits) == (["Hose", "", "", "Nuts & bolts"], ["train", "valid", "test", "test"])
    assert graph.labels == graph.classes == ["Patio, Lawn", "Unnamed category 1", "Décor", "Unnamed category 3"]
    assert graph.edges == [(0, 1), (2, 3)]


def test_products_with_pyg_text_and_the_real_class_names(tmp_path):
    root = small_products(tmp_path / "ogbn_products")
    shutil.copy(real_source("ogb_layout") / "ogbn_products/mapping/labelidx2productcategory.csv.gz", root / "mapping")
    pack(root / "raw/node-text.csv.gz", 'text\none\n\n"th\nree"\nfour\n')
    graph = read(root)
    assert graph.texts == ["one", "", "th\nree", "four"]
    assert (len(graph.classes), graph.classes[45]) == (47, "Furniture & Décor")


@pytest.mark.slow
def test_the_products_job_prepares_a_missing_graph(mirror, tmp_path):
    words = [
        f"graph={tmp_path}/graph",
        f"out={tmp_path}/run",
        f"source.folder={tmp_path}",
        f"source.mirror={mirror[1]}",
    ]
    done = subprocess.run([sys.executable, ROOT / "jobs/eval_products.py", *words], capture_output=True, text=True)
    assert done.returncode == 1
    assert "node-text.csv.gz" in done.stderr


@pytest.mark.slow
def test_arxiv_from_the_real_mapping_files_twice_with_no_standard_input(cluster, mirror, tmp_path):
    served, address, requests = mirror
    root = shutil.copytree(
        real_source("ogb_layout") / "ogbn_arxiv", tmp_path / "ogb/arxiv", copy_function=shutil.copyfile
    )
    (root / "raw").chmod(0o755)
    pack(root / "raw/edge.csv.gz", "0,1\n1,169342\n")
    shutil.make_archive(served / "arxiv", "zip", root.parent)
    lines = gzip.decompress((root / "mapping/nodeidx2paperid.csv.gz").read_bytes()).decode().splitlines()
    papers = [line.split(",")[1] for line in lines[1:]]
    pack(
        served / "titleabs.tsv.gz",
        "titleabs.tsv\0\0" + "".join(f'{p}\t"On {p}\tAbstract\n' for p in [*papers[:0:-1], "1"]) + "\0\0",
    )
    settings = [
        f"source.folder={tmp_path}/raw",
        f"source.mirror={address}",
        f"ray.address={cluster.address}",
        "index.lists=8",
    ]
    code = f"""import os, logging, numpy, graphreact_ray as gr
os.close(0)
logging.basicConfig(level="INFO")
for _ in range(2):
    vectors = numpy.random.default_rng(0).random((169343, 2))
    gr.prepare("ogbn-arxiv", "{tmp_path}/graph", *{settings}, embeddings=vectors)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.count("Found text for 169,342 of 169,343 nodes") == 2, done.stderr
    assert (done.returncode, [bool(start) for _, start in requests]) == (0, [False, True, False, True])
    facts = gr.info(tmp_path / "graph")
    assert facts["splits"] == {"train": 90941, "valid": 29799, "test": 48603}
    assert (facts["classes"][0], len(facts["classes"])) == ("Numerical Analysis", 40)
    run = gr.run(
        tmp_path / "graph",
        tmp_path / "run",
        "policy.name=direct",
        "select.split=test",
        "select.limit=200",
        engine=ScriptedEngine,
    )
    assert run.metrics["ogb"] == {"test": pytest.approx(run.metrics["accuracy"])}
    assert run.spec.config.domain.label == "arXiv subject"


def test_a_download_that_fails_or_is_damaged_says_what_to_do(mirror, tmp_path):
    served, address, _ = mirror
    with pytest.raises(InputError, match=rf"404.*put it at {tmp_path}/file"):
        download(f"{address}/absent", tmp_path / "file", None)
    archive = shutil.make_archive(served / "products", "zip", small_products(tmp_path / "products"))
    (served / "products.zip").write_bytes(np.fromfile(archive, np.uint8)[:-200].tobytes())
    pack(tmp_path / "raw/node-text.csv.gz", "text\n")
    with pytest.raises(InputError, match=r"products\.zip.*delete it"):
        read("ogbn-products", f"source.folder={tmp_path}/raw", f"source.mirror={address}")


def test_a_download_is_checked_against_its_published_hash_and_version(tmp_path):
    served = {"content": b"old version", "date": "Monday", "sha256": hashlib.sha256(b"new version").hexdigest()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/file":
                self.send_response(302)
                self.send_header("Location", "/blob")
                self.send_header("X-Linked-ETag", f'"{served["sha256"]}"')
                return self.end_headers()
            is_same = self.headers.get("If-Range", served["date"]) == served["date"]
            start = int(self.headers.get("Range", "=0-").split("=")[1][:-1]) if is_same else 0
            starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Range", f"bytes {start}-10/11")
            self.send_header("Content-Length", str(11 - start))
            self.send_header("Last-Modified", served["date"])
            self.end_headers()
            content = served["content"][start : 3 if served["date"] == "Monday" else 11]
            served.update(content=b"new version", date="Tuesday")
            self.wfile.write(content)

    starts = []
    with http_server(Handler) as address:
        assert download(f"{address}/file", tmp_path / "good", None).read_bytes() == b"new version"
        assert starts == [0, 0]
        served["sha256"] = "0" * 64
        with pytest.raises(InputError, match="SHA-256 is not the published one"):
            download(f"{address}/file", tmp_path / "bad", None)
    assert [path.name for path in tmp_path.iterdir()] == ["good"]


def test_cs_tag(mirror, tmp_path):
    rows = 'Rome,Description: Legions; Title: SPQR,1,0,"[1, 2]"\nAsia,Silk,0,1,[]\nRome,Baths,1,2,[0]\n'
    write(mirror[0], History_csv="category,text,label,node_id,neighbour\n" + rows)
    graph = read("history", f"source.folder={tmp_path}/raw", f"source.mirror={mirror[1]}")
    assert (graph.titles[0], graph.texts, graph.labels) == (
        "SPQR",
        ["Legions", "Silk", "Baths"],
        ["Rome", "Asia", "Rome"],
    )
    assert graph.edges == [("0", "1"), ("0", "2")]


def test_cora_from_local_files(tmp_path):
    with pytest.raises(InputError, match=r"cora-classify\.tar\.gz"):
        read("cora70", f"source.folder={tmp_path}")
    root = write(
        tmp_path / "cora",
        papers="1\thttp:##a\t<title>\n1\thttp:##a2\n2\thttp:##B\n3\thttp:##c\n",
        classifications="http:##a2\t/Networking/Routing/\nhttp:##b\t/Operating_Systems/Realtime/\n\n",
        citations="1\t2\n1\t3\n",
    )
    (write(root / "extractions") / "http_##a2").write_text("URL: x\nTitle: Paths: a study\nAbstract: Short ones\n")
    graph = read("cora70", f"source.folder={tmp_path}")
    assert (graph.titles, graph.edges) == (["Paths: a study", ""], [("1", "2")])
    assert graph.labels == ["Networking, Routing", "Operating Systems, Realtime"]
