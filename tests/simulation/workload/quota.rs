//! The calls that set and delete quotas.

use fastrand::Rng;
use handlers::quota::{delete_quota, set_quota};

use super::Workload;
use crate::{call::Call, prelude::*, service::root_caller, snapshot::Snapshot};

pub const QUOTA_NAMES: [&str; 3] = ["first", "second", "third"];

impl Workload {
    pub(super) fn change_quota(&mut self, _: &Snapshot) -> Option<Call> {
        if self.one_in(6) {
            return Some(new_delete_quota_call(self.choose(&QUOTA_NAMES)));
        }
        let quota = Some(generate_quota(&mut self.rng));
        Some(Call::new(&self.root, set_quota, SetQuotaRequest { quota }).idempotent())
    }
}

pub fn new_delete_quota_call(name: &str) -> Call {
    let request = DeleteQuotaRequest { name: name.into() };
    Call::new(&root_caller(), delete_quota, request)
}

pub fn generate_quota(rng: &mut Rng) -> Quota {
    let mut choose = |choices: &[&str]| rng.choice(choices).unwrap().to_string();
    Quota {
        name: choose(&QUOTA_NAMES),
        owner_key: choose(&["*", "*", "*", "a*", "ann"]),
        agent_id: choose(&["", "", "", "default"]),
        model: choose(&["*", "*", "*", "b*"]),
        time_zone: choose(&["UTC", "Asia/Kolkata", "America/New_York"]),
        per_owner: rng.bool(),
        period: rng.i32(1..=5),
        tokens: Some(rng.i64(10..150)),
        cost_micro_usd: rng.bool().then(|| rng.i64(10..150)),
        calls: rng.bool().then(|| rng.i64(0..6)),
        usage: None,
    }
}
