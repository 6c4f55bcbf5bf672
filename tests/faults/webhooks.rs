//! Webhook receivers that fail while the servers do, and the check of what they accepted.

use std::collections::BTreeSet;

use crate::prelude::*;

/// The deliveries of this owner go to the `json` webhook.
pub const WEBHOOK_OWNER_KEY: &str = "bob";
const SECRET_FILE: &str = "webhook.secret";
const HEALTHY: ReceiverBehavior = ReceiverBehavior::Status(200);
const FAILURES: [ReceiverBehavior; 4] = [
    ReceiverBehavior::Status(503),
    ReceiverBehavior::Disconnect,
    ReceiverBehavior::Hang,
    ReceiverBehavior::EndlessBody(500),
];

pub struct Receivers {
    json: WebhookReceiver,
    slack: WebhookReceiver,
}

impl Receivers {
    /// Starts the receivers, and writes `config` and their webhooks to the config file of `server`.
    pub fn start(server: &Server, config: &str) -> Self {
        let json = WebhookReceiver::start(HEALTHY);
        let slack = WebhookReceiver::start(HEALTHY);
        let common = format!("owner_keys = ['{WEBHOOK_OWNER_KEY}']\ntimeout = '300ms'");
        let json_table =
            json.format_config("json", &format!("{common}\nsecret_file = '{SECRET_FILE}'"));
        let slack_table = slack.format_config("slack", &format!("{common}\nformat = 'slack'"));
        server.write_file(SECRET_FILE, WEBHOOK_SECRET);
        server.write_config(&format!("{config}\n{json_table}{slack_table}"));
        Self { json, slack }
    }

    pub fn fail_temporarily(&self) {
        for receiver in [&self.json, &self.slack] {
            receiver.set_behavior(fastrand::choice(FAILURES).unwrap());
        }
        sleep_ms(fastrand::u64(200..1200));
        for receiver in [&self.json, &self.slack] {
            receiver.set_behavior(HEALTHY);
        }
    }

    /// Waits until Slack has accepted a message about `task_id`.
    pub fn wait_for_notification(&self, task_id: &str) {
        self.slack.wait_for_requests(1, |request| {
            request.is_accepted() && request.body["text"].as_str().unwrap().contains(task_id)
        });
    }

    /// Returns the task id, event revision and delivery id of each accepted result.
    pub fn list_accepted_results(&self) -> BTreeSet<(String, i64, String)> {
        let mut requests = self.json.list_requests();
        requests.retain(|request| request.is_accepted() && request.body["type"] == "task.ended");
        let to_result = |request: &WebhookRequest| {
            let get_field = |name: &str| request.body["data"]["event"][name].as_str().unwrap();
            let revision = get_field("revision").parse().unwrap();
            (get_field("taskId").into(), revision, request.id().into())
        };
        requests.iter().map(to_result).collect()
    }
}
