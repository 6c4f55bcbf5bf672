//! Activates a new policy, as the next generation.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    handlers::{
        goal::enqueue_live_goals,
        schedule::sync_sop_triggers,
        sop::{DrainScope, apply_policy_change, list_unstopped_steps, start_drains},
    },
    kv::compute_digest,
    model::{
        ApiResult, ErrorReason, Id,
        generation::Generation,
        policy::{DEFAULT_NAME, Policy},
        queue::build_queue_resumed_topic,
    },
    proto::ReloadResponse,
    tx::{ActivePolicy, Transaction, TxResult},
};

const MAX_REPLACED_DIGESTS: usize = 64;

/// Activates a starting server's policy, unless it is already active. While other replicas are
/// serving, it also skips a replaced policy, so that an old replica which restarts during a rollout
/// does not restore its config.
pub fn activate_startup_policy(
    tx: &mut Transaction,
    policy: &Arc<Policy>,
    has_other_replicas: bool,
) -> TxResult<()> {
    if let Some(generation_id) = tx.metadata().generation_id {
        if tx.policy() == policy {
            return Ok(());
        }
        if has_other_replicas {
            let generation = tx.get_required::<Generation>(generation_id)?;
            if generation
                .replaced_digests
                .contains(&compute_policy_digest(policy)?)
            {
                return Ok(());
            }
        }
    }
    reload_policy(tx, policy, DrainScope::Withdrawn)?;
    Ok(())
}

/// Activates `policy`, and applies it to queues, schedules, SOP runs and goals.
pub fn reload_policy(
    tx: &mut Transaction,
    policy: &Arc<Policy>,
    drain_scope: DrainScope,
) -> TxResult<ReloadResponse> {
    let previous = tx.active_policy.clone();
    replace_generation(tx, &previous, policy)?;
    update_withdrawn_queues(tx, &previous);
    sync_sop_triggers(tx)?;
    apply_policy_change(tx, &previous.policy)?;
    enqueue_live_goals(tx)?;
    tx.reconcile_pending()?;
    let draining_ids = start_drains(tx, drain_scope)?;
    let unstopped_ids = list_unstopped_steps(tx)?;
    Ok(ReloadResponse {
        generation: tx.active_policy.generation_number,
        problems: policy.catalog.list_reported_problems(),
        draining: draining_ids.iter().map(Id::to_string).collect(),
        still_running: unstopped_ids.iter().map(Id::to_string).collect(),
    })
}

fn replace_generation(
    tx: &mut Transaction,
    previous: &ActivePolicy,
    policy: &Arc<Policy>,
) -> TxResult<()> {
    let mut replaced_digests = Vec::new();
    if let Some(previous_id) = previous.generation_id {
        replaced_digests.clone_from(&tx.get_required::<Generation>(previous_id)?.replaced_digests);
        let previous_digest = compute_policy_digest(&previous.policy)?;
        replaced_digests.retain(|digest| *digest != previous_digest);
        replaced_digests.insert(0, previous_digest);
        replaced_digests.truncate(MAX_REPLACED_DIGESTS);
        tx.delete::<Generation>(previous_id);
    }
    let id = tx.allocate_id();
    let number = previous.generation_number + 1;
    tx.insert(Generation {
        id,
        number,
        policy_json: serialize_policy(policy)?,
        replaced_digests,
    });
    tx.metadata_mut().generation_id = Some(id);
    tx.active_policy = ActivePolicy {
        generation_id: Some(id),
        generation_number: number,
        policy: policy.clone(),
        is_locally_created: true,
    };
    Ok(())
}

fn serialize_policy(policy: &Policy) -> ApiResult<String> {
    serde_json::to_string(policy).map_err(|error| {
        ErrorReason::InvalidField.with_message(format!("the policy cannot be stored: {error}"))
    })
}

fn compute_policy_digest(policy: &Policy) -> ApiResult<Vec<u8>> {
    Ok(compute_digest(&[serialize_policy(policy)?.as_bytes()]))
}

/// An agent's queue is withdrawn while the agent is disabled, or removed from the policy.
fn update_withdrawn_queues(tx: &mut Transaction, previous: &ActivePolicy) {
    let agents = &tx.policy().clone().agents;
    let previously_withdrawn = std::mem::take(&mut tx.metadata_mut().withdrawn_queues);
    // Configuring any agent removes the default agent, but the default queue is shared.
    let previous_agents = previous
        .policy
        .agents
        .keys()
        .filter(|name| *name != DEFAULT_NAME);
    let names: BTreeSet<_> = previously_withdrawn
        .iter()
        .chain(previous_agents)
        .chain(agents.keys())
        .collect();
    for name in names {
        if agents
            .get(name)
            .map_or(name == DEFAULT_NAME, |agent| agent.enabled)
        {
            tx.notify_topic(build_queue_resumed_topic(name));
        } else {
            tx.metadata_mut().withdrawn_queues.push(name.clone());
        }
    }
}
