import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from harness.leases import wait_for_number, wait_for_reason
from harness.stores import RedisStore
from lease_suite import *  # noqa: F401, F403

STORE = RedisStore


def test_every_form_of_login(fleet):
    with RedisStore(password="secret") as store:
        store.call("ACL", "SETUSER", "open", "on", "nopass", "~*", "+@all")
        server = fleet.start(f"redis://hunter2@127.0.0.1:{store.port}", ttl="10min")
        assert "hunter" not in wait_for_reason(server, "authentication failed (WRONGPASS)")
        number = None
        for wanted, (login, option) in enumerate([
                ("admin@", ""), (":admin@", ""), ("default:admin@", ""), ("leaser:secret@", ""),
                ("leaser@", "&password=secret"), ("open@", ""), ("open:@", ""),
                ("", "&user=open")]):
            url = f"redis://{login}127.0.0.1:{store.port}?trust=all{option}"
            server.reload({"snowflake.lease_url": url, "snowflake.lease_range": wanted})
            number = wait_for_number(server, other_than=number)
            assert number == wanted


def test_valkeys_schemes_mean_the_same(fleet):
    for tls in [False, True]:
        with RedisStore(password="hunter2", tls=tls) as store:
            url = store.url(secret="hunter2", trust="new").replace("redis", "valkey", 1)
            server = fleet.start(url)
            assert wait_for_number(server) == 0
            assert server.value("SHOW snowflake.lease_url") == url.replace("hunter2", "*******")


def test_a_password_can_come_before_redis_asks_for_one(fleet):
    for number, login in enumerate([":early@", "early@"]):
        assert wait_for_number(fleet.start(fleet.url().replace("//", "//" + login))) == number


@contextmanager
def relay(port, replacements):
    """Yields a port that leads to Redis, with words replaced by others of their length."""
    def pass_on(source, target):
        with suppress(OSError):
            while chunk := source.recv(65536):
                for old, new in replacements.items():
                    chunk = chunk.replace(old, new)
                target.sendall(chunk)
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as redis:
                threading.Thread(target=pass_on, args=[redis, self.request], daemon=True).start()
                pass_on(self.request, redis)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def test_a_managed_service_needs_no_info_in_scripts_but_must_show_a_failover(fleet):
    replacements = {b"call('INFO'": b"call('NOPE'", b"call('TIME'": b"call('NOPE'"}
    with relay(fleet.store.port, replacements) as port:
        def url(**options):
            return fleet.url(**options).replace(f":{fleet.store.port}", f":{port}")

        assert wait_for_number(fleet.start(url(), ttl="10min")) == 0
        replacements[b"master_replid:"] = b"not_reported_:"
        server = fleet.start(url(namespace="managed"))
        assert "trust=all" in wait_for_reason(server, "its INFO has no master_replid")
        server.reload({"snowflake.lease_url": url(namespace="managed", trust="all")})
        assert wait_for_number(server) == 0
