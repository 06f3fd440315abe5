"""What AWS does and dynalite does not: checking signatures and their time, and refusing."""

import hashlib
import hmac
import http.client
import json
import ssl
import threading
import time
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

DATE_FORMAT = "%Y%m%dT%H%M%SZ"
SKEW_LIMIT_S = 900
REGION = "test-region-1"


def signature(secret, scope, headers, body, method="POST", query=""):
    """Signature Version 4, over all of `headers`, whose names are in lower case."""
    names = sorted(headers)
    canonical = "\n".join([method, "/", query, *(f"{name}:{headers[name]}" for name in names), "",
                           ";".join(names), hashlib.sha256(body).hexdigest()])
    text = "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope,
                      hashlib.sha256(canonical.encode()).hexdigest()])
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def signed_headers(headers, body, login, region, service):
    date = datetime.now(timezone.utc).strftime(DATE_FORMAT)
    headers = {name.lower(): value for name, value in {**headers, "x-amz-date": date}.items()}
    scope = f"{date[:8]}/{region}/{service}/aws4_request"
    return {**headers, "authorization": (
        f"AWS4-HMAC-SHA256 Credential={login[0]}/{scope}, SignedHeaders={';'.join(sorted(headers))}"
        f", Signature={signature(login[1], scope, headers, body)}")}


class Fault(NamedTuple):
    """An error in place of the reply. A status of None cuts the reply short instead."""

    type: str = "ProvisionedThroughputExceededException"
    status: int | None = 400
    takes_effect: bool = False


class AwsFront:
    """secrets: by key ID.  tokens: the session token that a key ID needs.
    fault: gives the Fault, or None, for an operation's name.
    description: added to DescribeTable's.  requests: the (operation, body) of all that came."""

    def __init__(self, port, emulator_port, secrets, certificate_and_key=None):
        self.emulator_port, self.secrets = emulator_port, secrets
        self.tokens = {}
        self.reset()
        self.server = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self.server.front = self
        self.server.handle_error = lambda *_: None  # clients that hang up or distrust us
        if certificate_and_key:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate_and_key)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True,
                                                     do_handshake_on_connect=False)
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def reset(self):
        self.fault, self.description, self.requests = lambda _: None, {}, []

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def objection(self, headers, body):
        """The (type, message) of an error, or None."""
        fields = dict(part.strip(",").split("=") for part in headers["authorization"].split()[1:])
        key_id, scope = fields["Credential"].split("/", 1)
        signed = {name: ",".join(headers.get_all(name))
                  for name in fields["SignedHeaders"].split(";")}
        if key_id not in self.secrets:
            return "UnrecognizedClientException", "The security token is invalid."
        if unsigned := {name for name in map(str.lower, headers)
                        if name == "host" or name.startswith("x-amz-")} - set(signed):
            return "IncompleteSignatureException", f"These must be signed: {sorted(unsigned)}"
        if scope != f"{signed['x-amz-date'][:8]}/{REGION}/dynamodb/aws4_request":
            return "InvalidSignatureException", f"Credential should not be scoped to {scope}"
        if signature(self.secrets[key_id], scope, signed, body) != fields["Signature"]:
            return "InvalidSignatureException", f"The Canonical String should have been {signed}"
        if headers["x-amz-security-token"] != self.tokens.get(key_id):
            return "ExpiredTokenException", "The security token included in the request is expired"
        sent = datetime.strptime(signed["x-amz-date"], DATE_FORMAT).replace(tzinfo=timezone.utc)
        if abs(sent.timestamp() - time.time()) > SKEW_LIMIT_S:
            return "InvalidSignatureException", "Signature expired"
        return None

    def answer(self, headers, body):
        operation = headers["x-amz-target"].partition(".")[2]
        self.requests.append((operation, json.loads(body)))
        if error := self.objection(headers, body):
            return 400, _error(*error)
        fault = self.fault(operation)
        if not fault:
            return self.pass_on(headers, body)
        if fault.takes_effect:
            self.pass_on(headers, body)
        return fault.status, _error(fault.type, "Refused for the test")

    def pass_on(self, headers, body):
        emulator = http.client.HTTPConnection("127.0.0.1", self.emulator_port, timeout=60)
        emulator.request("POST", "/", body, dict(headers))
        with emulator.getresponse() as response:
            reply = json.load(response)
        emulator.close()
        reply.get("Table", {}).update(self.description)
        return response.status, reply


def _error(kind, message):
    return {"__type": f"com.amazon.coral.service#{kind}", "message": message}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status, reply = self.server.front.answer(self.headers, body)
        text = json.dumps(reply).encode()
        self.close_connection = status is None
        self.send_response(status or 200)
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text if status else text[:1])

    def log_message(self, *_):
        pass
