import base64
import json
import shutil
import subprocess
import urllib.request

from .base import USER, Store, free_port


class EtcdStore(Store):
    scheme = "etcd"
    certificate_names = "DNS:localhost,IP:127.0.0.1"  # the gateway dials its own address

    def __init__(self, program="etcd", **options):
        super().__init__(**options)
        self.program = shutil.which(program)
        self.peer_port = free_port()
        self.secured = False
        self.cluster_token = "first"
        self.arguments = []

    def environment(self):
        return {"ETCD_UNSUPPORTED_ARCH": "arm64"}

    def command(self):
        client = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"
        peer = f"http://127.0.0.1:{self.peer_port}"
        words = [self.program, "--name", "store", "--data-dir", self.dir / "data",
                 "--listen-client-urls", client, "--advertise-client-urls", client,
                 "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
                 "--initial-cluster", f"store={peer}", "--heartbeat-interval", 10,
                 "--initial-cluster-token", self.cluster_token,
                 "--election-timeout", 100, "--bcrypt-cost", 4, "--unsafe-no-fsync"]
        if self.tls:
            words += ["--cert-file", self.certificate, "--key-file", self.key,
                      "--trusted-ca-file", self.certificate, "--client-cert-auth"]
        return words + self.arguments

    def start(self):
        super().start()
        if self.password and not self.secured:
            self.secure(self.password)
        return self

    def secure(self, password):
        """Adds USER, and turns authentication on."""
        self.call("auth/user/add", name="root", password="admin")
        self.call("auth/role/add", name="root")
        self.call("auth/user/grant", user="root", role="root")
        self.call("auth/user/add", name=USER, password=password)
        self.call("auth/role/add", name=USER)
        self.call("auth/role/grant", name=USER,
                  perm={"permType": "READWRITE", **self._prefix("/snowflake")})
        self.call("auth/user/grant", user=USER, role=USER)
        self.call("auth/enable")
        self.secured = True

    def save_snapshot(self):
        login = ["--user", "root:admin"] if self.secured else []
        self._etcdctl("--endpoints", f"127.0.0.1:{self.port}", *login, "snapshot", "save", "saved")

    def restore_snapshot(self):
        """As a new cluster, which is what the manual asks for."""
        self.kill()
        shutil.rmtree(self.dir / "data")
        self.cluster_token += "-restored"
        peer = f"http://127.0.0.1:{self.peer_port}"
        self._etcdctl("snapshot", "restore", "saved", "--name", "store", "--data-dir", "data",
                      "--initial-cluster", f"store={peer}", "--initial-advertise-peer-urls", peer,
                      "--initial-cluster-token", self.cluster_token)
        self.start()

    def _etcdctl(self, *words):
        subprocess.run([shutil.which("etcdctl"), *words], cwd=self.dir, env=self.environment(),
                       check=True, capture_output=True)

    def calls_of(self, method):
        """How often the gRPC method has been called since the start."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.port}/metrics", timeout=10) as response:
            return sum(int(line.split()[-1]) for line in response.read().decode().splitlines()
                       if line.startswith(f'grpc_server_started_total{{grpc_method="{method}"'))

    def call(self, path, **body):
        """Posts to the gateway as the administrator."""
        headers = {}
        if self.secured and path != "auth/authenticate":
            login = self.call("auth/authenticate", name="root", password="admin")
            headers["Authorization"] = login["token"]
        handlers = [urllib.request.ProxyHandler({})]
        if self.tls:
            handlers.append(urllib.request.HTTPSHandler(context=self._tls_context()))
        request = urllib.request.Request(
            f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}/v3/{path}",
            json.dumps(body).encode(), headers)
        with urllib.request.build_opener(*handlers).open(request, timeout=10) as response:
            return json.load(response)

    @staticmethod
    def _encode(text):
        return base64.b64encode(text.encode()).decode()

    def _prefix(self, folder):
        return {"key": self._encode(f"{folder}/"), "range_end": self._encode(f"{folder}0")}

    def records(self, namespace="default"):
        pairs = self.call("kv/range", **self._prefix(f"/snowflake/{namespace}")).get("kvs", [])
        return {base64.b64decode(pair["key"]).decode().rpartition("/")[2]:
                base64.b64decode(pair["value"]).decode() for pair in pairs}

    def put(self, key, value, namespace="default"):
        self.call("kv/put", key=self._encode(f"/snowflake/{namespace}/{key}"),
                  value=self._encode(value))

    def wipe(self):
        self.call("kv/deleterange", **self._prefix("/snowflake"))
