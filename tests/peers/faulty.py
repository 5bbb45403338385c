"""A PACS, a web gateway and an HL7 receiver that misbehave on demand. All are context managers."""

import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from hl7apy.parser import parse_segment
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, StoragePresentationContexts, evt
from pynetdicom.sop_class import Verification

from tests.peers.processes import LOOPBACK

ABORT = "abort"


class FaultyPacs:
    """`answer` is a status, ABORT, or a function from pynetdicom's event to either."""

    def __init__(self, syntaxes=ALL_TRANSFER_SYNTAXES, classes=None, port=0, tls=None):
        self.answer = 0x0000
        self.stored = []
        self.attempts = self.associations = 0
        self.ae = AE("FAULTY")
        self.ae.add_supported_context(Verification)
        for each in classes or [each.abstract_syntax for each in StoragePresentationContexts]:
            self.ae.add_supported_context(each, syntaxes)
        handlers = [(evt.EVT_C_STORE, self._store), (evt.EVT_ACCEPTED, self._count)]
        self.server = self.ae.start_server(
            (LOOPBACK, port), block=False, ssl_context=tls, evt_handlers=handlers
        )
        self.port = self.server.server_address[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.ae.shutdown()

    def settings(self, name="faulty", **more):
        return {"name": name, "host": LOOPBACK, "port": self.port, "ae_title": "FAULTY"} | more

    def _count(self, _):
        self.associations += 1

    def _store(self, event):
        self.attempts += 1
        answer = self.answer(event) if callable(self.answer) else self.answer
        if answer == ABORT:
            event.assoc.abort()
            return 0xC000
        if answer == 0x0000 or (isinstance(answer, int) and answer >> 12 == 0xB):
            event.dataset.file_meta = event.file_meta
            self.stored.append(event.dataset)
        return answer


class _Threaded:
    def _serve(self, server, tls):
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.daemon_threads = True
        server.handle_error = lambda *_: None  # clients hang up on purpose
        self._server, self.port = server, server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Gateway(_Threaded):
    """Stands before the web server at `upstream`, such as `medplum.origin`.

    `answer` takes an `httpx.Request` and returns an `httpx.Response`, ABORT, or None to pass it on.
    """

    def __init__(self, upstream=None, port=0, tls=None):
        self.answer = lambda request: None
        self.requests = []
        self.connections = set()
        self._upstream = upstream
        self._transport = httpx.HTTPTransport(verify=False)
        gateway = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                gateway._handle(self)

            do_POST = do_PUT = do_GET

            def log_message(self, *_):
                pass

        self._serve(ThreadingHTTPServer((LOOPBACK, port), Handler), tls)
        self.origin = f"{'https' if tls else 'http'}://{LOOPBACK}:{self.port}"

    def __exit__(self, *_):
        super().__exit__()
        self._transport.close()

    def forward(self, request):
        url = self._upstream + request.url.raw_path.decode()
        onward = httpx.Request(
            request.method, url, headers=request.headers, content=request.content
        )
        response = self._transport.handle_request(onward)
        response.read()
        return response

    def _handle(self, handler):
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        url, headers = self.origin + handler.path, handler.headers.items()
        request = httpx.Request(handler.command, url, headers=headers, content=body)
        self.requests.append(request)
        self.connections.add(handler.client_address)
        response = self.answer(request) or self.forward(request)
        if response == ABORT:
            handler.close_connection = True
            return
        handler.send_response(response.status_code)
        for name in ("Content-Type", "Location", "Retry-After"):
            if name in response.headers:
                handler.send_header(name, response.headers[name])
        handler.send_header("Content-Length", str(len(response.content)))
        handler.end_headers()
        handler.wfile.write(response.content)


class Hl7Receiver(_Threaded):
    """`answer` is an MSA-1 code, ABORT, or a function from the control ID to the reply's bytes."""

    def __init__(self, port=0, tls=None):
        self.answer = "AA"
        self.messages = []
        self.connections = 0
        receiver = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                receiver._handle(self.request)

        class Server(socketserver.ThreadingTCPServer):
            allow_reuse_address = True

        self._serve(Server((LOOPBACK, port), Handler), tls)

    def settings(self, name="hl7", **more):
        return {"name": name, "host": LOOPBACK, "port": self.port, "release": "immediately"} | more

    def _handle(self, sock):
        self.connections += 1
        received = b""
        while chunk := sock.recv(65536):
            received += chunk
            if received.endswith(b"\x1c\r"):
                assert received.startswith(b"\x0b")
                message, received = received[1:-2].decode(), b""
                self.messages.append(message)
                control_id = parse_segment(message.split("\r")[0]).msh_10.value
                if self.answer == ABORT:
                    return
                if callable(self.answer):
                    sock.sendall(self.answer(control_id))
                else:
                    sock.sendall(acknowledgement(self.answer, control_id))


def acknowledgement(code, control_id, text="", more=""):
    header = "MSH|^~\\&|EHR||RETINODE||20250101120000||ACK^R01^ACK|1|P|2.5"
    return f"\x0b{header}\rMSA|{code}|{control_id}|{text}\r{more}\x1c\r".encode()
