"""DynamoDB's own ways, on emulators: signatures, credentials, throttling and kinds of table."""

import json
import re
import shlex
import subprocess
import time
import urllib.parse

import pytest
from doc_page import blocks

from harness import installed, wait_until
from harness.leases import Fleet, wait_for_number, wait_for_reason, wait_for_renewal
from harness.stores import DynamoStore, MotoStore, lease_settings
from harness.stores.aws_front import signature

LONG = "10min"


@pytest.fixture(scope="module")
def pool():
    with DynamoStore(password="secret") as store, Fleet(store) as fleet:
        yield fleet


@pytest.fixture
def fleet(pool):
    pool.reset()
    front = pool.store.front
    front.error, front.description, front.requests = None, {}, []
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


def test_throttling_is_met_with_growing_pauses(fleet):
    server = fleet.start(fleet.url(secret="secret"), "1500ms")
    wait_for_number(server)
    fleet.store.front.error = "ProvisionedThroughputExceededException"
    wait_for_reason(server, "ProvisionedThroughputExceededException")
    began_s, count = time.monotonic(), len(operations(fleet))
    wait_until(lambda: len(operations(fleet)) >= count + 5)
    assert time.monotonic() - began_s > 0.75  # without back-off, four pauses take 0.6 s at most
    fleet.store.front.error = None
    assert wait_for_number(server) == 0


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


def test_a_skewed_clock_is_allowed_for_or_named(fleet):
    server = fleet.start(fleet.url(secret="secret"), clock=-3600)
    version = subprocess.check_output(["pkg-config", "--modversion", "libcurl"], text=True)
    if [int(part) for part in version.split(".")[:2]] < [8, 4]:
        reason = wait_for_reason(server, "s behind DynamoDB's, and must be corrected")
        assert 3590 < int(re.search(r"clock is (\d+) s", reason)[1]) < 3610
        server.set_clock(0)
    assert wait_for_number(server) == 0


@pytest.mark.slow
def test_a_current_libcurl_signs_by_the_stores_clock(fleet, make_server):
    folder = installed("conda-package", "libcurl")
    server = make_server(lease_settings(fleet.url(secret="secret")), clock=3600,
                         env={"LD_LIBRARY_PATH": f"{folder}/../lib"})
    server.psql("CREATE EXTENSION snowflake")
    assert wait_for_number(server) == 0
    server.set_clock(7200)
    wait_for_renewal(fleet.store, 0, fleet.namespace)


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
