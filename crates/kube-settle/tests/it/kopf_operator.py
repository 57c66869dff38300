"""An operator for the tests, built on kopf. It also serves an aggregated API, to show that the API server reaches it."""

import http.server
import json
import ssl
import threading

import kopf

CERTIFICATE = "/code/tls.crt"
KEY = "/code/tls.key"


class AggregatedApi(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        answer = {"kind": "APIResourceList", "groupVersion": "aggregated.test/v1", "resources": []}
        body = json.dumps(answer | {"user": self.headers["X-Remote-User"]}).encode()
        self.send_response(200 if self.path.startswith("/apis/") else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: object) -> None:
    settings.admission.server = kopf.WebhookServer(addr="0.0.0.0", port=9443, certfile=CERTIFICATE, pkeyfile=KEY)

    # Only a client that holds the API server's front-proxy certificate gets in.
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="/code/front-proxy-ca.crt")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(CERTIFICATE, KEY)
    server = http.server.ThreadingHTTPServer(("0.0.0.0", 8443), AggregatedApi)
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()


@kopf.on.validate("widgets.kopf.test", id="size")
def check_size(spec: kopf.Spec, **_: object) -> None:
    if spec.get("size", 0) > 10:
        raise kopf.AdmissionError("a widget may not be larger than 10")


@kopf.on.create("widgets.kopf.test")
def build(patch: kopf.Patch, **_: object) -> None:
    patch.status["conditions"] = [{"type": "Ready", "status": "True", "reason": "Built"}]
