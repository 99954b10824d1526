"""Public data sets by name, fetched once into the cache."""

import os
from pathlib import Path

from dgnn_fast.data.spool import cache_folder
from dgnn_fast.errors import InputError

MIRROR_VARIABLE = "DGNN_FAST_MIRROR"
_ZENODO = "https://zenodo.org/record/7213796/files"
_SNAP = "https://snap.stanford.edu"
_DGB = "CanParl Contacts enron Flights SocialEvo uci UNtrade UNvote USLegis"
PUBLIC_SETS: dict[str, list[str]] = {
    **{name: [f"{_SNAP}/jodie/{name}.csv"] for name in ("wikipedia", "reddit", "mooc", "lastfm")},
    **{name.lower(): [f"{_ZENODO}/{name}.zip"] for name in _DGB.split()},
    "bitcoin-otc": [f"{_SNAP}/data/soc-sign-bitcoinotc.csv.gz"],
    "bitcoin-alpha": [f"{_SNAP}/data/soc-sign-bitcoinalpha.csv.gz"],
    "collegemsg": [f"{_SNAP}/data/CollegeMsg.txt.gz"],
    "as-733": [f"{_SNAP}/data/as-733.tar.gz"],
    "reddit-hyperlinks": [f"{_SNAP}/data/soc-redditHyperlinks-body.tsv"],
    "elliptic": [
        f"https://data.pyg.org/datasets/elliptic/elliptic_txs_{part}.csv.zip"
        for part in ("features", "edgelist", "classes")
    ],
}


def locate(source: str | os.PathLike[str]) -> Path:
    """A path that exists wins over a public set of the same name."""
    text = os.fspath(source)
    path, name = Path(text).expanduser(), text.lower().replace("_", "-")
    if text == "-" or (text and os.path.exists(path)):  # noqa: PTH110 (Path.exists raises on an overlong name)
        return path
    if name in PUBLIC_SETS:
        return _fetch(name)
    listing = f", nor one of the public sets ({', '.join(PUBLIC_SETS)})"
    raise InputError(f"{text!r} is not a file or a folder{'' if path.suffix else listing}")


def _fetch(name: str) -> Path:
    folder = cache_folder() / name
    paths = [folder / address.rsplit("/", 1)[1] for address in PUBLIC_SETS[name]]
    for address, path in zip(PUBLIC_SETS[name], paths, strict=True):
        if not path.exists():
            mirror = os.environ.get(MIRROR_VARIABLE)
            _download(f"{mirror.rstrip('/')}/{path.name}" if mirror else address, path)
    return paths[0] if len(paths) == 1 else folder


def _download(address: str, path: Path) -> None:
    try:
        import pooch

        # Some hosts refuse the default agent.
        downloader = pooch.HTTPDownloader(timeout=30, headers={"User-Agent": "dgnn_fast"})
        # pooch renames the file into place only once it is whole.
        pooch.retrieve(address, None, path.name, path.parent, downloader=downloader)
    except (ImportError, OSError, ValueError) as error:
        raise InputError(
            f"could not download {address} ({error}); fetch it yourself and give its path, "
            f"or put it at {path}"
        ) from None
    with path.open("rb") as file:
        is_page = file.read(64).lstrip().lower().startswith((b"<!doctype", b"<html"))
    if is_page:  # Kept, a log-in or error page would stand in for the data for good.
        path.unlink()
        raise InputError(
            f"{address} gave a web page, not data; fetch it yourself and give its path"
        )
