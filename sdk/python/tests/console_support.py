"""Helpers for the console's browser tests."""

from contextlib import contextmanager

from playwright.sync_api import expect
from support import TEST_TIMEOUT

from tasklease import pb

HTML = '<img src=x onerror="alert(1)"><script>alert(2)</script><marquee>&amp;</marquee>'


@contextmanager
def open_page(browser, base_url, **context_options):
    """A page that fails the test on a script error, a CSP violation or a cross-origin request."""
    context = browser.new_context(base_url=base_url, **context_options)
    context.set_default_timeout(TEST_TIMEOUT * 1000)
    page_errors = []
    urls = []

    def record_csp_violation(message):
        if "Content Security Policy" in message.text:
            page_errors.append(message.text)

    context.on("weberror", lambda error: page_errors.append(error.error.message))
    context.on("dialog", lambda dialog: page_errors.append(dialog.message))
    context.on("console", record_csp_violation)
    context.on("request", lambda request: urls.append(request.url))
    try:
        yield context.new_page()
    finally:
        context.close()
    assert not page_errors
    assert all(url.startswith(f"{base_url}/") for url in urls)


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def get_panel(page, name):
    return page.get_by_role("region", name=name, exact=True)


def submit_dialog(page, button_name, values_by_label):
    dialog = page.get_by_role("dialog")
    for label, value in values_by_label.items():
        dialog.get_by_label(label).fill(value)
    get_button(dialog, button_name).click()


def expect_toast(page, text):
    expect(page.locator("#toast")).to_contain_text(text)


def start_task(client, task):
    return client.call(pb.StartRequest(task=pb.TaskRef(id=task.id))).lease.token


def claim_task(client):
    [lease] = client.call(pb.ClaimRequest(wait={"seconds": TEST_TIMEOUT})).leases
    return lease


def finalize_task(client, token, status=pb.TASK_STATUS_SUCCEEDED, **fields):
    client.call(pb.FinalizeRequest(lease_token=token, status=status, **fields))


def pause_with_question(client, task, question):
    client.call(
        pb.PauseRequest(lease_token=start_task(client, task), blocker=pb.Blocker(message=question))
    )


def report_usage(client, token, **fields):
    client.call(pb.UsageReportRequest(lease_token=token, usage=[pb.Usage(**fields)]))


def append_output(client, token, offset, records):
    item = {"lease_token": token, "chunk": {"writer_id": "w", "offset": offset, "records": records}}
    [result] = client.call(pb.AppendOutputRequest(items=[item])).items
    assert not result.HasField("refusal")
