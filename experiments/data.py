"""The papers' data sets: read from a folder, or downloaded once and checked by hash."""

import gzip
import hashlib
import os
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes, load_digits

from peerfuse._files import write_whole
from peerfuse._types import Array
from peerfuse.errors import InputError, one_line
from peerfuse.tables.files.read import read_table

PROTEIN_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/00265/CASP.csv"
PROTEIN_HASH = "sha256:4277cfcb4e91a181746cbc654f001b57951c9e6a80f4f795fdb5c807e0848f40"
MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
MNIST_HASHES = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
MAX_DOWNLOAD = 64 << 20


def fetch(name: str, url: str, digest: str, data_dir: Path | None) -> Path:
    """With `data_dir`, nothing is downloaded."""
    algorithm, wanted = digest.split(":")
    if data_dir is not None:
        if not (data_dir / name).is_file():
            raise InputError(f"there is no {data_dir / name}; get it from {url}, or leave out --data-dir")
        return data_dir / name
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "peerfuse", name)
    if path.is_file() and hashlib.new(algorithm, path.read_bytes()).hexdigest() == wanted:
        return path
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            data = response.read(MAX_DOWNLOAD)
    except OSError as error:
        raise InputError(
            f"can't download {url} ({one_line(error)}); put it at DIR/{name} and give --data-dir DIR"
        ) from None
    if hashlib.new(algorithm, data).hexdigest() != wanted:
        raise InputError(f"{url} is not the expected file; put a good copy at DIR/{name} and give --data-dir DIR")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, data)
    return path


def regression_data(name: str, data_dir: Path | None = None) -> tuple[pd.DataFrame, pd.Series]:
    if name == "diabetes":
        x, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        return x, y
    if name == "protein":
        table, target = read_table(fetch("protein.csv", PROTEIN_URL, PROTEIN_HASH, data_dir)), "RMSD"
    elif data_dir is None:
        raise InputError("AIMPEAK has no known licence, so it is never downloaded; give --data-dir with aimpeak.csv")
    else:
        table, target = read_table(data_dir / "aimpeak.csv"), "speed"
    return table.frame.drop(columns=table.column(target)), table.frame[table.column(target)]


def images(name: str, data_dir: Path | None = None) -> tuple[Array, Array, Array, Array]:
    """Training rows and labels, and test rows and labels."""
    if name == "digits":
        x, y = load_digits(return_X_y=True)
        train, test = np.split(np.random.default_rng(0).permutation(len(x)), [1400])
        return x[train] / 16, y[train], x[test] / 16, y[test]
    parts = []
    for file, digest in MNIST_HASHES.items():
        data = gzip.decompress(fetch(f"mnist/{file}", MNIST_URL + file, digest, data_dir).read_bytes())
        parts.append(
            np.frombuffer(data, np.uint8, offset=16).reshape(-1, 784)
            if "images" in file
            else np.frombuffer(data, np.uint8, offset=8)
        )
    return parts[0], parts[1], parts[2], parts[3]
