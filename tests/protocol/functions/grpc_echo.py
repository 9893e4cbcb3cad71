"""A container function that serves `echo.proto`. It never decodes a message."""

import os
from concurrent.futures import ThreadPoolExecutor

import grpc


def once(note, context):
    received = dict(context.invocation_metadata())
    context.send_initial_metadata([("function", received["x-fission-function-name"])])
    context.set_trailing_metadata([("colour", received.get("colour", "none"))])
    return note


def fail(_, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such note")


methods = {
    "Once": grpc.unary_unary_rpc_method_handler(once),
    "Thrice": grpc.unary_stream_rpc_method_handler(lambda note, _: iter([note] * 3)),
    "Last": grpc.stream_unary_rpc_method_handler(lambda notes, _: list(notes)[-1]),
    "Each": grpc.stream_stream_rpc_method_handler(lambda notes, _: notes),
    "Fail": grpc.unary_unary_rpc_method_handler(fail),
}
handler = grpc.method_handlers_generic_handler("protocol.Echo", methods)
server = grpc.server(ThreadPoolExecutor(8), [handler])
server.add_insecure_port(f"127.0.0.1:{os.environ['PORT']}")
server.start()
server.wait_for_termination()
