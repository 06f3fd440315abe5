"""What the lease library links, and a build without the optional clients."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import ROOT
from harness.leases import refusal_on, wait_for_number, wait_for_reason
from harness.stores import free_port, lease_settings


def output(*command):
    env = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=env).stdout


def needed(library):
    return set(re.findall(r"NEEDED\s+lib(\w+)", output("objdump", "-p", library)))


def staged(name):
    libraries = output(os.environ["PG_CONFIG"], "--pkglibdir").strip()
    return Path(os.environ["PG_STAGE"] + libraries, name)


def test_the_lease_library_links_the_stores_clients_and_no_cpp_runtime():
    library = staged("snowflake_lease.so")
    assert needed(library) >= {"pq", "hiredis", "curl", "cjson", "zookeeper_st"}
    assert not re.findall(r" U (_Z\w+)", output("nm", "-Du", library))
    for other in ("snowflake.so", "snowflake_migrate.so"):
        assert not needed(staged(other)) & {"curl", "cjson"}


@pytest.mark.slow
def test_a_build_without_the_optional_clients_says_what_is_missing(make_server, tmp_path):
    server = make_server(lease_settings("redis://%2Fnonexistent"), start=False)
    major = (server.data / "PG_VERSION").read_text().strip()
    build = tmp_path / "build"
    shutil.copytree(ROOT / f"build/pg{major}/build", build / "build",  # spares compiling the core
                    ignore=shutil.ignore_patterns("*.d"))
    make = ["make", "-s", "-C", build, "-f", ROOT / "Makefile", "PKG_CONFIG=false", "CXXFLAGS=-O0",
            "WITH_ZOOKEEPER=no", "PG_CONFIG=" + os.environ["PG_CONFIG"], f"DESTDIR={tmp_path}/root"]
    output(*make, "install-lease")
    library = next((tmp_path / "root").rglob("snowflake_lease.so"))
    assert not needed(library) & {"hiredis", "curl", "cjson", "zookeeper_st"}

    folder = server.dir / "lib"
    folder.mkdir(mode=0o755)
    (folder / library.name).write_text("not a library")
    server.configure({"dynamic_library_path": f"{folder}:$libdir"})
    server.start().psql("CREATE EXTENSION snowflake")
    wait_for_reason(server, "the snowflake_lease library cannot be used")

    shutil.copy(library, folder)
    server.reload({})
    wait_for_reason(server, "needs hiredis, and the extension was built without it")
    for url, client in [("etcd://{}", "libcurl and cJSON"), ("zookeeper://{}", "libzookeeper_st"),
                        ("dynamodb://{}/table?region=none", "libcurl and cJSON")]:
        server.reload({"snowflake.lease_url": url.format(f"127.0.0.1:{free_port()}")})
        wait_for_reason(server, f"needs {client}, and the extension was built without it")
    assert refusal_on(server).sqlstate == "55000"
    server.reload({"snowflake.lease_url": f"postgresql://postgres@/postgres?host={server.host}"})
    assert wait_for_number(server) == 0

    output(*make, "uninstall", "clean")
    assert not list(tmp_path.rglob("*.so"))
