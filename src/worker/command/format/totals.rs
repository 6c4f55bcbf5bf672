//! Arithmetic on token counts and costs.

use std::array;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::proto::Usage;

/// Uncached input, output, cache read and cache write tokens. No count is negative.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TokenCounts(pub [i64; 4]);

impl TokenCounts {
    pub(super) fn sum(&self) -> i64 {
        self.0.into_iter().fold(0, i64::saturating_add)
    }

    pub(super) fn accumulate(&mut self, other: Self) {
        for (count, increase) in self.0.iter_mut().zip(other.0) {
            *count += increase;
        }
    }

    pub(super) fn saturating_sub(self, other: Self) -> Self {
        Self(array::from_fn(|index| {
            self.0[index].saturating_sub(other.0[index]).max(0)
        }))
    }

    /// Subtracts the element-wise minimum from both `self` and `other`.
    fn subtract_overlap(&mut self, other: &mut Self) {
        let original = *self;
        *self = original.saturating_sub(*other);
        *other = other.saturating_sub(original);
    }

    pub(super) fn to_usage(
        self,
        provider: &str,
        model: &str,
        cost_micro_usd: Option<i64>,
    ) -> Usage {
        let [
            uncached_tokens,
            output_tokens,
            cache_read_tokens,
            cache_write_tokens,
        ] = self.0;
        Usage {
            provider: provider.to_owned(),
            model: model.to_owned(),
            input_tokens: uncached_tokens + cache_read_tokens + cache_write_tokens,
            output_tokens,
            cache_read_tokens,
            cache_write_tokens,
            cost_micro_usd,
            ..Usage::default()
        }
    }
}

/// The usage of one model.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct ModelTotal {
    pub tokens: TokenCounts,
    /// `None` if unknown.
    pub cost_micro_usd: Option<i64>,
}

impl ModelTotal {
    pub(super) const ZERO: Self = Self {
        tokens: TokenCounts([0; 4]),
        cost_micro_usd: Some(0),
    };

    /// Subtracts the minimum of each count, and of the costs if both are known, from both totals.
    pub(super) fn subtract_overlap(&mut self, other: &mut Self) {
        self.tokens.subtract_overlap(&mut other.tokens);
        if let (Some(cost), Some(other_cost)) =
            (&mut self.cost_micro_usd, &mut other.cost_micro_usd)
        {
            let overlap = (*cost).min(*other_cost);
            *cost -= overlap;
            *other_cost -= overlap;
        }
    }
}

/// Usage by model name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Totals(pub BTreeMap<String, ModelTotal>);

impl Totals {
    pub(super) fn from_model(model: &str, total: ModelTotal) -> Self {
        Self([(model.to_owned(), total)].into())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn sum_tokens(&self) -> i64 {
        self.0.values().map(|total| total.tokens.sum()).sum()
    }

    pub(super) fn accumulate(&mut self, other: Self) {
        for (model, increase) in other.0 {
            let total = self.0.entry(model).or_insert(ModelTotal::ZERO);
            total.tokens.accumulate(increase.tokens);
            let costs = total.cost_micro_usd.zip(increase.cost_micro_usd);
            total.cost_micro_usd = costs.map(|(cost, added_cost)| cost.saturating_add(added_cost));
        }
    }

    /// Returns the increase since `earlier`, without the unchanged models. Returns `None` if a
    /// token count has decreased, which means that the totals were reset.
    pub(super) fn checked_sub(&self, earlier: &Self) -> Option<Self> {
        let mut increase = self.clone();
        for (model, earlier_total) in &earlier.0 {
            let total = increase.0.get_mut(model)?;
            if earlier_total.tokens.saturating_sub(total.tokens).sum() > 0 {
                return None;
            }
            if total == earlier_total {
                increase.0.remove(model);
                continue;
            }
            total.tokens = total.tokens.saturating_sub(earlier_total.tokens);
            let costs = total.cost_micro_usd.zip(earlier_total.cost_micro_usd);
            total.cost_micro_usd = costs
                .and_then(|(cost, earlier_cost)| cost.checked_sub(earlier_cost))
                .filter(|&cost| cost >= 0);
        }
        Some(increase)
    }
}
