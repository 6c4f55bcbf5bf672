"""Tests the console's page for one task."""

from console_support import (
    HTML,
    append_output,
    claim_task,
    expect_toast,
    get_button,
    get_panel,
    report_usage,
    start_task,
)
from playwright.sync_api import expect

from tasklease import pb

RECORD_SIZE_BYTES = 64 << 10
RECORDS_PER_APPEND = 15


def create_tool_record(channel, call_id, text, **fields):
    return pb.OutputRecord(
        channel=f"OUTPUT_CHANNEL_TOOL_{channel}",
        tool_name="Bash",
        tool_call_id=call_id,
        text=text,
        **fields,
    )


def test_output_is_live_and_tool_calls_are_folded(console, client):
    goal = client.start_goal("Fix the build")
    token = claim_task(client).token
    console.goto(f"/#/task/{goal.id}")
    output = get_panel(console, "Output")
    expect(output).to_contain_text("No output yet.")
    records = [
        pb.OutputRecord(text="\x1b[1mLet me "),
        pb.OutputRecord(text=f"look. {HTML}"),
        create_tool_record("CALL", "1", "ls src"),
        create_tool_record("CALL", "2", "cat absent"),
        create_tool_record("RESULT", "1", "lib.rs"),
        create_tool_record("RESULT", "2", "No such file", is_error=True),
    ]
    append_output(client, token, 0, records)
    expect(output.get_by_text(f"Let me look. {HTML}", exact=True)).to_be_visible()
    expect(output.locator("summary")).to_have_text(["Bashls src", "Bashfailedcat absent"])
    expect(output.get_by_text("lib.rs")).to_be_hidden()
    output.locator("summary").first.click()
    append_output(client, token, len(records), [pb.OutputRecord(text="Done.")])
    expect(output.get_by_text("Done.")).to_have_count(1)
    expect(output.get_by_text("lib.rs")).to_be_visible()
    expect(output.get_by_text("No such file")).to_be_hidden()


def test_large_output_opens_at_its_end_without_reading_the_rest(console, client):
    task = client.create("x")
    token = start_task(client, task)
    record_count = 69 * RECORDS_PER_APPEND
    padding = ("x" * 63 + "\n") * (RECORD_SIZE_BYTES // 64 - 1)
    for offset in range(0, record_count, RECORDS_PER_APPEND):
        indexes = range(offset, offset + RECORDS_PER_APPEND)
        append_output(client, token, offset, [{"text": f"{padding}[{i}]\n"} for i in indexes])
    responses = []
    console.on("response", lambda response: responses.append(response))
    console.goto(f"/#/task/{task.id}")
    output = get_panel(console, "Output")
    expect(output).to_contain_text(f"[{record_count - 1}]")
    pages = [response.body() for response in responses if response.url.endswith("/ListOutput")]
    assert sum(map(len, pages)) < 1 << 20

    earlier_marker = f"[{record_count - 8}]"
    expect(output).not_to_contain_text(earlier_marker)
    get_button(output, "Load earlier output").click()
    expect(output).to_contain_text(earlier_marker)


def test_message_box_reaches_running_and_waiting_task(console, client):
    task = client.create("x")
    token = start_task(client, task)
    console.goto(f"/#/task/{task.id}")
    console.get_by_label("Your message").fill("Use the staging database.")
    get_button(console, "Send").click()
    expect(get_panel(console, "Messages")).to_contain_text("Pending messages: 1.")
    expect(console.get_by_label("Your message")).to_have_value("")
    [message] = client.call(pb.ReceiveMessagesRequest(lease_token=token)).messages
    assert message.text == "Use the staging database."

    blocker = pb.Blocker(reason=pb.PAUSE_REASON_MESSAGE, topic="review")
    client.call(pb.PauseRequest(lease_token=token, blocker=blocker))
    console.goto("/#/inbox")
    card = console.get_by_role("article")
    card.get_by_label("Your message").fill("Looks good.")
    get_button(card, "Send").click()
    expect_toast(console, "Message sent.")
    request = pb.ReceiveMessagesRequest(lease_token=claim_task(client).token, topic="review")
    assert [message.text for message in client.call(request).messages] == ["Looks good."]


def test_page_shows_steps_spend_and_dependencies(console, client):
    task = client.create("x", label="Fetch", limits=pb.Limits(cost_micro_usd=2_000_000))
    dependent = client.create("y", depends_on=[task.id])
    token = start_task(client, task)
    report_usage(client, token, model="small", input_tokens=10, cost_micro_usd=500_000)
    console.goto(f"/#/task/{dependent.id}")
    dependencies = get_panel(console, "Dependencies")
    expect(dependencies).to_contain_text("0 of 1 have succeeded.")
    expect(dependencies.get_by_role("listitem")).to_contain_text("running")
    dependencies.get_by_role("link", name="Fetch").click()
    spend = get_panel(console, "Spend")
    expect(spend).to_contain_text("$0.50 of $2.00")
    expect(spend.get_by_role("row", name="small")).to_contain_text("$0.50")

    for index in range(51):
        client.call(pb.SaveStepRequest(lease_token=token, name=f"page {index}", result=HTML))
    steps = get_panel(console, "Steps")
    expect(steps).to_contain_text("51 in total.")
    steps.get_by_role("link", name="Next page").click()
    expect(steps.locator("summary b")).to_have_text(["page 50"])
    steps.locator("summary").click()
    expect(steps.locator("pre")).to_have_text(HTML)
