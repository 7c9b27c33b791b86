"""Published benchmarks by name. Each has its wording in the preset of the same name."""

from pathlib import Path

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.datasets import cora
from graphreact_ray.datasets.cstag import read_cstag
from graphreact_ray.datasets.download import download, unpack
from graphreact_ray.datasets.ogb import read_ogb
from graphreact_ray.datasets.plain import read_folder
from graphreact_ray.datasets.pyg import load_fields, read_data
from graphreact_ray.datasets.source import Source
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder, cache_folder
from graphreact_ray.tables.reader import Reader

_HUB = "https://huggingface.co/datasets"
_CSTAG = {"children": "Children", "history": "History", "photo": "Photo", "sports": "Fitness", "computer": "Computers"}
_CORA_URL = "https://people.cs.umass.edu/~mccallum/data/cora-classify.tar.gz"
NAMES = ("ogbn-products", "ogbn-arxiv", "pubmed", *_CSTAG, "cora70")
_ALIASES = {"arxiv": "ogbn-arxiv", "products": "ogbn-products", "computers": "computer", "fitness": "sports"}


def published_name(word: str) -> str | None:
    name = _ALIASES.get(word.lower(), word.lower().replace("_", "-"))
    return name if name in NAMES else None


def read_published(name: str, config: SourceConfig, reader: Reader) -> Source:
    """Files are looked for in `source.folder`, and downloaded there if they are missing."""
    place = Folder(config.folder or cache_folder() / "datasets" / name)
    if not place.is_local:
        raise InputError(
            f"source.folder={place} must be on the disk of the machine that runs `prepare`. Copy it there."
        )
    folder = Path(place.path())
    if name.startswith("ogbn-"):
        return read_ogb(name.removeprefix("ogbn-"), folder, config.mirror)
    if name == "pubmed":
        path = download(f"{_HUB}/xxwu/LLMNodeBed/resolve/main/pubmed.pt", folder / "pubmed.pt", config.mirror)
        return read_data(load_fields(path, str(path)), str(path), None)
    if name in _CSTAG:
        inner = "{0}/{0}.csv".format(_CSTAG[name])
        path = folder / inner if (folder / inner).exists() else folder / Path(inner).name
        download(f"{_HUB}/Sherirto/CSTAG/resolve/main/{inner}", path, config.mirror)
        return read_cstag(Folder(path.parent), path.name, reader)
    if any(folder.glob("nodes*")):
        return read_folder(place, config, reader)
    archive = folder / "cora-classify.tar.gz"
    if archive.exists():
        return cora.read_cora(unpack(archive, folder / "unpacked"))
    for root in (folder, folder / "cora"):
        if (root / "classifications").exists():
            return cora.read_cora(root)
    raise InputError(f"cora70 is read from local files. Get {_CORA_URL} and put it in {folder}, or set source.folder.")
