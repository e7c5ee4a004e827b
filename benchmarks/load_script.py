"""The phoenixdb script that people use in place of `lakeferry load`. A process of its own, so it can be measured."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet

BATCH_ROWS = 5000


def main(folder: str, table: str, url: str) -> None:
    # phoenixdb imports these even without Kerberos, and installing them takes a C compiler.
    sys.modules["gssapi"] = sys.modules["requests_gssapi"] = SimpleNamespace(HTTPSPNEGOAuth=None)
    import phoenixdb

    with phoenixdb.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        for path in sorted(Path(folder).iterdir()):
            file = pyarrow.parquet.ParquetFile(path)
            names = file.schema_arrow.names
            upsert = f"UPSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
            for batch in file.iter_batches(BATCH_ROWS):
                cursor.executemany(upsert, zip(*(column.to_pylist() for column in batch), strict=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
