"""Normalization of user, item and session ids."""

import pyarrow as pa
import pyarrow.compute as pc

_INTEGER_WITH_ZERO_FRACTION_PATTERN = r"^(0|-?[1-9]\d*)\.0+$"
# Java and Spark write a double of 1e7 or more in this notation. Below 1e15 it has all of an integer's digits.
_JAVA_DOUBLE_PATTERN = r"^[1-9]\.\d+E([7-9]|1[0-4])$"


def normalize_ids(values: pa.Array) -> pa.Array:
    """Rewrite the integer ids in a string array that were saved as floats, so that `500.0` equals `500`.

    pandas writes an integer column as floats once it has held a missing value. Nulls and all other ids,
    such as `007`, `1.10` and `v2.0`, are unchanged.
    """
    if not pc.any(pc.match_substring(values, ".")).as_py():  # much faster than the regular expressions
        return values
    is_java_double = pc.match_substring_regex(values, _JAVA_DOUBLE_PATTERN)
    if pc.any(is_java_double).as_py():
        numbers = pc.if_else(is_java_double, values, None).cast(pa.float64())
        is_integer = pc.equal(numbers, pc.floor(numbers))
        integers = pc.if_else(is_integer, numbers, None).cast(pa.int64())
        values = pc.coalesce(integers.cast(values.type), values)
    return pc.replace_substring_regex(values, _INTEGER_WITH_ZERO_FRACTION_PATTERN, r"\1")
