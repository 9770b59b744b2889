"""The one reader for tables that users supply: CSV, ECSV, FITS, Parquet and VOTable.

Column names keep their case, since ``y`` and ``Y_E`` are different bands.
"""

from broker.tables.formats import TABLE_SUFFIXES, read_table, read_table_in_parts
from broker.tables.table import Table

__all__ = ["TABLE_SUFFIXES", "Table", "read_table", "read_table_in_parts"]
