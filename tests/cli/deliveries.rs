//! `delivery fail` and `delivery defer`.

use crate::prelude::*;

fn receive_delivery(server: &Server) -> Delivery {
    let mut stream = server.subscribe(ReceiveDeliveriesRequest {
        owner_keys: to_strings(&["ann"]),
        ..default()
    });
    stream.next_message().unwrap().deliveries.remove(0)
}

#[test]
fn delivery_can_be_failed_by_id_or_task() {
    let server = start_server();
    let task_id = server.create_task_in_status(Succeeded, spec_with_owner("ann"));
    for key in [receive_delivery(&server).id, task_id.clone()] {
        let output = server.run_expect_success(&format!("delivery fail {key} --error gone"));
        assert_eq!(output, "The delivery is failed.");
        let task = server.get_task(&task_id);
        assert_eq!(task.delivery_status(), DeliveryStatus::Failed);
        assert_eq!(task.delivery_error, "gone");
        server.run_expect_success(&format!("delivery retry {task_id}"));
    }
    assert_contains(
        &server.run_expect_failure("delivery fail absent"),
        "no delivery has the id",
    );
}

#[test]
fn deferred_delivery_is_not_sent_before_its_delay() {
    let server = start_server();
    let [deferred_id, other_id] =
        [(); 2].map(|()| server.create_task_in_status(Succeeded, spec_with_owner("ann")));
    server.run_expect_success(&format!("delivery defer {deferred_id} --for 1h"));
    assert_eq!(receive_delivery(&server).task.unwrap().id, other_id);

    server.run_expect_success(&format!("delivery defer {deferred_id} --for 50ms"));
    assert_eq!(receive_delivery(&server).task.unwrap().id, deferred_id);
}
