"""A chat agent on Pydantic AI that survives the loss of its worker.

It streams its tokens to the task's output, takes follow-ups while it works, and waits for approval
of a refund. docs/messages-and-steps.md shows how to run it.
"""

import itertools
import os
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
    ToolCallPart,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.wrapper import WrapperModel
from tasklease import AsyncAttempt, Worker

IDLE_TIMEOUT = 3600
END_COMMAND = "/bye"
RESPONSE_ADAPTER = TypeAdapter(ModelResponse)

agent = Agent(instructions="You are a shop's support agent.")


@agent.tool_plain
def find_order(order_id: str) -> str:
    return f"Order {order_id}: one kettle, $40"


@agent.tool_plain(requires_approval=True)
def refund_order(order_id: str) -> str:
    return f"Order {order_id} is refunded"


class DurableModel(WrapperModel):
    """Makes each call a step, and streams its text to the task's output."""

    def __init__(self, model: Model | str, attempt: AsyncAttempt) -> None:
        super().__init__(model)
        self.attempt = attempt
        self.call_numbers = itertools.count(1)

    async def request(self, *arguments: Any, **keywords: Any) -> ModelResponse:
        async def call_model() -> Any:
            async with self.wrapped.request_stream(*arguments, **keywords) as stream:
                async for event in stream:
                    match event:
                        case PartStartEvent(part=TextPart(content=text)) if text:
                            await self.attempt.write_output(text)
                        case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                            await self.attempt.write_output(text)
            return RESPONSE_ADAPTER.dump_python(stream.get(), mode="json")

        response = await self.attempt.step(
            f"model call {next(self.call_numbers)}", call_model
        )
        return RESPONSE_ADAPTER.validate_python(response)


class DurableHooks(AbstractCapability[None]):
    """Adds follow-ups to each request, makes each tool call a step, and asks for approvals."""

    def __init__(self, attempt: AsyncAttempt) -> None:
        self.attempt = attempt
        self.request_numbers = itertools.count(1)
        self.has_end_command = False

    async def before_model_request(
        self, ctx: RunContext[None], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        async def receive_texts() -> list[str]:
            return [message.text for message in await self.attempt.receive()]

        # As a step, so that a later attempt rebuilds the history that the model saw.
        step_name = f"follow-ups {next(self.request_numbers)}"
        for text in await self.attempt.step(step_name, receive_texts):
            if text == END_COMMAND:
                self.has_end_command = True
            else:
                ctx.enqueue(text)
        return request_context

    async def wrap_tool_execute(
        self,
        ctx: RunContext[None],
        *,
        call: ToolCallPart,
        args: Any,
        handler: Any,
        **_: Any,
    ) -> Any:
        async def call_tool() -> Any:
            fields = {"tool_name": call.tool_name, "tool_call_id": call.tool_call_id}
            await self.attempt.write_output(
                call.args_as_json_str(), "tool_call", **fields
            )
            result = await handler(args)
            await self.attempt.write_output(result, "tool_result", **fields)
            return result

        return await self.attempt.step(f"tool call {call.tool_call_id}", call_tool)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[None], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        # The id is part of the question, so that each call needs its own approval.
        approvals = {
            call.tool_call_id: self.attempt.ask_approval(
                f"Run {call.tool_name} with {call.args_as_json_str()}? ({call.tool_call_id})"
            )
            for call in requests.approvals
        }
        return requests.build_results(approvals=approvals)


async def run_chat(attempt: AsyncAttempt, model: Model | str) -> str:
    """Returns the last reply, after END_COMMAND or IDLE_TIMEOUT seconds with no message."""

    async def wait_for_prompt() -> str:
        message = await attempt.wait_for_message(timeout=IDLE_TIMEOUT)
        return message.text if message else END_COMMAND

    durable_model = DurableModel(model, attempt)
    hooks = DurableHooks(attempt)
    history: list[ModelMessage] = []
    prompt = attempt.input
    for prompt_number in itertools.count(2):
        result = await agent.run(
            prompt, model=durable_model, message_history=history, capabilities=[hooks]
        )
        if hooks.has_end_command:
            break
        history = result.all_messages()
        prompt = await attempt.step(f"prompt {prompt_number}", wait_for_prompt)
        if prompt == END_COMMAND:
            break
    return result.output


if __name__ == "__main__":
    worker = Worker(concurrency=8)

    @worker.handler("chat")
    async def handle_chat(attempt: AsyncAttempt) -> str:
        # Pydantic AI's "test" model needs no key, and calls every tool.
        return await run_chat(attempt, os.environ.get("MODEL", "test"))

    worker.run()
