"""Gzipped files, and the formats that are refused by name."""

import gzip
import zipfile

import pytest
from numpy.testing import assert_array_equal

import reluc
from support.samples import SAMPLES, SMALL_PROPERTY


@pytest.mark.parametrize("name", ["f.gz", "f"])
@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_gzip_is_found_by_content(tmp_path, rng, sample, name):
    (tmp_path / name).write_bytes(gzip.compress(sample.read_bytes()))
    f = reluc.read(sample, combine="max")
    X = rng.normal(size=(9, f.inputs))
    assert_array_equal(reluc.read(tmp_path / name, combine="max").reference(X), f.reference(X))


def test_a_gzipped_property(tmp_path):
    (tmp_path / "p").write_bytes(gzip.compress(SMALL_PROPERTY.encode()))
    assert_array_equal(reluc.read_property(tmp_path / "p", reluc.inputs(2)).domain, [[-1, -1], [2, 1]])


@pytest.mark.parametrize("format", ["csv", "json", "npz", "onnx", "sarsop"])
def test_a_bomb_and_a_damaged_file_are_refused(tmp_path, monkeypatch, format):
    monkeypatch.setattr("reluc_runtime.base.unpacking.ALWAYS_ALLOWED_BYTES", 1 << 20)
    packed = gzip.compress(b"1" * (1 << 20))
    (tmp_path / "f").write_bytes(packed * 20)
    with pytest.raises(reluc.Error, match="unpacks to more than the limit"):
        reluc.read(tmp_path / "f", format)
    (tmp_path / "f").write_bytes(packed[:-20])
    with pytest.raises(reluc.Error, match="cut short"):
        reluc.read(tmp_path / "f", format)


@pytest.mark.parametrize("format", [None, "csv", "npz", "json"])
def test_spreadsheets_are_named(tmp_path, format):
    with zipfile.ZipFile(tmp_path / "new", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    with zipfile.ZipFile(tmp_path / "open", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
    (tmp_path / "old").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504))
    for path in tmp_path.iterdir():
        with pytest.raises(reluc.Error, match="Excel.*save the sheet as CSV"):
            reluc.read(path, format)
