"""Adds one to a counter under a lock, with nothing but generated stubs. From the repository's root:

    pip install grpcio grpcio-tools
    python -m grpc_tools.protoc -I proto --python_out=examples/python \
        --grpc_python_out=examples/python proto/zabra/v1/*.proto
    python examples/python/counter.py 127.0.0.1:2181
"""

import sys
import threading
import uuid

import grpc
from zabra.v1 import lock_pb2, lock_pb2_grpc, session_pb2, session_pb2_grpc, tree_pb2, tree_pb2_grpc

COUNTER = "/examples/counter"
ATTEMPTS = 5


def call(method, request):
    """Repeats a call that failed on the way. A write's request_id makes that safe."""
    for _ in range(ATTEMPTS - 1):
        try:
            return method(request, wait_for_ready=True)
        except grpc.RpcError as error:
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNKNOWN):
                raise
    return method(request)


def keep_alive(sessions, session, stop):
    while not stop.wait(session.timeout_ms / 4000):
        call(sessions.KeepAlive, session_pb2.KeepAliveRequest(session=session.session))


def add_one(tree, held):
    try:
        call(tree.Create, tree_pb2.CreateRequest(path=COUNTER, data=b"0", parents=True))
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.ALREADY_EXISTS:
            raise
    count = int(call(tree.Get, tree_pb2.GetRequest(path=COUNTER)).data) + 1
    # The check makes the write fail if the lock has passed on.
    steps = [
        tree_pb2.Step(check=tree_pb2.Check(path=held.ticket, czxid=held.fencing_token)),
        tree_pb2.Step(set=tree_pb2.SetRequest(path=COUNTER, data=b"%d" % count)),
    ]
    call(tree.Multi, tree_pb2.MultiRequest(steps=steps, request_id=str(uuid.uuid4())))
    return count


def main(server="127.0.0.1:2181"):
    channel = grpc.insecure_channel(server)
    sessions, locks = session_pb2_grpc.SessionStub(channel), lock_pb2_grpc.LockStub(channel)

    session = sessions.Open(session_pb2.OpenRequest())
    stop = threading.Event()
    threading.Thread(target=keep_alive, args=(sessions, session, stop), daemon=True).start()
    try:
        request = lock_pb2.AcquireRequest(
            path="/examples/counter-lock", session=session.session, request_id=str(uuid.uuid4())
        )
        held = call(locks.Acquire, request)
        print(f"holding the lock, with fencing token {held.fencing_token:#x}")
        print("the counter is now", add_one(tree_pb2_grpc.TreeStub(channel), held))
        call(locks.Release, lock_pb2.ReleaseRequest(ticket=held.ticket, session=session.session))
    finally:
        stop.set()
        sessions.Close(session_pb2.CloseRequest(session=session.session))


if __name__ == "__main__":
    main(*sys.argv[1:])
