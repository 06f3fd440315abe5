"""What a migration does unasked, on the schemas that Debian ships.

Each package is fetched with `apt-get download`, and never installed. Its schema is loaded with the
rows that its script inserts, and migrated with no `accept`: by a bare call, and by one that names
every integer key, since a bare call leaves those that the application numbers itself.
warning_labels.txt says which columns hold a key and have no foreign key, and which only seem to.

The schemas that declare foreign keys give a further figure, which needs no labels: with those
dropped, how many of their columns does a renumbering's plan find?
"""

import gzip
import io
import re
import subprocess
import tarfile
import tempfile
from collections import Counter
from pathlib import Path

import psycopg

SCRIPTS = {
    "roundcube-core": "roundcube/SQL/postgres.initial.sql",
    "icinga2-ido-pgsql": "icinga2-ido-pgsql/schema/pgsql.sql",
    "icingaweb2-module-director": "icingaweb2/modules/director/schema/pgsql.sql",
    "zabbix-server-pgsql": "zabbix-server-pgsql/schema.sql.gz",
    "request-tracker5": "request-tracker5/etc/schema.Pg",
    "bacula-director-pgsql": "dbconfig-common/data/bacula-director-pgsql/install/pgsql",
    "pdns-backend-pgsql": "pdns-backend-pgsql/schema/schema.pgsql.sql",
}
KEYS = """
    SELECT array_agg(p.conrelid::regclass::text)
    FROM pg_constraint p
    JOIN pg_attribute a ON a.attrelid = p.conrelid AND p.conkey = ARRAY[a.attnum]
    WHERE p.contype = 'p' AND p.connamespace = 'public'::regnamespace
      AND a.atttypid = ANY ('{int2,int4,int8}'::regtype[])
      AND NOT EXISTS (SELECT FROM pg_constraint f
                      WHERE (f.contype, f.conrelid, f.conkey) = ('f', p.conrelid, p.conkey))"""
FOREIGN_KEYS = """
    SELECT format('ALTER TABLE %%s DROP CONSTRAINT %%I', f.conrelid::regclass, f.conname),
           CASE WHEN f.confrelid = ANY (%s::regclass[]) AND cardinality(f.conkey) = 1
                THEN format('%%s.%%I', f.conrelid::regclass, a.attname) END
    FROM pg_constraint f JOIN pg_attribute a ON (a.attrelid, a.attnum) = (f.conrelid, f.conkey[1])
    WHERE f.contype = 'f'"""
COUNTERS = """
    SELECT count(*) FROM snowflake_survey()
    WHERE source IN ('sequence', 'identity') AND tbl = ANY (%s::regclass[])"""
ABOUT_COLUMNS = ("likely_reference", "embedded_key", "reference_follows")


def fetch(package):
    """The schema's script, or None if this machine cannot get the package."""
    with tempfile.TemporaryDirectory() as folder:
        if subprocess.run(["apt-get", "download", package], cwd=folder,
                          capture_output=True).returncode != 0:
            return None
        files = subprocess.run(["dpkg-deb", "--fsys-tarfile", next(Path(folder).glob("*.deb"))],
                               capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(files)) as archive:
        script = archive.extractfile(f"./usr/share/{SCRIPTS[package]}").read()
    return (gzip.decompress(script) if SCRIPTS[package].endswith(".gz") else script).decode()


def read_labels():
    """{package: {"true": columns, "false": columns}}"""
    labels = {package: {"true": set(), "false": set()} for package in SCRIPTS}
    for line in (Path(__file__).parent / "warning_labels.txt").read_text().splitlines():
        if line.startswith("["):
            package, label = line.strip("[]").split()
        elif line and not line.startswith("#"):
            table, *columns = line.split()
            labels[package][label] |= {f"{table}.{column}" for column in columns}
    return labels


def named_columns(conn, tables, renumber, codes=ABOUT_COLUMNS):
    """The columns that the plan's findings with these codes are about."""
    details = conn.execute(
        "SELECT detail FROM snowflake_migration_plan_all(%s::regclass[], renumber => %s)"
        " WHERE code = ANY (%s)", [tables, renumber, list(codes)]).fetchall()
    return {name for text, in details for name in re.findall(r'public\.([\w"]+\.[\w"]+)', text)}


def migrated_keys(conn, tables):
    """How many keys a call migrates. It is rolled back."""
    try:
        with conn.transaction(force_rollback=True):
            conn.execute("CALL snowflake_migrate_all(%s::regclass[])", [tables])
            return conn.execute("SELECT count(*) FROM snowflake_migrations").fetchone()[0]
    except psycopg.errors.ObjectNotInPrerequisiteState as error:
        print(f"    {error.diag.message_detail}")
        return 0


def measure(bench, conn, package, labels):
    tables = conn.execute(KEYS).fetchone()[0]
    widened = named_columns(conn, tables, False, ["reference_follows"])
    doubted = named_columns(conn, tables, True)
    figures = Counter({
        "integer keys": len(tables),
        "  migrated when all are named": migrated_keys(conn, tables),
        "  counters": conn.execute(COUNTERS, [tables]).fetchone()[0],
        "  migrated by a bare call": migrated_keys(conn, None),
        "columns widened unasked": len(widened),
        "  no references": len(widened - labels["true"]),
        "columns that block a renumbering": len(doubted),
        "  no references either": len(doubted - labels["true"]),
        "  references that are missed": len(labels["true"] - doubted)})
    print(f"  {package}")
    for name, count in figures.items():
        bench.figure("  " + name, count)
    if missed := labels["true"] - doubted:
        print(f"    missed: {' '.join(sorted(missed))}")
    if unlabelled := (widened | doubted) - labels["true"] - labels["false"]:
        print(f"    not labelled: {' '.join(sorted(unlabelled))}")

    foreign_keys = conn.execute(FOREIGN_KEYS, [tables]).fetchall()
    if declared := {column for _, column in foreign_keys if column}:
        conn.execute(";".join(statement for statement, _ in foreign_keys))
        bench.figure(f"  of {len(declared)} foreign keys' columns, found without them",
                     len(declared & named_columns(conn, tables, True)))
    return figures


def run(bench):
    labels = read_labels()
    total = Counter()
    with bench.server({"fsync": "off", "shared_buffers": "128MB"}) as server:
        for package in SCRIPTS:
            script = fetch(package)
            if script is None:
                print(f"  {package}: cannot be downloaded here")
                continue
            dbname = server.create_database()
            server.run("psql", "-Xq", "-d", dbname, input=script)
            with server.connect(dbname) as conn:
                total += measure(bench, conn, package, labels[package])
    for name, part, whole, goal in [
            ("counters that a bare call migrates", "  migrated by a bare call", "  counters",
             {"at_least": 0.9}),
            ("integer keys that migrate when named", "  migrated when all are named",
             "integer keys", {"at_least": 0.9}),
            ("columns widened unasked that are no references", "  no references",
             "columns widened unasked", {"at_most": 0.02})]:
        bench.target(name, total[part] / max(total[whole], 1), **goal)
