"""CSV tables whose strings a spreadsheet does not evaluate."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def format_csv(records: Sequence[Mapping[str, object]], last_columns: Sequence[str] = ()) -> str:
    """Return a header and one line per record. A missing value is an empty cell.

    Args:
        records: Values by column name. Columns are ordered by their first occurrence.
        last_columns: Columns that follow all others.
    """
    columns = [*dict.fromkeys(key for record in records for key in record if key not in last_columns), *last_columns]
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(_escape_formulas(columns))
    writer.writerows(_escape_formulas(map(record.get, columns)) for record in records)
    return buffer.getvalue()


def _escape_formulas(values: Iterable[object]) -> list[object]:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    return [
        f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES) else value
        for value in values
    ]
