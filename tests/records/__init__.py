"""One record for each op and gradient kernel. `tests/test_records.py` runs them all."""

from tests.records import bitwise, complex, expand, pad, shape

RECORDS = [record for family in (bitwise, complex, expand, pad, shape) for record in family.RECORDS]
