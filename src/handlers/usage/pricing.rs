//! Prices a reported or estimated model call.

use std::time::{Duration, SystemTime};

use crate::{
    model::{pricing::resolve_cost, task::Spec},
    proto::Usage,
    tx::Transaction,
};

/// Fills in what the reporter omitted: the agent's model, and the cost at that model's price.
pub fn complete_usage(tx: &Transaction, spec: &Spec, mut usage: Usage) -> Usage {
    if let Some(profile) = &spec.agent_profile
        && usage.model.is_empty()
    {
        usage.model.clone_from(&profile.model);
        if usage.provider.is_empty() {
            usage.provider.clone_from(&profile.provider);
        }
    }
    let now = SystemTime::UNIX_EPOCH + Duration::from_micros(tx.now().as_micros().unsigned_abs());
    usage.cost_micro_usd = resolve_cost(&tx.policy().prices, &usage, now);
    usage
}
