"""Replacing an export when the storage fails."""

import errno
import itertools
import os
import shutil

import fsspec
import pytest
import s3fs

import footfall
from footfall import FootfallError
from footfall_core.storage import path as path_module
from tests.helpers.faults import read_tree
from tests.helpers.logs import FORMAT_1
from trainers.export.onnx_encoder import OnnxEncoder

S3_WRITE_METHODS = {"put_object", "copy_object", "complete_multipart_upload"}


@pytest.fixture
def export_stored_run(monkeypatch):
    """Return a function that exports a stored run, with a stub instead of the slow ONNX conversion."""

    def export_run(run_name, output_uri, has_external_data):
        def save_stub(encoder, file):
            file.write_text(run_name)
            if has_external_data:
                file.with_name("encoder.onnx.data").write_text(run_name)

        monkeypatch.setattr(OnnxEncoder, "save", save_stub)
        footfall.export(FORMAT_1 / run_name, out=output_uri)

    return export_run


def inject_write_failures(monkeypatch, failing_indices):
    """Fail the local renames and S3 writes with these indices. Every write of a file ends in one of them."""
    counter = itertools.count()
    replace_file = os.replace
    call_s3 = s3fs.S3FileSystem._call_s3

    def count_write(path):
        is_lease = os.path.basename(path).isdigit()
        if not is_lease and next(counter) in failing_indices:
            raise OSError(errno.ENOSPC, "No space left on device")

    def replace_or_fail(source, target):
        count_write(target)
        replace_file(source, target)

    async def call_s3_or_fail(self, method, *arguments, **options):
        if method in S3_WRITE_METHODS:
            count_write(options["Key"])
        return await call_s3(self, method, *arguments, **options)

    monkeypatch.setattr(os, "replace", replace_or_fail)
    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", call_s3_or_fail)
    monkeypatch.setattr(path_module, "RETRY_TIMEOUT_SECONDS", 0)


def read_files(uri):
    file_system, root = fsspec.core.url_to_fs(str(uri), use_listings_cache=False)
    return {path.removeprefix(f"{root}/"): file_system.cat_file(path) for path in file_system.find(root)}


@pytest.mark.parametrize(
    ("fixture_name", "had_external_data"), [("tmp_path", False), ("tmp_path", True), ("s3_uri", False)]
)
def test_export_keeps_previous_export_when_any_write_fails(
    request, export_stored_run, fixture_name, had_external_data
):
    root = request.getfixturevalue(fixture_name)
    export_stored_run("sasrec+bar", f"{root}/expected", not had_external_data)
    export_stored_run("ds-hrnn", f"{root}/export", had_external_data)
    previous_files = read_files(f"{root}/export")
    for failing_index in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            inject_write_failures(patch, {failing_index})
            try:
                export_stored_run("sasrec+bar", f"{root}/export", not had_external_data)
                break
            except (FootfallError, OSError) as error:
                message = str(error)
        assert "No space left on device" in message
        assert read_files(f"{root}/export") == previous_files
    assert failing_index >= len(previous_files)
    assert read_files(f"{root}/export") == read_files(f"{root}/expected")


def test_export_restores_backup_after_failed_rollback(export_stored_run, tmp_path):
    export_stored_run("ds-hrnn", tmp_path / "original", has_external_data=False)
    output_directory = shutil.copytree(tmp_path / "original", tmp_path / "export")
    expected = read_tree(output_directory)
    # 5 staged files, 4 backup files, the incomplete record and 2 moves succeed. Every later write fails.
    for failing_indices in (range(12, 100), {4}):
        with pytest.MonkeyPatch.context() as patch:
            inject_write_failures(patch, failing_indices)
            with pytest.raises(OSError, match="No space left"):
                export_stored_run("sasrec+bar", output_directory, has_external_data=True)
        assert expected in (read_tree(output_directory), read_tree(output_directory / ".footfall/previous"))
    assert read_tree(output_directory) == expected


def test_export_rejects_directory_with_other_files(export_stored_run, tmp_path):
    (tmp_path / "ids.parquet").write_text("unrelated")
    with pytest.raises(FootfallError, match="contains other files"):
        export_stored_run("sasrec+bar", tmp_path, has_external_data=False)
    assert (tmp_path / "ids.parquet").read_text() == "unrelated"
