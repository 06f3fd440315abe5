import os
import signal

from harness import wait_until
from harness.leases import lease_worker, status, wait_for_number, wait_for_reason, wait_for_renewal
from harness.stores import EtcdStore, free_port, lease_settings, make_certificate
from lease_suite import *  # noqa: F401, F403

STORE = EtcdStore


def test_a_login_can_come_first_and_is_repeated_only_for_a_bad_token(make_server):
    with EtcdStore() as store:
        url = store.url().replace("//", "//leaser:secret@")
        server = make_server(lease_settings(url + "?trust=new"),
                             env={"http_proxy": f"http://127.0.0.1:{free_port()}"})
        server.psql("CREATE EXTENSION snowflake")
        wait_for_number(server)
        store.secure("secret")
        wait_for_renewal(store)
        store.call("auth/user/changepw", name="leaser", password="secret")  # revokes its tokens
        wait_for_renewal(store)

        alarm = {"memberID": store.call("maintenance/status")["header"]["member_id"],
                 "alarm": "NOSPACE"}
        store.call("maintenance/alarm", action="ACTIVATE", **alarm)
        logins, tries = store.calls_of("Authenticate"), store.calls_of("Txn")
        wait_for_reason(server, "database space exceeded")
        wait_until(lambda: store.calls_of("Txn") > tries + 5)
        assert store.calls_of("Authenticate") == logins > 0
        store.call("maintenance/alarm", action="DEACTIVATE", **alarm)
        assert wait_for_number(server) == 0


def test_a_token_from_before_a_restore_is_given_up(fleet):
    """etcd does not refuse it, but waits for the Raft index that it names."""
    with EtcdStore(password="secret") as store:
        store.save_snapshot()
        for _ in range(300):
            store.put("filler", "x", "other")
        server = fleet.start(store.url(secret="secret", trust="new"))
        wait_for_number(server)
        worker = lease_worker(server)
        os.kill(worker, signal.SIGSTOP)  # so that it does not notice the outage
        store.restore_snapshot()
        wait_until(lambda: not status(server)[0], "the lease to end")
        os.kill(worker, signal.SIGCONT)
        assert wait_for_number(server) == 0


def test_the_gateways_plain_reply_is_shown(fleet):
    with EtcdStore(password="secret", tls=True) as store:
        certificate, key = make_certificate(store.dir, "named", subject="/CN=leaser")
        authorities = store.dir / "authorities.crt"
        authorities.write_text(store.certificate.read_text() + certificate.read_text())
        store.arguments = ["--trusted-ca-file", authorities]
        store.restart()
        server = fleet.start(store.url(secret="secret", cert=certificate, key=key))
        wait_for_reason(server, "CommonName of client sending a request against gateway")
