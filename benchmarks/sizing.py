"""Estimate a worker's memory and traffic for `sasrec+bar` with sharded tables.

python -m benchmarks.sizing

It prints the table in docs/cluster.md. `benchmarks.scale` compares the estimates with measurements.
"""

BASE_MEMORY_BYTES = 1.25e9  # measured: libraries, data loader, a step's activations and one checkpoint file
LOCAL_BATCH_SIZE = 2048  # labels per worker and step
NEGATIVE_COUNT = 1024
CONFIGURATIONS = (  # an item count, an embedding dimension and a world size each
    (4_000_000, 64, 2),
    (4_000_000, 64, 8),
    (4_000_000, 256, 8),
    (100_000_000, 64, 8),
    (100_000_000, 256, 24),
    (1_000_000_000, 64, 24),
    (1_000_000_000, 64, 96),
    (1_000_000_000, 256, 96),
)


def get_table_dims(embedding_dim: int) -> tuple[int, int]:
    """Return the dimensions of the input table and the output table, for up to four behaviors."""
    return embedding_dim, 2 * embedding_dim + 4


def estimate_table_bytes(item_count: int, embedding_dim: int, world_size: int) -> float:
    floats_per_item = sum(dim + 1 for dim in get_table_dims(embedding_dim))  # 1 for Adagrad's accumulator
    return 4 * floats_per_item * item_count / world_size


def estimate_memory_bytes(item_count: int, embedding_dim: int, world_size: int) -> float:
    catalog_bytes = 16 * item_count  # on every worker: counts for negative sampling, and popularity
    return estimate_table_bytes(item_count, embedding_dim, world_size) + catalog_bytes + BASE_MEMORY_BYTES


def estimate_traffic_bytes(embedding_dim: int, world_size: int) -> float:
    """Return an upper bound on the bytes that a worker sends in a step."""
    lookup_counts = (LOCAL_BATCH_SIZE, LOCAL_BATCH_SIZE + NEGATIVE_COUNT)
    # Each lookup sends an int64 index, a float32 embedding and its gradient.
    lookup_bytes = sum(
        count * (8 + 8 * dim) for count, dim in zip(lookup_counts, get_table_dims(embedding_dim), strict=True)
    )
    dense_parameter_count = 18 * embedding_dim**2 + 130 * embedding_dim
    all_reduce_bytes = 8 * dense_parameter_count  # a ring all-reduce sends each float32 twice
    return (lookup_bytes + all_reduce_bytes) * (world_size - 1) / world_size


def main() -> None:
    print("| Items | Width | Workers | Tables, GB | All memory, GB | Sent in a step, MB |")
    print("|---|---|---|---|---|---|")
    for item_count, embedding_dim, world_size in CONFIGURATIONS:
        cells = [
            f"{item_count:,}",
            str(embedding_dim),
            str(world_size),
            f"{estimate_table_bytes(item_count, embedding_dim, world_size) / 1e9:.1f}",
            f"{estimate_memory_bytes(item_count, embedding_dim, world_size) / 1e9:.1f}",
            f"{estimate_traffic_bytes(embedding_dim, world_size) / 1e6:.1f}",
        ]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
