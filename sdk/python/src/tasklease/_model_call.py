"""The usage of one model call."""

from tasklease import pb
from tasklease._errors import ProviderUnavailable
from tasklease._messages import generate_id
from tasklease._outage import get_status_code, is_connect_error, mark_if_outage

# A gateway returns these while the provider may still be generating, and billing.
_TIMEOUT_STATUS_CODES = {408, 499, 502, 504}


class ModelCall:
    """One call to a model, as the ledger will record it."""

    def __init__(self, model: str, provider: str, reserved: pb.Amount) -> None:
        self._reserved = reserved
        self._usage = pb.Usage(call_id=generate_id(), model=model, provider=provider)
        self._has_usage = False

    def used(
        self,
        input_tokens: int,
        output_tokens: int,
        *,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        cost_usd: float | None = None,
    ) -> None:
        """Records the call's usage. `input_tokens` includes the two cache counts."""
        amounts = {
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "cache_read_tokens": cache_read_tokens,
            "cache_write_tokens": cache_write_tokens,
            "cost_usd": cost_usd or 0,
        }
        for name, amount in amounts.items():
            if amount < 0:
                raise ValueError(f"{name} must not be negative, got {amount}")
        cached_tokens = cache_read_tokens + cache_write_tokens
        if cached_tokens > input_tokens:
            raise ValueError(
                f"input_tokens ({input_tokens}) must include the two cache counts, "
                f"cache_read_tokens + cache_write_tokens ({cached_tokens})"
            )
        self._usage.input_tokens = input_tokens
        self._usage.output_tokens = output_tokens
        self._usage.cache_read_tokens = cache_read_tokens
        self._usage.cache_write_tokens = cache_write_tokens
        if cost_usd is not None:
            self._usage.cost_micro_usd = convert_to_micro_usd(cost_usd)
        self._has_usage = True

    def _record_error(self, error: Exception) -> None:
        mark_if_outage(error)
        if not self._has_usage and _is_provider_rejection(error):
            self.used(0, 0, cost_usd=0)

    def _resolve_usage(self) -> pb.Usage:
        if self._has_usage:
            return self._usage
        # The provider may have billed the call, so the reservation is the estimate of its usage.
        self._usage.accuracy = (
            pb.USAGE_ACCURACY_ESTIMATED if self._reserved.ByteSize() else pb.USAGE_ACCURACY_UNKNOWN
        )
        self._usage.input_tokens = self._reserved.tokens
        if self._reserved.cost_micro_usd:
            self._usage.cost_micro_usd = self._reserved.cost_micro_usd
        return self._usage


def convert_to_micro_usd(usd: float) -> int:
    return round(usd * 1_000_000)


def _is_provider_rejection(error: Exception) -> bool:
    status_code = get_status_code(error)
    if status_code is None:
        return isinstance(error, ProviderUnavailable) or is_connect_error(error)
    return status_code >= 400 and status_code not in _TIMEOUT_STATUS_CODES
