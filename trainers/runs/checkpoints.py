"""Checkpoints: safetensors files of row ranges, committed by a metadata file that is written last."""

import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

import safetensors.torch
from pydantic import BaseModel
from torch import Tensor

from footfall_core.errors import CorruptionError, FootfallError, StorageUnavailableError
from footfall_core.storage.integrity import StoredFile, read_verified, write_with_checksum
from footfall_core.storage.path import StoragePath
from trainers.distributed import DistributedContext
from trainers.embeddings.sharding import LocalShards
from trainers.runs.migrations import migrate_checkpoint_key
from trainers.runs.records import RESULT_FILENAME, RUN_FILENAME, RUN_FORMAT_VERSION, TrainerState

METADATA_FILENAME = "checkpoint.json"
_FILE_LIST_PREFIX = "files-"
_MAX_FILE_BYTES = 64 << 20  # saving and loading hold one file in memory at a time
_RECOVERY_HINT = "Restore it, or train again into a new directory."

TensorFileReader = Callable[[StoragePath, StoredFile], dict[str, Tensor]]
_FileShards = dict[str, tuple[int, Tensor]]  # by checkpoint key: the first row index and the rows


class TensorFile(StoredFile):
    rows: dict[str, tuple[int, int]]  # by checkpoint key: the `[start, stop)` of the rows in this file


class CheckpointMetadata(BaseModel):
    format_version: int = 1  # version 1 did not store this field. A resumed run may have both versions.
    state: TrainerState
    files: list[TensorFile]
    run_id: str | None = None


class FileList(BaseModel):
    """The files that one rank is about to write, so that an uncommitted checkpoint can be deleted."""

    kind: Literal["footfall-checkpoint-files"]
    step: int
    names: list[str]


def _read_tensor_file(directory: StoragePath, file: StoredFile) -> dict[str, Tensor]:
    return safetensors.torch.load(read_verified(directory, file))


class CheckpointStore:
    """One network's checkpoints, each in a subdirectory that is named by its step.

    Args:
        directory: The parent of the step directories.
        run_id: The id that every checkpoint must have.
        final_state: For a run without an id, the state in its result, which the checkpoints must match.
    """

    def __init__(
        self, directory: StoragePath, run_id: str | None = None, final_state: TrainerState | None = None
    ) -> None:
        self.directory = directory
        self._run_id = run_id
        self._final_state = final_state

    def get_step_directory(self, step: int) -> StoragePath:
        return self.directory / f"{step:010}"

    def list_steps(self) -> list[int]:
        """Return the steps of the committed checkpoints, including damaged ones, in ascending order."""
        steps = []
        for step in self._list_directory_steps():
            file = self.get_step_directory(step) / METADATA_FILENAME
            metadata = _try_read_record(file, CheckpointMetadata)
            is_committed = metadata.state.step == step if metadata else file.exists()
            if is_committed:
                steps.append(step)
        return steps

    def read_states(self) -> list[TrainerState]:
        """Return the readable checkpoints' states in step order. Raise if one belongs to another run."""
        states = []
        for step in self._list_directory_steps():
            metadata = _try_read_record(self.get_step_directory(step) / METADATA_FILENAME, CheckpointMetadata)
            if metadata and metadata.state.step == step:
                self._require_same_run(metadata, step)
                states.append(metadata.state)
        return states

    def read_metadata(self, step: int) -> CheckpointMetadata:
        file = self.get_step_directory(step) / METADATA_FILENAME
        try:
            metadata = CheckpointMetadata.model_validate_json(file.read())
        except ValueError:
            raise CorruptionError(f"{file} is damaged. {_RECOVERY_HINT}") from None
        self._require_same_run(metadata, step)
        return metadata

    def write(
        self, step: int, groups: Mapping[str, Mapping[str, LocalShards]], distributed: DistributedContext
    ) -> list[TensorFile]:
        """Write this rank's tensors, and return the files of all ranks for `commit`. Every rank must call it.

        Args:
            step: Names the directory.
            groups: The tensors by checkpoint key, under the prefix of their file names.
            distributed: This rank.
        """
        directory = self.get_step_directory(step)
        attempt_id = uuid.uuid4().hex[:8]  # a worker that was presumed dead may still write to the directory
        shards_by_filename = {
            f"{group}-{distributed.rank:03}-{file_index:04}-{attempt_id}.safetensors": shards
            for group, tensors in groups.items()
            for file_index, shards in enumerate(_split_into_files(tensors))
        }
        if shards_by_filename:
            file_list = FileList(kind="footfall-checkpoint-files", step=step, names=list(shards_by_filename))
            list_filename = f"{_FILE_LIST_PREFIX}{distributed.rank:03}-{attempt_id}.json"
            (directory / list_filename).write(file_list.model_dump_json().encode())
        files = [_write_tensor_file(directory, name, shards) for name, shards in shards_by_filename.items()]
        return [file for rank_files in distributed.all_gather_object(files) for file in rank_files]

    def commit(self, state: TrainerState, files: list[TensorFile]) -> None:
        metadata = CheckpointMetadata(
            format_version=RUN_FORMAT_VERSION, state=state, files=files, run_id=self._run_id
        )
        (self.get_step_directory(state.step) / METADATA_FILENAME).write(metadata.model_dump_json().encode())

    def load(self, step: int, tensors: Mapping[str, LocalShards]) -> TrainerState:
        """Copy a checkpoint's rows into `tensors`, whichever world size wrote it, and return its state."""

        def has_local_rows(key: str, row_range: tuple[int, int]) -> bool:
            return key in tensors and any(tensors[key].iter_shards(*row_range))

        missing_row_counts = {key: len(shards.values) for key, shards in tensors.items()}
        for key, start, values in self.iter_shards(step, has_local_rows):
            missing_row_counts[key] -= tensors[key].copy_from(start, values)
        self.require_complete(step, missing_row_counts)
        return self.read_metadata(step).state

    def iter_shards(
        self,
        step: int,
        is_selected: Callable[[str, tuple[int, int]], bool],
        read_file: TensorFileReader = _read_tensor_file,
    ) -> Iterator[tuple[str, int, Tensor]]:
        """Yield the key, the first row index and the rows of each selected shard.

        All reads of stored tensors use this method, which migrates their keys to the current format version.

        Args:
            step: Selects the checkpoint.
            is_selected: Takes a key and a `[start, stop)` of rows. A file with no selected shard is skipped.
            read_file: Returns a file's tensors by stored key.
        """
        metadata = self.read_metadata(step)
        for file in metadata.files:
            tensors = None
            for stored_key, row_range in file.rows.items():
                key = migrate_checkpoint_key(stored_key, metadata.format_version)
                if not is_selected(key, row_range):
                    continue
                if tensors is None:
                    tensors = read_file(self.get_step_directory(step), file)
                yield key, row_range[0], tensors[stored_key]

    def require_complete(self, step: int, missing_row_counts: Mapping[str, int]) -> None:
        for key, row_count in missing_row_counts.items():
            if row_count:
                raise CorruptionError(f"{self.get_step_directory(step)} lacks {key}. {_RECOVERY_HINT}")

    def delete_all_except(self, steps: set[int]) -> None:
        """Delete this run's other checkpoints, committed or not. Files that no record lists remain."""
        for step in self._list_directory_steps():
            if step not in steps:
                self._delete_checkpoint(step)

    def _delete_checkpoint(self, step: int) -> None:
        directory = self.get_step_directory(step)
        metadata = _try_read_record(directory / METADATA_FILENAME, CheckpointMetadata)
        if metadata and not (metadata.state.step == step and self._is_same_run(metadata)):
            return
        tensor_filenames = {file.name for file in metadata.files} if metadata else set()
        list_filenames = set()
        for name in directory.list_names():
            if not name.startswith(_FILE_LIST_PREFIX):
                continue
            file_list = _try_read_record(directory / name, FileList)
            if file_list and file_list.step == step:
                tensor_filenames.update(file_list.names)
                list_filenames.add(name)
        if not tensor_filenames:
            return
        # The metadata is deleted first, which uncommits the checkpoint. A retry needs the file lists.
        for filenames in ({METADATA_FILENAME}, tensor_filenames, list_filenames):
            directory.remove_matching_files(filenames.__contains__)

    def _list_directory_steps(self) -> list[int]:
        steps = []
        for name in self.directory.list_names():
            if re.fullmatch("[0-9]{10}", name):
                info = (self.directory / name).get_info()
                if info and info.get("type") == "directory":
                    steps.append(int(name))
        return steps

    def _is_same_run(self, metadata: CheckpointMetadata) -> bool:
        """Compare the run ids. Without an id, the losses identify the run."""
        if metadata.run_id != self._run_id:
            return False
        actual = metadata.state
        expected = self._final_state
        if expected is None:
            return True
        if actual.epochs and expected.epochs and actual.epochs[0].loss != expected.epochs[0].loss:
            return False
        if actual.step != expected.best.step:
            return True
        return any(epoch.loss == expected.best.loss for epoch in actual.validated_epochs)

    def _require_same_run(self, metadata: CheckpointMetadata, step: int) -> None:
        if not self._is_same_run(metadata):
            filename = RUN_FILENAME if metadata.run_id != self._run_id else RESULT_FILENAME
            raise CorruptionError(
                f"{self.get_step_directory(step)} belongs to another run than the {filename} beside its "
                "checkpoints directory. Restore the original files, and always copy a run's entire directory."
            )


def _try_read_record[Record: BaseModel](file: StoragePath, record_class: type[Record]) -> Record | None:
    """Return None if `file` is missing or is not a valid `record_class`."""
    try:
        return record_class.model_validate_json(file.read())
    except StorageUnavailableError:
        raise
    except (FootfallError, ValueError, IsADirectoryError):
        return None


def _write_tensor_file(directory: StoragePath, name: str, shards: _FileShards) -> TensorFile:
    tensors = {key: values.cpu().contiguous() for key, (_, values) in shards.items()}
    file = write_with_checksum(directory, name, safetensors.torch.save(tensors))
    row_ranges = {key: (start, start + len(values)) for key, (start, values) in shards.items()}
    return TensorFile(**file.model_dump(), rows=row_ranges)


def _split_into_files(tensors: Mapping[str, LocalShards]) -> Iterator[_FileShards]:
    """Yield the contents of each file, which has at most one row range of each tensor."""
    file_shards: _FileShards = {}
    byte_count = 0
    for key, local_shards in tensors.items():
        for start, shard in local_shards.iter_shards():
            max_row_count = max(_MAX_FILE_BYTES * len(shard) // shard.nbytes, 1)
            for chunk_index, chunk in enumerate(shard.split(max_row_count)):
                if file_shards and (key in file_shards or byte_count + chunk.nbytes > _MAX_FILE_BYTES):
                    yield file_shards
                    file_shards = {}
                    byte_count = 0
                file_shards[key] = (start + chunk_index * max_row_count, chunk)
                byte_count += chunk.nbytes
    if file_shards:
        yield file_shards
