"""A cluster that stays up between commands, for work in psql."""

import argparse
import os
import sys

from harness.cluster import Cluster, cross_compile_settings
from harness.installation import Installation, build_dir, clean_environment, temporary_root


def find() -> Cluster | None:
    link = build_dir() / "cluster"
    return Cluster(Installation(link.resolve().parent), link.resolve()) if link.exists() else None


def create() -> Cluster:
    installation = Installation(temporary_root())
    try:
        installation.copy_postgres()
        installation.install_kappa()
        cluster = Cluster.create(installation, cross_compile_settings())
    except BaseException:
        installation.remove()
        raise
    link = build_dir() / "cluster"
    link.unlink(missing_ok=True)
    link.symlink_to(cluster.directory)
    return cluster


def start(fresh: bool) -> None:
    cluster = find()
    if cluster:
        cluster.stop("immediate")
        cluster.installation.install_kappa()
        cluster.start()
    else:
        cluster = create()
    if fresh:
        cluster.run("dropdb", "--force", "--maintenance-db=template1", "postgres")
        cluster.run("createdb", "--maintenance-db=template1", "postgres")
    created = cluster.psql("CREATE EXTENSION IF NOT EXISTS kappa")
    print(f"{created.stderr}Running: PGHOST={cluster.host} PGUSER=postgres, log in {cluster.log_file}")
    sys.exit(created.returncode)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/cluster", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("start", help="rebuild kappa and (re)start, keeping the data")
    commands.add_parser("reset", help="the same, with an empty database and the extension created anew")
    commands.add_parser("psql", help="run psql with the remaining arguments", add_help=False)
    commands.add_parser("log", help="print the server's log")
    commands.add_parser("stop", help="stop the cluster and delete it")
    options, rest = parser.parse_known_args()

    if options.command in ("start", "reset"):
        start(fresh=options.command == "reset")
    cluster = find()
    if not cluster:
        sys.exit("There is no cluster: run scripts/cluster start")
    if options.command == "psql":
        psql = str(cluster.bindir / "psql")
        os.execve(psql, [psql, *rest], {**clean_environment(), **cluster.client_env()})
    elif options.command == "log":
        print(cluster.log_text(), end="")
    else:
        cluster.installation.remove()


if __name__ == "__main__":
    main()
