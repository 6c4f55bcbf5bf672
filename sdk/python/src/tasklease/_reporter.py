"""Reports the outcomes of attempts, on the SDK's event loop."""

import asyncio
import logging
from collections.abc import Callable, Sequence

import grpc
from google.protobuf.message import Message

from tasklease import pb
from tasklease._attempt_state import OutcomeRequest
from tasklease._connection import Connection
from tasklease._errors import RpcError
from tasklease._messages import MAX_BATCH_ITEMS, split_into_batches
from tasklease._output import append_items, warn_of_lost_output

log = logging.getLogger("tasklease")

_INVALID_REQUEST_CODES = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.OUT_OF_RANGE)


class OutcomeReporter:
    def __init__(self, connection: Connection, delay_claims: Callable[[float], None]) -> None:
        self._connection = connection
        self._delay_claims = delay_claims
        # Each future resolves to True if the server recorded its request.
        self._finalize_queue: list[tuple[pb.FinalizeRequest, asyncio.Future[bool]]] = []
        self._finalize_queued = asyncio.Event()

    async def report_outcome(self, task_id: str, request: OutcomeRequest) -> None:
        """Returns once the server has recorded or rejected `request`."""
        if isinstance(request, pb.UsageReportRequest):
            await self._move_usage_to_ledger(task_id, request)
            return
        if len(request.usage) > MAX_BATCH_ITEMS:
            await self._move_usage_to_ledger(task_id, request)
        if isinstance(request, pb.FinalizeRequest) and await self._finalize_in_batch(request):
            return
        # An unbatched request gets its own retries and error.
        if error := await self._send_outcome(task_id, request):
            log.warning("the outcome of task %s was rejected: %s", task_id, error)
            if error.code in _INVALID_REQUEST_CODES:
                await self._try_send_request(_build_failure(request, error))

    async def run_finalize_loop(self) -> None:
        """Batches the requests queued during the previous RPC, so batching adds no idle latency."""
        while True:
            await self._finalize_queued.wait()
            self._finalize_queued.clear()
            entries = self._finalize_queue
            self._finalize_queue = []
            futures = (future for _, future in entries)
            for batch in split_into_batches(request for request, _ in entries):
                recorded_flags = await self._send_finalize_batch(batch)
                for is_recorded, future in zip(recorded_flags, futures, strict=False):
                    future.set_result(is_recorded)

    async def _finalize_in_batch(self, request: pb.FinalizeRequest) -> bool:
        future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._finalize_queue.append((request, future))
        self._finalize_queued.set()
        return await future

    async def _send_finalize_batch(self, batch: list[pb.FinalizeRequest]) -> list[bool]:
        try:
            response = await self._connection.send_request(pb.BatchFinalizeRequest(requests=batch))
        except RpcError:
            return [False] * len(batch)
        return [item.HasField("status") for item in response.items]

    async def _send_outcome(
        self, task_id: str, request: pb.FinalizeRequest | pb.PauseRequest
    ) -> RpcError | None:
        """After a rejection, sends the output, the usage and the remainder separately."""
        error = await self._try_send_request(request)
        if error and request.HasField("output"):
            await self._move_output_to_log(task_id, request)
            error = await self._try_send_request(request)
        if error and request.usage:
            await self._move_usage_to_ledger(task_id, request)
            if error.code in _INVALID_REQUEST_CODES:
                return await self._try_send_request(request)
        return error

    async def _move_output_to_log(
        self, task_id: str, request: pb.FinalizeRequest | pb.PauseRequest
    ) -> None:
        """Appends the output of `request` and removes it from `request`."""
        item = pb.AppendOutputRequest.Item(lease_token=request.lease_token, chunk=request.output)
        [refusal] = await append_items(self._connection, [item])
        if refusal.code:
            warn_of_lost_output(task_id, refusal.message)
        request.ClearField("output")

    async def _move_usage_to_ledger(self, task_id: str, request: OutcomeRequest) -> None:
        """Reports the usage of `request` and removes it from `request`."""
        for batch in split_into_batches(request.usage):
            await self._report_usage(task_id, request.lease_token, batch)
        request.ClearField("usage")

    async def _report_usage(
        self, task_id: str, lease_token: str, records: Sequence[pb.Usage]
    ) -> None:
        request = pb.UsageReportRequest(lease_token=lease_token, usage=records)
        error = await self._try_send_request(request)
        if error and error.code in _INVALID_REQUEST_CODES and len(records) > 1:
            # One invalid record must not discard the others.
            for record in records:
                await self._report_usage(task_id, lease_token, [record])
        elif error:
            log.warning("the usage of task %s was not recorded: %s", task_id, error)

    async def _try_send_request(self, request: Message) -> RpcError | None:
        try:
            response = await self._connection.send_request(request)
        except RpcError as error:
            return error
        if isinstance(response, pb.PauseResponse) and response.HasField("claim_delay"):
            self._delay_claims(response.claim_delay.ToTimedelta().total_seconds())
        return None


def _build_failure(
    rejected: pb.FinalizeRequest | pb.PauseRequest, error: RpcError
) -> pb.FinalizeRequest:
    # Another attempt would repeat the work and its cost, and be rejected again.
    failure = pb.FinalizeRequest(
        lease_token=rejected.lease_token, status=pb.TASK_STATUS_FAILED, no_retry=True
    )
    if isinstance(rejected, pb.PauseRequest):
        failure.error = f"the task could not pause: {error}"
    else:
        failure.error = f"the server rejected the worker's result: {error}"
        failure.result = rejected.result
    return failure
