"""Sends RPCs from any event loop, with retries and failover between replicas.

It awaits the futures of a synchronous gRPC channel. `grpc.aio` binds a channel to one event loop
and is unreliable in a process that has two, as every worker does.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2, status_pb2

from tasklease import pb
from tasklease._backoff import Backoff
from tasklease._errors import RpcError
from tasklease._settings import TokenCache, open_channel, resolve_addresses, resolve_token_source
from tasklease._threads import CallbackQueue, ThreadPool

log = logging.getLogger("tasklease")

_CALL_TIMEOUT = 30.0
# After these codes, the call may or may not have taken effect. The server never returns the last
# three: they come from a broken stream or a proxy.
_INDETERMINATE_CODES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNKNOWN,
)
# gRPC reports only through this message prefix that a request was never sent.
_CONNECT_FAILURE_PREFIX = "failed to connect to all addresses"


class _Replica:
    def __init__(self, address: str, channel: grpc.Channel) -> None:
        self.address = address
        self.channel = channel
        self._methods_by_request_type: dict[str, Any] = {}

    def get_method(self, request: Message) -> Any:
        request_type = request.DESCRIPTOR.full_name
        if request_type not in self._methods_by_request_type:
            self._methods_by_request_type[request_type] = self._bind_method(request)
        return self._methods_by_request_type[request_type]

    def _bind_method(self, request: Message) -> Any:
        descriptor: Any = request.DESCRIPTOR
        for service in descriptor.file.services_by_name.values():
            for method in service.methods:
                if method.input_type is descriptor:
                    channel = self.channel
                    bind = channel.unary_stream if method.server_streaming else channel.unary_unary
                    response_type = GetMessageClass(method.output_type)
                    path = f"/{service.full_name}/{method.name}"
                    return bind(path, type(request).SerializeToString, response_type.FromString)
        raise TypeError(
            f"no RPC takes a {descriptor.name}; pass a message whose name ends in Request"
        )


class Connection:
    def __init__(
        self,
        address: str | None,
        token: str | None,
        tls: grpc.ChannelCredentials | None,
        retry_timeout: float,
    ) -> None:
        addresses = resolve_addresses(address)
        self._token_cache = TokenCache(resolve_token_source(token, addresses))
        self._retry_timeout = retry_timeout
        self._replicas = [_Replica(address, open_channel(address, tls)) for address in addresses]
        self._current_replica = self._replicas[0]
        self._is_outage_logged = False

    def close(self) -> None:
        for replica in self._replicas:
            replica.channel.close()

    async def send_request(
        self,
        request: Message,
        *,
        idempotent: bool = True,
        long_poll_timeout: float = 0,
        token: str | None = None,
        retry_timeout: float | None = None,
        before_retry: Callable[[], None] = lambda: None,
    ) -> Any:
        """Calls the unary RPC that takes the type of `request`, and returns its response.

        `long_poll_timeout` extends the deadline. `token` and `retry_timeout` override the
        connection's.
        """
        backoff = Backoff(self._retry_timeout if retry_timeout is None else retry_timeout)
        while True:
            replica = self._current_replica
            method = replica.get_method(request)
            if isinstance(method, grpc.UnaryStreamMultiCallable):
                raise TypeError(
                    f"a {request.DESCRIPTOR.name} opens a stream; use `watch` or `deliveries`"
                )
            sent_token = token or self._token_cache.get_token()
            timeout = _CALL_TIMEOUT + long_poll_timeout
            call = method.future(request, timeout, _build_metadata(sent_token))
            try:
                response = await _await_response(call)
            except grpc.RpcError:
                if token or not self._reload_rejected_token(call, sent_token):
                    await self._back_off_or_raise(replica, call, backoff, idempotent=idempotent)
                before_retry()
            else:
                self._is_outage_logged = False
                return response

    async def iterate_pages(self, request: Any) -> AsyncGenerator[Any]:
        """Yields each page of the list RPC that takes the type of `request`."""
        while True:
            page = await self.send_request(request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def open_stream(self, request: Any) -> AsyncGenerator[Any]:
        """Yields the stream's messages. After a failure it reconnects from the last cursor."""
        reader = ThreadPool("tasklease-stream", CallbackQueue(asyncio.get_running_loop()))
        backoff = Backoff(self._retry_timeout)
        try:
            while True:
                replica = self._current_replica
                sent_token = self._token_cache.get_token()
                call = replica.get_method(request)(request, metadata=_build_metadata(sent_token))
                try:
                    while (message := await reader.run_in_thread(next, call, None)) is not None:
                        backoff = Backoff(self._retry_timeout)
                        if hasattr(request, "cursor"):
                            request.cursor = message.cursor
                        yield message
                    return
                except grpc.RpcError:
                    if not self._reload_rejected_token(call, sent_token):
                        await self._back_off_or_raise(replica, call, backoff, idempotent=True)
                finally:
                    call.cancel()
        finally:
            reader.close()

    def _reload_rejected_token(self, call: grpc.Call, sent_token: str) -> bool:
        """Reloads the token if `call` was UNAUTHENTICATED. Returns True if the token changed."""
        if call.code() != grpc.StatusCode.UNAUTHENTICATED:
            return False
        return self._token_cache.reload_token() != sent_token

    async def _back_off_or_raise(
        self, replica: _Replica, call: grpc.Call, backoff: Backoff, *, idempotent: bool
    ) -> None:
        code = call.code()
        reason = _parse_error_reason(call)
        message = call.details()
        had_no_effect = reason == "OVERLOADED" or message.startswith(_CONNECT_FAILURE_PREFIX)
        if code in _INDETERMINATE_CODES:
            next_index = (self._replicas.index(replica) + 1) % len(self._replicas)
            self._current_replica = self._replicas[next_index]
            if not reason:
                message = (
                    f"no answer from tasklease at {replica.address}; "
                    f"check that the server is running ({message})"
                )
        error = RpcError(code, reason or code.name, message)
        if had_no_effect or (idempotent and code in _INDETERMINATE_CODES):
            if not self._is_outage_logged:
                self._is_outage_logged = True
                log.warning("%s", error)
            if await backoff.wait_for_retry():
                return
        raise error from None


def is_retryable(refusal: pb.Refusal) -> bool:
    """Returns True if an idempotent item of a batch may succeed when it is sent again."""
    is_indeterminate = any(refusal.code == code.value[0] for code in _INDETERMINATE_CODES)
    return is_indeterminate or refusal.reason == "OVERLOADED"


def _build_metadata(token: str) -> tuple[tuple[str, str]]:
    return (("authorization", f"Bearer {token}"),)


async def _await_response(call: "grpc.Future[Any]") -> Any:
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()
    call.add_done_callback(lambda _: done.set_result(None))
    try:
        await asyncio.wrap_future(done)
    finally:
        call.cancel()
    return call.result()


def _parse_error_reason(call: grpc.Call) -> str:
    error_info = error_details_pb2.ErrorInfo()
    with suppress(KeyError):
        encoded_status = dict(call.trailing_metadata() or ())["grpc-status-details-bin"]
        for detail in status_pb2.Status.FromString(encoded_status).details:
            detail.Unpack(error_info)
    return str(error_info.reason)
