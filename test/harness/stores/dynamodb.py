"""DynamoDB's emulators, with made-up credentials. Nothing here reaches AWS."""

import json
import shutil
import urllib.error
import urllib.request

from ..server import installed, wait_until
from .aws_front import REGION, AwsFront, signed_headers
from .base import USER, Store, free_port

TABLE = "leases"
KEYS = {"namespace": "HASH", "key": "RANGE"}


class DynamoStore(Store):
    """dynalite, which checks no signature. With a password, requests pass through `front`, which
    does, and which can refuse them as AWS would."""

    scheme = "dynamodb"
    path = f"/{TABLE}"
    wrong_password = "InvalidSignatureException"
    region = REGION
    admin = ("admin", "made-up")

    def __init__(self, **options):
        super().__init__(**options)
        self.emulator_port, self.front = self.port, None
        if self.password:
            self.emulator_port = free_port()
            self.front = AwsFront(self.port, self.emulator_port, {USER: self.password},
                                  (self.certificate, self.key) if self.tls else None)

    def url(self, host=None, secret=None, **options):
        return super().url(host, secret or (None if self.password else "made-up"),
                           **{"region": self.region, **options})

    def keyless_url(self, **options):
        """For credentials from a file or the environment."""
        return self.url(**options).replace(f"{USER}@", "").replace(f"{USER}:made-up@", "")

    def has_user(self):
        return True

    def command(self):
        return [shutil.which("node"), f"{installed('node-packages')}/dynalite/cli.js",
                "--host", "127.0.0.1", "--port", self.emulator_port, "--path", self.dir / "data",
                "--createTableMs", 0, "--deleteTableMs", 0]

    def start(self):
        super().start()
        if TABLE not in self.call("ListTables")["TableNames"]:
            self.create_table()
        return self

    def destroy(self):
        if self.front:
            self.front.close()
        super().destroy()

    def probe(self):
        self.call("ListTables")

    def post(self, service, headers, body):
        headers = signed_headers({"Host": f"127.0.0.1:{self.emulator_port}", **headers}, body,
                                 self.admin, self.region, service)
        request = urllib.request.Request(f"http://127.0.0.1:{self.emulator_port}/", body, headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                    request, timeout=60) as response:
                return response.read()
        except urllib.error.HTTPError as error:
            raise RuntimeError(error.read().decode()) from error

    def call(self, operation, **body):
        headers = {"Content-Type": "application/x-amz-json-1.0",
                   "X-Amz-Target": f"DynamoDB_20120810.{operation}"}
        return json.loads(self.post("dynamodb", headers, json.dumps(body).encode()))

    def create_table(self, name=TABLE, keys=KEYS):
        self.call("CreateTable", TableName=name, BillingMode="PAY_PER_REQUEST",
                  AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"}
                                        for key in keys],
                  KeySchema=[{"AttributeName": key, "KeyType": kind} for key, kind in keys.items()])
        wait_until(lambda: self.call("DescribeTable", TableName=name)["Table"]["TableStatus"]
                   == "ACTIVE")

    def drop_table(self):
        self.call("DeleteTable", TableName=TABLE)
        wait_until(lambda: TABLE not in self.call("ListTables")["TableNames"])

    def items(self):
        page = self.call("Scan", TableName=TABLE)
        yield from page["Items"]
        while "LastEvaluatedKey" in page:
            page = self.call("Scan", TableName=TABLE, ExclusiveStartKey=page["LastEvaluatedKey"])
            yield from page["Items"]

    def records(self, namespace="default"):
        return {item["key"]["S"]: item["value"]["S"] for item in self.items()
                if item["namespace"]["S"] == namespace}

    def put(self, key, value, namespace="default", **more):
        texts = {"namespace": namespace, "key": str(key), "value": value, **more}
        self.call("PutItem", TableName=TABLE,
                  Item={name: {"S": text} for name, text in texts.items()})

    def wipe(self):
        for item in list(self.items()):
            self.call("DeleteItem", TableName=TABLE, Key={key: item[key] for key in KEYS})


class MotoStore(DynamoStore):
    """moto, which keeps nothing through a restart, and can check signatures and IAM policies."""

    region = "us-east-1"  # it knows only real ones

    def command(self):
        return [f"{installed('conda-package', 'moto')}/moto_server", "-H", "127.0.0.1",
                "-p", self.port]

    def environment(self):
        return {"AWS_EC2_METADATA_DISABLED": "true", "MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}

    def check_logins(self):
        """From now on, as AWS does."""
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}/moto-api/reset-auth", b"0",
                                         {"Content-Type": "text/plain"})
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
