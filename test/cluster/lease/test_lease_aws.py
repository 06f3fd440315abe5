"""DynamoDB's own ways, on emulators: signatures, credentials, throttling and kinds of table."""

import json
import re
import shlex
import urllib.parse
from itertools import cycle
from pathlib import Path

import pytest
from doc_page import blocks

from harness import installed, wait_until
from harness.leases import (Fleet, lease_worker, refusal_on, wait_for_number, wait_for_reason,
                            wait_for_renewal)
from harness.stores import DynamoStore, MotoStore, lease_settings
from harness.stores.aws_front import Fault, signature

LONG = "10min"


@pytest.fixture(scope="module")
def pool():
    with DynamoStore(password="secret") as store, Fleet(store) as fleet:
        yield fleet


@pytest.fixture
def fleet(pool):
    pool.reset()
    pool.store.front.reset()
    return pool


def operations(fleet):
    return [operation for operation, _ in fleet.store.front.requests]


def write_credentials(path, key_id, secret, token=None, profile="default"):
    path.write_text(f"[{profile}]\naws_access_key_id = {key_id}\naws_secret_access_key = {secret}\n"
                    + (f"aws_session_token = {token}\n" if token else ""))
    path.chmod(0o644)


def test_the_front_signs_as_awss_published_example_does():
    """So the requests that it accepts below are signed as AWS's documentation says."""
    headers = {"content-type": "application/x-www-form-urlencoded; charset=utf-8",
               "host": "iam.amazonaws.com", "x-amz-date": "20150830T123600Z"}
    assert signature("wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY",
                     "20150830/us-east-1/iam/aws4_request", headers, b"", "GET",
                     "Action=ListUsers&Version=2010-05-08") == (
        "5d672d79c15b13162d9279b0855cfba6789a8edb4c82c400e06b5924a6f2b5d7")


def test_reads_are_consistent_and_paged_and_renewals_describe_nothing(fleet):
    for number in range(6):
        fleet.store.put(number, "foreign", fleet.namespace, padding="x" * 390_000)
    server = fleet.start(fleet.url(secret="secret"), "3s")
    assert wait_for_number(server) == 6
    assert server.value("SELECT count(*) FROM snowflake_leases()") == 7
    reads = [body for name, body in fleet.store.front.requests if name in ("Query", "GetItem")]
    assert all(body["ConsistentRead"] for body in reads)
    assert any("ExclusiveStartKey" in body for body in reads)
    wait_until(lambda: operations(fleet)[-4:] == ["PutItem", "GetItem"] * 2)
    fleet.store.wipe()


def test_expired_credentials_are_explained_and_a_new_file_is_used(fleet):
    store, file = fleet.store, fleet.store.dir / "credentials"
    store.front.secrets["TEMPORARY"], store.front.tokens["TEMPORARY"] = "hunter2", "hunter/new=="
    server = fleet.start(store.keyless_url(credentials=file, profile="db", trust="all"))
    reasons = [wait_for_reason(server, "could not read")]
    for secret, token, profile, words in [
            ("hunter2", "hunter/new==", "other", "under [db]"),
            ("hunter3", "hunter/new==", "db", "Canonical String"),
            ("hunter2", "hunter/old==", "db", "ExpiredTokenException")]:
        write_credentials(file, "TEMPORARY", secret, token, profile)
        reasons.append(wait_for_reason(server, words))
    write_credentials(file, "TEMPORARY", "hunter2", "hunter/new==", "db")
    wait_for_number(server)
    assert "hunter" not in "".join(reasons) + server.log()


def test_credentials_come_from_the_environment_or_nowhere(fleet, make_server):
    store = fleet.store
    url = store.keyless_url(namespace=fleet.namespace, trust="new")
    wait_for_reason(fleet.start(url), "there are no AWS credentials")
    assert not store.front.requests
    store.front.secrets["ROLE"], store.front.tokens["ROLE"] = "secret", "token"
    server = make_server(lease_settings(url), env={
        "AWS_ACCESS_KEY_ID": "ROLE", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_REGION": "elsewhere",
        "AWS_SESSION_TOKEN": "token"})
    server.psql("CREATE EXTENSION snowflake")
    assert wait_for_number(server) == 0


def test_each_request_is_tried_again_after_a_passing_error(fleet):
    """Two of every three fail, so no exchange gets through by starting again."""
    errors = cycle([Fault(), Fault("ThrottlingException"), Fault("RequestLimitExceeded"),
                    Fault("ReplicatedWriteConflictException", 409), Fault("", 503),
                    Fault("InternalServerError", 500), Fault(status=None)])
    fails = cycle([True, True, False])
    fleet.store.front.fault = lambda _: next(errors) if next(fails) else None
    server = fleet.start(fleet.url(secret="secret"), LONG)
    assert wait_for_number(server) == 0
    assert server.value("SELECT count(*) FROM snowflake_leases()") == 1


@pytest.mark.parametrize("error, tries", [("ThrottlingException", 6), ("AccessDeniedException", 1)])
def test_a_lasting_error_is_shown_after_few_tries(fleet, error, tries):
    server = fleet.start(fleet.url(secret="secret"), LONG)
    wait_for_number(server)
    fleet.store.front.reset()
    fleet.store.front.fault = lambda _: Fault(error)
    assert error in refusal_on(server, "SELECT snowflake_leases()").message_detail
    assert operations(fleet) == ["Query"] * tries


def test_a_write_that_failed_but_was_stored_is_recognised(fleet):
    writes = cycle([Fault("InternalServerError", 500, takes_effect=True), None])
    fleet.store.front.fault = lambda operation: next(writes) if operation == "PutItem" else None
    server = fleet.start(fleet.url(secret="secret"), LONG)
    assert wait_for_number(server) == 0
    assert operations(fleet)[-5:] == ["PutItem", "PutItem", "GetItem", "GetItem", "DescribeTable"]
    assert list(fleet.store.records(fleet.namespace)) == ["0", "guard"]


def test_a_stored_renewal_or_release_counts_while_reads_are_throttled(fleet):
    server = fleet.start(fleet.url(secret="secret"), LONG)
    wait_for_number(server)
    fleet.store.front.fault = lambda operation: None if operation == "PutItem" else Fault()
    for _ in range(3):  # each builds on the last, which it could not have read
        record = fleet.store.records(fleet.namespace)["0"]
        server.reload({})  # renews now
        wait_until(lambda: fleet.store.records(fleet.namespace)["0"] != record, "a renewal")
        wait_until(lambda: operations(fleet)[-1] == "GetItem")
    server.stop()
    assert fleet.store.records(fleet.namespace)["0"].startswith("v1 released")
    assert "could not release" not in server.log()


def test_a_late_renewal_does_not_count_while_reads_are_throttled(fleet):
    """The table may have been restored, and have lost a successor's claim."""
    front = fleet.store.front
    server = fleet.start(fleet.url(secret="secret"), "3s")
    wait_for_number(server)
    front.fault = (
        lambda operation: Fault("AccessDeniedException") if operation == "PutItem" else None)
    wait_for_reason(server, "AccessDeniedException")
    record = fleet.store.records(fleet.namespace)["0"]
    front.fault = lambda operation: None if operation == "PutItem" else Fault()
    wait_for_reason(server, Fault().type)
    assert fleet.store.records(fleet.namespace)["0"] != record
    front.reset()
    assert wait_for_number(server) == 0


def test_a_renewal_does_not_count_if_the_read_is_refused(fleet):
    server = fleet.start(fleet.url(secret="secret"))
    wait_for_number(server)
    fleet.store.front.fault = (
        lambda operation: None if operation == "PutItem" else Fault("AccessDeniedException"))
    wait_for_reason(server, "AccessDeniedException")


def test_an_ipv6_host_is_signed_and_shown_in_brackets(fleet):
    url = fleet.url(host="[::ffff:127.0.0.1]", secret="secret").replace("/leases", "/missing")
    reason = wait_for_reason(fleet.start(url), "does not exist")
    assert f" [::ffff:127.0.0.1]:{fleet.store.port}: the table" in reason
    assert f'--endpoint-url http://[::ffff:127.0.0.1]:{fleet.store.port}"' in reason


def test_a_missing_or_unfit_table_gets_the_command_that_makes_it(fleet):
    store = fleet.store
    store.create_table("unfit", {"id": "HASH"})
    server = fleet.start(fleet.url(secret="secret").replace("/leases", "/unfit"))
    wait_for_reason(server, 'its keys must be the strings "namespace" and "key"')
    server.reload({"snowflake.lease_url": fleet.url(secret="secret").replace("/leases", "/absent")})
    words = shlex.split(wait_for_reason(server, "does not exist").split('"')[1])
    assert words[:3] == ["aws", "dynamodb", "create-table"]
    pairs = [dict(pair.split("=") for pair in word.split(",")) for word in words if "=" in word]
    store.call("CreateTable", TableName=words[words.index("--table-name") + 1],
               BillingMode=words[words.index("--billing-mode") + 1],
               AttributeDefinitions=pairs[:2], KeySchema=pairs[2:])
    assert wait_for_number(server) == 0


def test_a_global_table_is_refused_unless_it_is_strongly_consistent(fleet):
    front = fleet.store.front
    front.description = {"Replicas": [{"RegionName": "test-region-2"}]}
    server = fleet.start(fleet.url(secret="secret"))
    wait_for_reason(server, "is a global table")
    assert "PutItem" not in operations(fleet)
    front.description = {**front.description, "MultiRegionConsistency": "STRONG"}
    assert wait_for_number(server) == 0

    front.description = {}
    fleet.store.put(5, "foreign", "legacy", **{"aws:rep:updateregion": "test-region-2"})
    server = fleet.start(fleet.url(secret="secret", namespace="legacy"))
    wait_for_reason(server, "is a global table")


def test_replies_are_read_without_rounding_a_number_or_cutting_a_key(fleet):
    fleet.store.front.description = {"TableId": None, "CreationDateTime": 2 ** 64 + 1}
    fleet.store.put("0\0x", "foreign", fleet.namespace)
    assert wait_for_number(fleet.start(fleet.url(secret="secret"))) == 0
    assert fleet.store.records(fleet.namespace)["guard"].endswith(f" {2 ** 64 + 1}")


def test_a_skewed_clock_is_allowed_for(fleet):
    server = fleet.start(fleet.url(secret="secret"), clock=-3600)
    assert wait_for_number(server) == 0
    server.set_clock(2 * 86400)  # the date in the scope is AWS's too
    wait_for_renewal(fleet.store, 0, fleet.namespace)


@pytest.mark.slow
@pytest.mark.parametrize("package", ["libcurl=7.76.1", "libcurl=7.81.0", "libcurl"])
def test_other_libcurls_send_the_port_and_the_token_as_signed(fleet, make_server, package):
    """RHEL 9 has 7.76, and Ubuntu 22.04 has 7.81."""
    store, file = fleet.store, fleet.store.dir / "session"
    store.front.secrets["SESSION"], store.front.tokens["SESSION"] = "secret", "to/ken=="
    write_credentials(file, "SESSION", "secret", "to/ken==")
    library = (installed("conda-package", package) / "../lib/libcurl.so.4").resolve()
    url = store.keyless_url(credentials=file, namespace=fleet.namespace, trust="new")
    server = make_server(lease_settings(url), env={"LD_LIBRARY_PATH": str(library.parent)})
    server.psql("CREATE EXTENSION snowflake")
    assert wait_for_number(server) == 0
    assert str(library) in Path(f"/proc/{lease_worker(server)}/maps").read_text()


@pytest.mark.slow
def test_moto_accepts_the_signature_and_the_manuals_policy_suffices(fleet):
    with MotoStore() as store:
        def iam(action, **fields):
            body = urllib.parse.urlencode({"Action": action, "Version": "2010-05-08", **fields})
            return store.post("iam", {"Content-Type": "application/x-www-form-urlencoded"},
                              body.encode()).decode()

        policy = json.loads(blocks("lease-stores.md", "json", "DynamoDB")[0])
        policy["Statement"][0]["Resource"] = "*"  # moto does not know which table a request is for
        iam("CreateUser", UserName="leaser")
        iam("PutUserPolicy", UserName="leaser", PolicyName="leases",
            PolicyDocument=json.dumps(policy))
        made = iam("CreateAccessKey", UserName="leaser")
        key_id, secret = (re.search(f"<{name}>(.*?)<", made)[1]
                          for name in ["AccessKeyId", "SecretAccessKey"])
        store.check_logins()

        file = store.dir / "credentials"
        write_credentials(file, key_id, "wrong")
        url = store.keyless_url(credentials=file, trust="new")
        first = fleet.start(url, lease_range="0")
        wait_for_reason(first, "SignatureDoesNotMatch")
        write_credentials(file, key_id, secret)
        assert wait_for_number(first) == 0
        first.reload({"snowflake.lease_ttl": LONG})
        second = fleet.start(url, lease_range="0")
        wait_for_reason(second, "is taken")
        first.stop()
        assert wait_for_number(second) == 0
        fleet.reset()
