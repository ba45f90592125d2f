import functools
import gzip
import hashlib
import http.server
import os
import pickle
import shutil
import socket
import tarfile
import threading
from dataclasses import replace

import numpy as np
import pytest
from mlxtend.data import mnist_data

from harness import HarnessError
from harness.domains.image.data import cifar, mnist
from harness.domains.image.data.downloads import Download, fetch
from harness.domains.image.data.named import open_dataset
from tests.support import run


@pytest.fixture
def mirror(tmp_path):
    """A folder, the loopback address that serves it, and the paths that were asked for."""
    folder, requests = tmp_path / "mirror", []
    folder.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/", requests
        server.shutdown()


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Downloads go to a loopback port that this test holds and does not listen on."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mirrors = (f"http://127.0.0.1:{closed.getsockname()[1]}/",)
        for name in ("DOWNLOADS", "FASHION_DOWNLOADS"):
            monkeypatch.setattr(mnist, name, [replace(download, mirrors=mirrors) for download in getattr(mnist, name)])
        for name in ("DOWNLOAD", "DOWNLOAD_100"):
            monkeypatch.setattr(cifar, name, replace(getattr(cifar, name), mirrors=mirrors))
        yield


@pytest.mark.integration
def test_mnist_5k_is_a_stratified_partition_of_mlxtends_images(digits):
    assert np.bincount(digits.train.labels).tolist() == [400] * 10
    assert np.bincount(digits.test.labels).tolist() == [100] * 10
    images, labels = mnist_data()
    expected = sorted((image.astype(np.uint8).tobytes(), label) for image, label in zip(images, labels, strict=True))
    splits = (digits.train, digits.test)
    assert sorted((x.tobytes(), y) for s in splits for x, y in zip(s.pixels, s.labels, strict=True)) == expected
    assert (digits.test.inputs(slice(None)).min(), digits.test.inputs(slice(None)).max()) == (0, 1)


def test_a_download_falls_back_to_the_next_mirror_and_happens_once(mirror, tmp_path):
    folder, address, requests = mirror
    (folder / "set.gz").write_bytes(b"content")
    download = Download("set.gz", hashlib.md5(b"content").hexdigest(), (f"{address}absent/", address))
    for _ in range(2):
        fetch([download], tmp_path / "data")
    assert (tmp_path / "data" / "set.gz").read_bytes() == b"content"
    assert requests.count("/set.gz") == 1


def test_a_download_with_a_wrong_checksum_leaves_no_file(mirror, tmp_path):
    folder, address, _ = mirror
    (folder / "set.gz").write_bytes(b"cont")
    with pytest.raises(HarnessError, match="checksum"):
        fetch([Download("set.gz", hashlib.md5(b"content").hexdigest(), (address,))], tmp_path / "data")
    assert not list((tmp_path / "data").iterdir())


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("mnist", "t10k-labels-idx1-ubyte.gz"),
        ("fashion_mnist", "fashion_mnist"),
        ("cifar10", "cifar-10-binary"),
        ("cifar100", "cifar-100-python"),
    ],
)
def test_offline_the_error_says_which_file_goes_where(name, file, tmp_path):
    run("train", f"dataset={name}", "data_dir=data").refused(file, str(tmp_path / "data"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "content", [b"", b"\x1f\x8b\x08\x00", gzip.compress(b"\0\0\x08\x03\0\0\xea\x60" + bytes(99), mtime=0)]
)
def test_a_truncated_file_is_named(content, tmp_path):
    for download in mnist.DOWNLOADS:
        (tmp_path / download.name).write_bytes(content)
    run("train", "dataset=mnist", "data_dir=.").refused("train-images-idx3-ubyte.gz", "cut short")
    assert not (tmp_path / "mlruns").exists()


def test_a_look_alike_is_refused(tmp_path):
    np.savez(tmp_path / "mnist.npz", x_test=np.zeros((10000, 28, 28), np.uint8), y_test=np.zeros(10000, np.uint8))
    with pytest.raises(HarnessError, match="not the published MNIST"):
        mnist.read_mnist(tmp_path, "test")


def test_a_pickled_batch_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "cifar-10-batches-py").mkdir()
    (tmp_path / "cifar-10-batches-py" / "test_batch").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(HarnessError, match="mkdir"):
        cifar.read_cifar10(tmp_path, "test")
    assert not (tmp_path / "made").exists()


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "train_size", "first_labels"), [("mnist", 60000, [7, 2, 1, 0, 4]), ("cifar10", 50000, [3, 8, 8, 0, 6])]
)
def test_published_sizes_and_order(real_data, name, train_size, first_labels):
    dataset = open_dataset(name, real_data)
    assert dataset.train.pixels.shape == (train_size, *dataset.shape)
    assert dataset.test.labels[:5].tolist() == first_labels


@pytest.mark.integration
@pytest.mark.parametrize("layout", ["torchvision", "keras", "unpacked by a browser", "download"])
def test_mnist_layouts_agree(real_data, layout, tmp_path, mirror, monkeypatch):
    expected = open_dataset("mnist", real_data).test
    folder = tmp_path / "data" / {"torchvision": "MNIST/raw", "keras": "datasets"}.get(layout, "")
    folder.mkdir(parents=True)
    if layout == "keras":
        np.savez(folder / "mnist.npz", x_test=expected.pixels[:, 0], y_test=expected.labels.astype(np.uint8))
    elif layout == "download":
        shutil.copytree(real_data / "mnist", mirror[0], dirs_exist_ok=True)
        monkeypatch.setattr(
            mnist, "DOWNLOADS", [replace(download, mirrors=(mirror[1],)) for download in mnist.DOWNLOADS]
        )
    else:
        for file in (real_data / "mnist").glob("t10k*.gz"):
            name = file.stem if layout == "torchvision" else file.name
            (folder / name).write_bytes(gzip.decompress(file.read_bytes()))
    np.testing.assert_array_equal(mnist.read_mnist(tmp_path / "data", "test").pixels, expected.pixels)


@pytest.mark.integration
@pytest.mark.parametrize("layout", ["cifar-10-batches-py", "cifar-10-batches-py-target/cifar-10-batches-py", "tar"])
def test_cifar_layouts_agree(real_data, layout, tmp_path):
    expected = open_dataset("cifar10", real_data).test
    if layout == "tar":
        with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz", compresslevel=1) as archive:
            archive.add(real_data / "cifar-10-batches-bin/test_batch.bin", "cifar-10-batches-bin/test_batch.bin")
    else:
        (tmp_path / layout).mkdir(parents=True)
        batch = {"data": expected.pixels.reshape(10000, -1), "labels": expected.labels.tolist()}
        (tmp_path / layout / "test_batch").write_bytes(pickle.dumps(batch, protocol=2))
    np.testing.assert_array_equal(cifar.read_cifar10(tmp_path, "test").pixels, expected.pixels)


@pytest.mark.parametrize("folder", ["fashion_mnist", "FashionMNIST/raw", "datasets/fashion-mnist"])
def test_fashion_mnist_is_found_in_each_layout_and_never_taken_for_mnist(folder, tmp_path):
    generator, place = np.random.default_rng(0), tmp_path / folder
    images, labels = generator.integers(0, 256, (10_000, 28, 28), np.uint8), generator.permutation(10_000) % 10

    def write(name, array):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (place / f"t10k-{name}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())

    place.mkdir(parents=True)
    write("images-idx3", images)
    write("labels-idx1", labels)
    split = mnist.read_fashion_mnist(tmp_path, "test")
    assert (split.pixels[:, 0] == images).all() and (split.labels == labels).all()
    # MNIST has the same file names, and more ones than fives.
    write("labels-idx1", np.where(labels == 5, 1, labels))
    with pytest.raises(HarnessError, match="not the published Fashion-MNIST"):
        mnist.read_fashion_mnist(tmp_path, "test")


@pytest.mark.parametrize("edition", ["python", "binary"])
def test_cifar100_has_the_fine_labels_in_either_edition(edition, tmp_path):
    generator, folder = np.random.default_rng(0), tmp_path / f"cifar-100-{edition}"
    pixels, fine = generator.integers(0, 256, (10_000, 3072), np.uint8), generator.permutation(10_000) % 100
    folder.mkdir()
    if edition == "python":
        batch = {b"data": pixels, b"fine_labels": fine.tolist(), b"coarse_labels": (fine // 5).tolist()}
        (folder / "test").write_bytes(pickle.dumps(batch))
    else:
        (folder / "test.bin").write_bytes(np.column_stack([fine // 5, fine, pixels]).astype(np.uint8).tobytes())
    split = cifar.read_cifar100(tmp_path, "test")
    assert (split.pixels.reshape(10_000, -1) == pixels).all() and (split.labels == fine).all()
