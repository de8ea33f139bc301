import contextlib
import tracemalloc

import numpy as np
import onnx
import pytest

from qbench.data.read import read_samples
from qbench.support.errors import QbenchError
from tests.data.inputs import ROWS, VECTORS, joined, labels_of, tensor


@pytest.mark.parametrize("array", [ROWS, np.asfortranarray(ROWS), ROWS.astype(">f8")])
def test_npy_in_any_order_of_axes_and_bytes(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    np.testing.assert_array_equal(joined(read_samples(tmp_path / "x.npy", VECTORS)), ROWS, strict=True)


def test_labels_in_a_second_npy(tmp_path):
    np.save(tmp_path / "x.npy", ROWS)
    np.save(tmp_path / "y.npy", np.arange(6))
    assert labels_of(read_samples((tmp_path / "x.npy", str(tmp_path / "y.npy")), VECTORS)) == list(range(6))


def test_a_pair_of_files_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.save(tmp_path / "x.npy", ROWS)
    np.save(tmp_path / "y.npy", np.arange(6))
    assert labels_of(read_samples(("~/x.npy", "~/y.npy"), VECTORS)) == list(range(6))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("key", ["x", "images"])
def test_npz_with_labels_and_class_names(tmp_path, save, key):
    save(tmp_path / "d.npz", labels=[0, 1] * 3, class_names=["cat", "dog"], **{key: ROWS})
    store = read_samples(str(tmp_path / "d.npz"), VECTORS)
    np.testing.assert_array_equal(joined(store), ROWS)
    assert (labels_of(store), store.class_names) == ([0, 1] * 3, ("cat", "dog"))


def test_class_names_saved_as_bytes(tmp_path):
    np.savez(tmp_path / "d.npz", x=ROWS, class_names=[b"cat", "café".encode()])
    assert read_samples(tmp_path / "d.npz", VECTORS).class_names == ("cat", "café")


def test_a_folder_takes_class_names_from_any_file_and_refuses_two_lists(tmp_path):
    np.savez(tmp_path / "1.npz", x=ROWS[:2])
    np.savez(tmp_path / "2.npz", x=ROWS[2:4], class_names=["cat", "dog"])
    np.savez(tmp_path / "3.npz", x=ROWS[4:], class_names=["cat", "dog"])
    assert read_samples(tmp_path, VECTORS).class_names == ("cat", "dog")

    np.savez(tmp_path / "3.npz", x=ROWS[4:], class_names=["dog", "cat"])
    with pytest.raises(QbenchError, match=r"3\.npz has other class_names"):
        read_samples(tmp_path, VECTORS)


def test_npz_of_numbered_feeds(tmp_path):
    np.savez(tmp_path / "d.npz", **{f"{n}/in/put": np.full((1, n + 1), n, np.float32) for n in (10, 2, 0)})
    store = read_samples(tmp_path / "d.npz", {"in/put": tensor(1, "length")})
    assert [feed["in/put"].tolist() for feed, _ in store] == [[[0]], [[2] * 3], [[10] * 11]]


def test_a_large_npz_is_not_loaded_whole(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "d.npz", x=np.zeros((100, 1 << 16), np.float32))
    monkeypatch.setattr("qbench.data.spill.SpillStore.put", lambda self, array: array[:, :1].copy())
    tracemalloc.start()
    read_samples(tmp_path / "d.npz", {"x": tensor("batch", 1 << 16)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 << 20  # of 25 MB


def test_a_folder_is_read_in_natural_order_and_strays_are_counted(tmp_path):
    np.save(tmp_path / "s2.npy", ROWS[0])
    np.savez(tmp_path / "s10.npz", x=ROWS[1:])
    (tmp_path / "notes.md").write_text("hello")
    store = read_samples(tmp_path, VECTORS)
    np.testing.assert_array_equal(joined(store), ROWS)
    assert store.notes == ("1 file skipped (not .npy or .npz): 'notes.md'.",)


@pytest.mark.parametrize("named", [True, False])
def test_onnx_test_data_folders(tmp_path, named):
    for number in range(2):
        folder = tmp_path / f"test_data_set_{number}"
        folder.mkdir()
        for position, name in enumerate("ba" if named else "ab"):
            array = ROWS[number : number + 1] * (1 if name == "a" else -1)
            proto = onnx.numpy_helper.from_array(array, name if named else None)
            (folder / f"input_{position}.pb").write_bytes(proto.SerializeToString())
    inputs = {"a": tensor(1, 3), "b": tensor(1, 3)}
    store = read_samples(tmp_path, inputs)
    np.testing.assert_array_equal(joined(store, "a"), ROWS[:2])
    np.testing.assert_array_equal(joined(store, "b"), -ROWS[:2])

    (folder / "input_0.pb").write_bytes(proto.SerializeToString()[:-3])
    with pytest.raises(QbenchError, match=r"input_0\.pb"):
        read_samples(tmp_path, inputs)


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{"x": ROWS}]))
    with pytest.raises(QbenchError, match="pickled"):
        read_samples(tmp_path / "x.npy", VECTORS)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    np.save(tmp_path / "samples.npy", ROWS)
    with pytest.raises(QbenchError, match=r"Did you mean 'samples\.npy'"):
        read_samples(tmp_path / "sample.npy", VECTORS)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("save", "name"), [(np.save, "x.npy"), (np.savez, "x.npz"), (np.savez_compressed, "x.npz")])
def test_damage_gives_only_qbench_errors(tmp_path, save, name):
    path = tmp_path / name
    save(path, ROWS)
    whole = path.read_bytes()
    for position in range(len(whole)):
        path.write_bytes(whole[:position])
        with pytest.raises(QbenchError):
            read_samples(path, VECTORS)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        with contextlib.suppress(QbenchError):
            read = joined(read_samples(path, VECTORS))
            assert name == "x.npy" or np.array_equal(read, ROWS)  # only a zip file has a checksum
