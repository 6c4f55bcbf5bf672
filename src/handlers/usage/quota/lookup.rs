//! Finds the quotas that cover an owner and an agent, without reading the others.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    model::{
        quota::{BY_SCOPE, EXACT_OWNER, StoredQuota, scope_prefix},
        task::Spec,
    },
    tx::{Transaction, TxResult},
};

/// Returns `true` if a quota covers the task's calls to any model.
pub fn is_covered_by_quota(tx: &mut Transaction, spec: &Spec) -> TxResult<bool> {
    Ok(!list_matching_quotas(tx, spec.owner(), &spec.requested.agent_id)?.is_empty())
}

/// Returns the quotas for every model. Reads nothing if the store has no quota.
pub fn list_matching_quotas(
    tx: &mut Transaction,
    owner_key: &str,
    agent_id: &str,
) -> TxResult<Vec<Arc<StoredQuota>>> {
    if !tx.metadata().has_quotas() {
        return Ok(Vec::new());
    }
    let prefix_lengths = tx.metadata().quota_counts.keys().copied();
    let owner_patterns = prefix_lengths.filter_map(|length| match length {
        EXACT_OWNER => Some(owner_key.to_owned()),
        _ => Some(format!("{}*", owner_key.get(..length as usize)?)),
    });
    let prefixes: BTreeSet<_> = owner_patterns
        .flat_map(|pattern| ["", agent_id].map(|agent_id| scope_prefix(&pattern, agent_id)))
        .collect();
    let quota_lists = tx.try_map(prefixes, |tx, prefix| {
        tx.scan(&BY_SCOPE, prefix.prefix_range(), usize::MAX)
    })?;
    Ok(quota_lists.concat())
}
