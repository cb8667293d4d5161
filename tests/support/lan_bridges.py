"""VXI-11 and HiSLIP servers on loopback, in front of a virtual instrument."""

import io
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

from vxi11 import rpc, vxi11

from hil.virtual.syntax import read_message

HISLIP_HEADER = struct.Struct("!2sBBIQ")  # prologue, type, control code, parameter, payload size
HISLIP_DATA, HISLIP_DATA_END, HISLIP_MAX_SIZE = 6, 7, 15
# The responses to Initialize, DeviceClearComplete, AsyncMaxMsgSize, AsyncInitialize and AsyncClear.
HISLIP_RESPONSE_TYPES = {0: 1, 8: 9, 15: 16, 17: 18, 19: 23}


class _Vxi11Core(rpc.Server):
    """The procedures of the core channel, on python-vxi11's RPC server."""

    def __init__(self, instrument):
        super().__init__("127.0.0.1", vxi11.DEVICE_CORE_PROG, vxi11.DEVICE_CORE_VERS, 0)
        self.packer, self.unpacker = vxi11.Packer(), vxi11.Unpacker(b"")
        self.instrument, self.request, self.response = instrument, b"", b""

    def handle_10(self):  # create_link
        self.packer.pack_uint(rpc.SUCCESS)
        self.packer.pack_create_link_resp((0, 1, 0, 1 << 20))

    def handle_11(self):  # device_write
        *_, flags, data = self.unpacker.unpack_device_write_parms()
        self.request += data
        if flags & vxi11.OP_FLAG_END:
            self.response += self.instrument.execute_message(read_message(io.BytesIO(self.request)))
            self.request = b""
        self.packer.pack_uint(rpc.SUCCESS)
        self.packer.pack_device_write_resp((0, len(data)))

    def handle_12(self):  # device_read
        size = self.unpacker.unpack_device_read_parms()[1]
        data, self.response = self.response[:size], self.response[size:]
        reason = vxi11.RX_REQCNT if self.response else vxi11.RX_END
        self.packer.pack_uint(rpc.SUCCESS)
        self.packer.pack_device_read_resp((0 if data else vxi11.ERR_IO_TIMEOUT, reason, data))

    def handle_15(self):  # device_clear
        self.response = b""
        self.packer.pack_uint(rpc.SUCCESS)
        self.packer.pack_device_error(0)

    handle_23 = handle_15  # destroy_link


def _serve_vxi11(connection, instrument):
    core = _Vxi11Core(instrument)
    while True:
        rpc.sendrecord(connection, core.handle(rpc.recvrecord(connection)))


def _serve_hislip(connection, instrument):
    stream, request = connection.makefile("rb"), b""
    while header := stream.read(HISLIP_HEADER.size):
        _, kind, _, parameter, size = HISLIP_HEADER.unpack(header)
        payload = stream.read(size)
        if kind in HISLIP_RESPONSE_TYPES:
            payload = payload if kind == HISLIP_MAX_SIZE else b""
            kind, parameter = HISLIP_RESPONSE_TYPES[kind], 0
        else:
            request += payload
            if kind == HISLIP_DATA:
                continue
            payload, request = instrument.execute_message(read_message(io.BytesIO(request))), b""
            if not payload:
                continue
        connection.sendall(HISLIP_HEADER.pack(b"HS", kind, 0, parameter, len(payload)) + payload)


@contextmanager
def serve_lan_protocol(protocol, instrument):
    """Yield the VISA resource at which `instrument` is served by "vxi11" or "hislip"."""
    serve_connection = _serve_vxi11 if protocol == "vxi11" else _serve_hislip

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(EOFError, OSError):
                serve_connection(self.connection, instrument)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        port = server.server_address[1]
        address = f",{port}::inst0" if protocol == "vxi11" else f"::hislip0,{port}"
        try:
            yield f"TCPIP0::127.0.0.1{address}::INSTR"
        finally:
            server.shutdown()
