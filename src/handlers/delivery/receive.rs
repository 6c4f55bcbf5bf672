//! Leases deliveries to a receiver's stream.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::{
    acknowledge::run_or_fail_delivery,
    readiness::{filtered_topic_prefix, owner_topic_prefix, stream_capacity_topic},
};
use crate::{
    handlers::{
        auth::{has_task_queue, scan_accessible},
        queue::{OwnerRange, RoundRobin, Selection, save_cursor},
    },
    model::{
        Action, ApiError, ApiResult, Caller, ErrorReason, Id, Key, Task,
        delivery::{BY_READY, BY_STREAM, Delivery},
        filter::intersect_patterns,
        format_optional_id,
        limits::{MAX_NAME_BYTES, truncate_to_response_size},
        queue::OwnerCursor,
        task::Spec,
        time::MINUTE,
        validate,
    },
    proto::{self, ReceiveDeliveriesRequest},
    tx::{Transaction, TxResult, view},
};

const DEFAULT_MAX_IN_FLIGHT: usize = 8;
const DEFAULT_ACK_TIMEOUT: Duration = MINUTE;
/// An upper bound for the fields of an event, apart from its summary.
const EVENT_FIELDS_BYTES: usize = 4 * MAX_NAME_BYTES;

pub struct DeliveryReceiver {
    caller: Caller,
    stream_id: Id,
    owner_patterns: Vec<String>,
    max_in_flight: usize,
    ack_timeout: Duration,
}

impl DeliveryReceiver {
    /// `stream_id` must be unique among the streams of all replicas.
    pub fn new(
        caller: &Caller,
        request: &ReceiveDeliveriesRequest,
        stream_id: Id,
    ) -> ApiResult<Self> {
        caller.require(Action::Manage)?;
        validate::check_names("owner_keys", &request.owner_keys)?;
        if request.owner_keys.is_empty() {
            return Err(ApiError::invalid_field(
                "owner_keys",
                "is empty; name the owners, or give \"*\" for all",
            ));
        }
        let mut patterns = Vec::new();
        for requested in &request.owner_keys {
            patterns.extend(restrict_pattern(requested, caller.owner_patterns())?);
        }
        patterns.sort();
        Ok(Self {
            caller: caller.clone(),
            stream_id,
            owner_patterns: patterns,
            max_in_flight: validate::parse_count(
                "max_in_flight",
                request.max_in_flight,
                DEFAULT_MAX_IN_FLIGHT,
            )?,
            ack_timeout: validate::parse_duration("ack_timeout", request.ack_timeout)?
                .unwrap_or(DEFAULT_ACK_TIMEOUT),
        })
    }
}

/// Returns the intersection of `requested` with `allowed`. An empty `allowed` allows every owner.
fn restrict_pattern(requested: &str, allowed: &[String]) -> ApiResult<Vec<String>> {
    let intersection = intersect_patterns(requested, allowed);
    if intersection.is_empty() {
        return ErrorReason::NotAllowed.reject(format!(
            "{requested:?} is not an owner of this token; set owner_keys within {allowed:?}"
        ));
    }
    Ok(intersection)
}

/// Leases ready deliveries round-robin across owners, up to the free capacity of `receiver`.
pub fn lease_deliveries(
    tx: &mut Transaction,
    receiver: &DeliveryReceiver,
) -> TxResult<Vec<proto::Delivery>> {
    let max_in_flight = receiver.max_in_flight;
    let stream_range = Key::new().id(receiver.stream_id).prefix_range();
    let (in_flight, Selection { rows, cursor_id }) = tx.join(
        |tx| tx.scan(&BY_STREAM, stream_range, max_in_flight + 1),
        |tx| select_ready_deliveries(tx, receiver),
    )?;
    let mut ready = sort_by_owner_load(rows, &in_flight);
    let is_full = in_flight.len() >= max_in_flight;
    // A stream that one owner has filled has an extra slot for the other owners.
    let has_extra_slot = in_flight.len() == max_in_flight
        && max_in_flight > 1
        && in_flight
            .iter()
            .all(|other| other.owner == in_flight[0].owner);
    if has_extra_slot {
        ready.retain(|delivery| delivery.owner != in_flight[0].owner);
    }
    ready.truncate(max_in_flight.saturating_sub(in_flight.len()) + usize::from(has_extra_slot));
    if ready.is_empty() {
        if is_full {
            tx.await_topic(stream_capacity_topic(receiver.stream_id));
        }
        if has_extra_slot || !is_full {
            let is_filtered = has_extra_slot || !receiver.caller.queue_patterns().is_empty();
            let prefix = if is_filtered {
                filtered_topic_prefix()
            } else {
                owner_topic_prefix()
            };
            for pattern in &receiver.owner_patterns {
                tx.await_topic(prefix.clone().pattern(pattern));
            }
        }
        return Ok(Vec::new());
    }

    let candidates = tx.try_map(ready, |tx, delivery| {
        run_or_fail_delivery(tx, delivery.id, |tx| {
            let spec = tx.salvage_spec(delivery.task_id)?;
            let spec = spec.ok_or_else(|| tx.report_missing_row::<Spec>(delivery.task_id))?;
            let snapshot = delivery.snapshot.as_deref().cloned().unwrap_or_default();
            Ok((Task::new(spec, snapshot), delivery))
        })
    })?;
    let selected =
        truncate_to_response_size(candidates.into_iter().flatten(), |(task, delivery)| {
            view::estimate_full_view_bytes(task) + EVENT_FIELDS_BYTES + delivery.event.summary.len()
        });
    let selected: Vec<_> = selected.collect();
    if let Some((cursor_id, (_, last))) = cursor_id.zip(selected.last()) {
        save_cursor(tx, cursor_id, &last.owner)?;
    }
    let leased = tx.try_map(selected, |tx, (task, delivery)| {
        run_or_fail_delivery(tx, delivery.id, |tx| {
            lease_delivery(tx, receiver, &task, &delivery)
        })
    })?;
    let leased: Vec<_> = leased.into_iter().flatten().collect();
    if leased.is_empty() {
        tx.request_rerun();
    }
    Ok(leased)
}

fn select_ready_deliveries(
    tx: &mut Transaction,
    receiver: &DeliveryReceiver,
) -> TxResult<Selection<Delivery>> {
    let DeliveryReceiver {
        caller,
        owner_patterns,
        max_in_flight,
        ..
    } = receiver;
    let round_robin = RoundRobin {
        index: &BY_READY,
        get_owner: |delivery| &delivery.owner,
        scan_group: &|tx, group, limit| {
            scan_accessible(tx, &BY_READY, group.range.clone(), limit, |tx, delivery| {
                has_task_queue(tx, caller, delivery.task_id)
            })
        },
    };
    let ranges = OwnerRange::from_patterns(&Key::new(), owner_patterns, usize::MAX);
    round_robin.select_rows(tx, &ranges, *max_in_flight, || {
        OwnerCursor::compute_id(Key::new(), &[owner_patterns, caller.queue_patterns()])
    })
}

/// Moves each delivery back by one round for each delivery that its owner has in flight.
fn sort_by_owner_load(
    ready: Vec<Arc<Delivery>>,
    in_flight: &[Arc<Delivery>],
) -> Vec<Arc<Delivery>> {
    let mut counts = HashMap::<_, usize>::new();
    for delivery in in_flight {
        *counts.entry(&delivery.owner).or_default() += 1;
    }
    let mut ranked = Vec::new();
    for delivery in &ready {
        let count = counts.entry(&delivery.owner).or_default();
        *count += 1;
        ranked.push((*count, delivery));
    }
    ranked.sort_by_key(|&(count, _)| count);
    ranked
        .into_iter()
        .map(|(_, delivery)| delivery.clone())
        .collect()
}

fn lease_delivery(
    tx: &mut Transaction,
    receiver: &DeliveryReceiver,
    task: &Task,
    delivery: &Delivery,
) -> TxResult<proto::Delivery> {
    let attempt = delivery.attempt.saturating_add(1);
    tx.update(Delivery {
        attempt,
        is_ready: false,
        stream_id: Some(receiver.stream_id),
        due_time: Some(tx.service_time() + receiver.ack_timeout),
        ..delivery.clone()
    });
    let mut event = delivery.event.to_proto(&task.spec);
    if task.spec.is_placeholder {
        event.owner_key.clone_from(&delivery.owner);
    }
    Ok(proto::Delivery {
        id: delivery.id.to_string(),
        event: Some(event),
        task: Some(view::build_best_effort_view(tx, task)?),
        attempt,
        supersedes: format_optional_id(delivery.superseded_id),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::filter::contains_pattern;

    #[test]
    fn exact_name_does_not_contain_wildcard() {
        assert!(contains_pattern("chat*", "chat:*"));
        assert!(!contains_pattern("chat", "chat*"));
    }

    #[test]
    fn restrict_pattern_returns_narrower_side() {
        let allowed = ["chat:*".to_string(), "ops".to_string()];
        assert_eq!(restrict_pattern("*", &allowed).unwrap(), allowed);
        assert_eq!(restrict_pattern("chat:1", &allowed).unwrap(), ["chat:1"]);
        assert_eq!(
            restrict_pattern("mail", &allowed).unwrap_err().reason,
            ErrorReason::NotAllowed
        );
    }
}
