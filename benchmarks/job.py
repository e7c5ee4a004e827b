"""A job of many small tables, first and with nothing to do: python -m benchmarks.job --help."""

import signal
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.contestants import LAKEFERRY
from benchmarks.measure import Command, measure
from benchmarks.replicate import Site, two_sites
from testbed.phoenix_server import PhoenixServer

RERUNS = 3


def _write_job(file: Path, database: str, tables: int, source: Site, target: Site, phoenix: str) -> None:
    entries = "".join(f'[[table]]\nname = "{database}.t{number}"\n' for number in range(tables))
    file.write_text(
        f'source = {{ metastore = "{source.hive.metastore}", conf = "{source.hdfs.conf_dir}" }}\n'
        f'target = {{ metastore = "{target.hive.metastore}", conf = "{target.hdfs.conf_dir}", '
        f'phoenix = "{phoenix}" }}\n'
        f'defaults = {{ phoenix_key = ["id", "day"] }}\n{entries}'
    )


@click.command()
@click.option(
    "--tables", "sizes", type=int, multiple=True, default=[20, 200], help="Repeat it for several jobs."
)
@click.option("--hold", is_flag=True, help="Keep the servers afterwards, until a signal, for profiling.")
def main(sizes: list[int], hold: bool) -> None:
    """Replicates and loads tables of two partitions and 400 rows, and then runs the job again."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with (
        tempfile.TemporaryDirectory() as folder,
        PhoenixServer(Path(folder, "phoenix"), full_jit=True) as phoenix,
        two_sites(Path(folder)) as (source, target),
    ):
        scratch = Path(folder)
        for tables in sizes:
            database, job = f"d{tables}", scratch / f"job-{tables}.toml"
            source.hive.sql(f"CREATE DATABASE {database}")
            for number in range(tables):
                source.create_table(f"{database}.t{number}")
                source.add_partitions(f"{database}.t{number}", range(2))
            _write_job(job, database, tables, source, target, phoenix.url)
            command = Command(
                [LAKEFERRY, "run", job, "--json"], {"LAKEFERRY_STATE_DIR": str(scratch / "state")}
            )
            first, *reruns = (measure(command, scratch / "log") for _ in range(1 + RERUNS))
            target.check(f"{database}.t{tables - 1}", 2)
            print(f"{tables} tables, first run: {first}")
            for rerun in reruns:
                print(
                    f"{tables} tables, nothing to do: {rerun}, {rerun.seconds / first.seconds:.1%} of the first",
                    flush=True,
                )
        if hold:
            print(scratch, flush=True)
            signal.pause()


if __name__ == "__main__":
    main()
