"""Files at any fsspec URI: atomic writes, checksums and leases."""
