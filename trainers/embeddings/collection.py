"""A model's trainable tables. Each is looked up once in a step."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from torch import Tensor

from footfall_core.errors import ResourceError
from trainers.data.batch import LookupSlot, TableLookup
from trainers.data.collate import to_index_tensor
from trainers.distributed import DistributedContext
from trainers.embeddings.base import TableConfig, TrainableEmbeddingTable
from trainers.embeddings.replicated import ReplicatedEmbeddingTable
from trainers.embeddings.sparse import SparseEmbeddingTable
from trainers.settings import TrainSettings

Tables = Mapping[str, TrainableEmbeddingTable]
Embeddings = Mapping[str, list[Tensor]]  # each table's chunks, which a `LookupSlot` indexes


def create_tables(
    configs: Iterable[TableConfig], settings: TrainSettings, distributed: DistributedContext
) -> dict[str, TrainableEmbeddingTable]:
    """Create and initialize the tables. Every rank must call it."""
    tables = {}
    for config in configs:
        tables[config.name] = _create_table(config, settings, distributed)
        tables[config.name].initialize(config.name, settings.initial_std, settings.seed)
    return tables


class LookupBuilder:
    """Collects a step's requests on the host, and merges them into one lookup for each table."""

    def __init__(self) -> None:
        self._indices: dict[str, list[np.ndarray]] = defaultdict(list)
        self._row_ranges: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def add_indices(self, table: str, indices: np.ndarray) -> LookupSlot:
        assert not self._row_ranges[table], "row ranges are a table's last chunks"
        self._indices[table].append(indices)
        return LookupSlot(table, len(self._indices[table]) - 1)

    def add_row_range(self, table: str, rows: range) -> LookupSlot:
        self._row_ranges[table].append((rows.start, rows.stop))
        return LookupSlot(table, len(self._indices[table]) + len(self._row_ranges[table]) - 1)

    def build(self, tables: Tables) -> dict[str, TableLookup]:
        lookups = {}
        for name, table in tables.items():
            indices, inverse_indices = table.collate_indices(np.concatenate(self._indices[name]))
            lookups[name] = TableLookup(
                indices=to_index_tensor(indices),
                inverse_indices=None if inverse_indices is None else to_index_tensor(inverse_indices),
                chunk_sizes=tuple(map(len, self._indices[name])),
                row_ranges=tuple(self._row_ranges[name]),
            )
        return lookups


class EmbeddingLookups(dict[str, list[Tensor]]):
    """A step's `Embeddings`. The tables' exchanges overlap, and each is awaited on its first access."""

    def __init__(self, tables: Tables, lookups: Mapping[str, TableLookup]) -> None:
        super().__init__()
        self._tables = tables
        self._lookups = lookups
        stages = [table.lookup_async(lookups[name].indices) for name, table in tables.items()]
        *_, last_stages = zip(*stages, strict=True)
        self._waits: dict[str, Callable[[], Tensor]] = dict(zip(tables, last_stages, strict=True))

    def __missing__(self, name: str) -> list[Tensor]:
        lookup = self._lookups[name]
        embeddings = self._waits[name]()
        if lookup.inverse_indices is not None:
            embeddings = embeddings.index_select(0, lookup.inverse_indices)
        chunks = list(embeddings.split(lookup.chunk_sizes)) if len(lookup.chunk_sizes) > 1 else [embeddings]
        self[name] = chunks + [self._tables[name].get_row_range(*rows) for rows in lookup.row_ranges]
        return self[name]

    def wait(self) -> dict[str, list[Tensor]]:
        """Await every table, and return a plain dictionary, as a compiled function needs."""
        return {name: self[name] for name in self._tables}


def _create_table(
    config: TableConfig, settings: TrainSettings, distributed: DistributedContext
) -> TrainableEmbeddingTable:
    if settings.tables == "replicated":
        return ReplicatedEmbeddingTable(config, distributed.device)
    if distributed.world_size == 1:
        return SparseEmbeddingTable(config, settings, distributed)
    try:
        from trainers.embeddings.torchrec_row_wise import RowWiseEmbeddingTable  # one rank needs no TorchRec
    except (ImportError, OSError, RuntimeError) as error:
        raise ResourceError(
            f"TorchRec does not load: {error}. Without an NVIDIA driver it needs FBGEMM's CPU build: "
            "install Footfall in a new environment, with packaging/fbgemm-cpu as the README shows."
        ) from None
    return RowWiseEmbeddingTable(config, settings, distributed)
