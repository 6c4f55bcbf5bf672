//! The schedules that implement the cron triggers of SOPs.

use std::collections::BTreeMap;

use super::manage::{create_schedule, delete_schedule_rows};
use super::rewind::copy_for_update;
use crate::{
    cron::Cron,
    model::{ApiError, Key, access::SYSTEM_ACTOR, schedule::BY_NAME},
    tx::{Transaction, TxResult},
};

/// Only the schedules of SOP triggers have names with this prefix.
pub const SOP_TRIGGER_PREFIX: &str = "sop:";

/// Makes these schedules match the active policy. An SOP that failed to load keeps its schedules,
/// whose fires then record the error.
pub fn sync_sop_triggers(tx: &mut Transaction) -> TxResult<()> {
    let policy = tx.policy().clone();
    let catalog = &policy.catalog;
    let range = Key::new()
        .pattern(&format!("{SOP_TRIGGER_PREFIX}*"))
        .prefix_range();
    let rows = tx.scan_deleting_corrupt(&BY_NAME, range, usize::MAX)?;
    let mut unmatched: BTreeMap<_, _> = rows
        .iter()
        .map(|schedule| (schedule.name.as_str(), schedule))
        .collect();
    for sop in catalog.sops.values() {
        for (name, expression, time_zone) in sop.iter_schedules() {
            let stored = unmatched.remove(name.as_str());
            let mut schedule = match stored {
                Some(stored) => copy_for_update(tx, stored),
                None => create_schedule(tx, name),
            };
            schedule.sop_name.clone_from(&sop.name);
            schedule.sop_directory.clone_from(&sop.directory);
            schedule.requester.credential = SYSTEM_ACTOR.into();
            let cron = Cron::parse(expression, time_zone).map_err(ApiError::from)?;
            schedule.set_expression(expression, &cron, tx.now());
            if stored.is_some() {
                tx.update(schedule);
            } else {
                tx.insert(schedule);
            }
        }
    }
    for schedule in unmatched.into_values() {
        let failed_to_load = !catalog.sops.contains_key(&schedule.sop_name)
            && catalog.contains_sop(&schedule.sop_name, &schedule.sop_directory);
        if !failed_to_load {
            delete_schedule_rows(tx, schedule);
        }
    }
    Ok(())
}
