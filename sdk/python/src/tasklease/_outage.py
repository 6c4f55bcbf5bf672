"""Recognizes an unavailable model provider in the errors of its SDK, httpx and requests."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from tasklease import pb
from tasklease._errors import Fatal, ProviderUnavailable
from tasklease._messages import serialize_value

_OUTAGE_STATUS_CODES = {402, 408, 429, 500, 502, 503, 504, *range(520, 530)}
# Anthropic returns the first with status 400, and the second inside a stream with status 200.
_OUTAGE_PHRASES = ("credit balance is too low", "overloaded_error")
# Marks the metering proxy's own 429.
_DENIAL_HEADER = "x-tasklease-denied"
_OUTAGE_ATTRIBUTE = "_tasklease_outage"
_MAX_RETRY_AFTER = 365 * 86_400.0
_MAX_MESSAGE_CHARS = 4000


def get_status_code(error: BaseException) -> int | None:
    status_code = getattr(getattr(error, "response", error), "status_code", None)
    return status_code if isinstance(status_code, int) else None


def is_connect_error(error: BaseException) -> bool:
    """Returns True if the request was never sent."""
    return any(
        isinstance(cause, ConnectionRefusedError | socket.gaierror)
        or type(cause).__name__ in ("ConnectError", "ConnectTimeout")
        for cause in _iterate_causes(error)
    )


def mark_if_outage(error: Exception) -> None:
    """Makes `error` pause the task if the handler does not catch it, and it shows an outage."""
    status_code = get_status_code(error)
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    is_outage = (
        status_code in _OUTAGE_STATUS_CODES
        or (status_code and any(phrase in str(error) for phrase in _OUTAGE_PHRASES))
        or is_connect_error(error)
    )
    if is_outage and _DENIAL_HEADER not in headers:
        retry_after = _parse_retry_after(headers.get("retry-after", ""))
        message = f"{type(error).__name__}: {error}"
        vars(error)[_OUTAGE_ATTRIBUTE] = ProviderUnavailable(message, retry_after)


def build_outage_blocker(error: BaseException) -> pb.Blocker | None:
    """Returns the blocker for a handler that raised `error`, if an outage caused it."""
    for cause in _iterate_causes(error):
        if isinstance(cause, Fatal):
            return None
        outage = vars(cause).get(_OUTAGE_ATTRIBUTE, cause)
        if isinstance(outage, ProviderUnavailable):
            message = serialize_value(str(outage)[:_MAX_MESSAGE_CHARS])
            blocker = pb.Blocker(reason=pb.PAUSE_REASON_PROVIDER_UNAVAILABLE, message=message)
            if outage.retry_after > 0:
                delay = timedelta(seconds=min(outage.retry_after, _MAX_RETRY_AFTER))
                blocker.until.FromDatetime(datetime.now(UTC) + delay)
            return blocker
    return None


def _iterate_causes(error: BaseException) -> Iterator[BaseException]:
    """Yields `error`, its explicit causes and the members of groups, outermost first."""
    errors = [error]
    for current in errors:
        yield current
        members = current.exceptions if isinstance(current, BaseExceptionGroup) else ()
        errors += [
            cause for cause in (current.__cause__, *members) if cause and cause not in errors
        ]


def _parse_retry_after(text: str) -> float:
    """Returns seconds, or 0 if `text` is neither a number nor an HTTP date."""
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError, TypeError):
        return (parsedate_to_datetime(text) - datetime.now(UTC)).total_seconds()
    return 0
