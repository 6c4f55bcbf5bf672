//! Limits on model usage, and the one check that serves all of them.

use super::{ApiError, ApiResult, usage::add_amounts, validate};
use crate::proto::{Amount, Limits};

/// Limits, with the usage that counts against them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    pub limits: Limits,
    pub used: Amount,
    pub reserved: Amount,
    pub calls: CallAllowance,
}

/// The same for the number of calls, which only a quota limits.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallAllowance {
    pub limit: Option<i64>,
    pub used: i64,
    pub reserved: i64,
}

/// Whether a request fits an [`Allowance`]. Each message states the limit and the amounts.
#[derive(Debug, PartialEq)]
pub enum Fit {
    Fits,
    /// It would fit without the open reservations.
    Reserved(String),
    Exhausted(String),
}

/// One limit of an [`Allowance`], with the amounts in its unit.
struct Dimension {
    limit: i64,
    used: i64,
    reserved: i64,
    requested: i64,
    format_value: fn(i64) -> String,
}

impl Allowance {
    /// A request, which is one call, fits if used + reserved + requested is within every limit.
    pub fn check_request(&self, requested: Amount) -> Fit {
        let excess = self.describe_excess(requested);
        match (excess, self.describe_reached_limit()) {
            (Some(excess), None) if self.can_ever_fit(requested) => Fit::Reserved(excess),
            (Some(reason), _) | (None, Some(reason)) => Fit::Exhausted(reason),
            (None, None) => Fit::Fits,
        }
    }

    /// Returns `true` if `requested` would fit once all reservations were released unused.
    pub fn can_ever_fit(&self, requested: Amount) -> bool {
        self.list_dimensions(requested)
            .all(|dimension| dimension.used.saturating_add(dimension.requested) <= dimension.limit)
    }

    /// Describes the first limit that `used` has reached, such as "has used $2.00 of its limit of $2.00".
    pub fn describe_reached_limit(&self) -> Option<String> {
        self.describe_reached_percent(100)
    }

    /// Describes the first limit of which `used` is at least `percent`.
    pub fn describe_reached_percent(&self, percent: i64) -> Option<String> {
        let reached = self.list_dimensions(Amount::default()).find(|dimension| {
            i128::from(dimension.used) * 100 >= i128::from(dimension.limit) * i128::from(percent)
        })?;
        let [used, limit] = [reached.used, reached.limit].map(reached.format_value);
        Some(format!("has used {used} of its limit of {limit}"))
    }

    pub fn get_remaining(&self) -> Limits {
        let allocated = add_amounts(self.used, self.reserved);
        let get_remainder = |limit: Option<i64>, allocated: i64| Some((limit? - allocated).max(0));
        Limits {
            tokens: get_remainder(self.limits.tokens, allocated.tokens),
            cost_micro_usd: get_remainder(self.limits.cost_micro_usd, allocated.cost_micro_usd),
            turns: None,
        }
    }

    /// Adds one call of `amount` to what is reserved.
    pub fn add_reservation(&mut self, amount: Amount) {
        self.reserved = add_amounts(self.reserved, amount);
        self.calls.reserved += 1;
    }

    fn describe_excess(&self, requested: Amount) -> Option<String> {
        let exceeded = self.list_dimensions(requested).find(|dimension| {
            let allocated = dimension.used.saturating_add(dimension.reserved);
            allocated.saturating_add(dimension.requested) > dimension.limit
        })?;
        let [requested, limit, used, reserved] = [
            exceeded.requested,
            exceeded.limit,
            exceeded.used,
            exceeded.reserved,
        ]
        .map(exceeded.format_value);
        Some(format!(
            "cannot fit {requested} more in its limit of {limit}, with {used} used and {reserved} reserved"
        ))
    }

    fn list_dimensions(&self, requested: Amount) -> impl Iterator<Item = Dimension> {
        let tokens = self.limits.tokens.map(|limit| Dimension {
            limit,
            used: self.used.tokens,
            reserved: self.reserved.tokens,
            requested: requested.tokens,
            format_value: format_tokens,
        });
        let cost = self.limits.cost_micro_usd.map(|limit| Dimension {
            limit,
            used: self.used.cost_micro_usd,
            reserved: self.reserved.cost_micro_usd,
            requested: requested.cost_micro_usd,
            format_value: format_dollars,
        });
        let calls = self.calls.limit.map(|limit| Dimension {
            limit,
            used: self.calls.used,
            reserved: self.calls.reserved,
            requested: 1,
            format_value: format_calls,
        });
        [tokens, cost, calls].into_iter().flatten()
    }
}

/// Returns `true` if `limits` restrict tokens or cost.
pub fn is_metered(limits: &Limits) -> bool {
    limits.tokens.is_some() || limits.cost_micro_usd.is_some()
}

pub fn parse_limits(limits: Option<Limits>) -> ApiResult<Limits> {
    let limits = limits.unwrap_or_default();
    validate::check_non_negative("limits.tokens", limits.tokens())?;
    validate::check_non_negative("limits.cost_micro_usd", limits.cost_micro_usd())?;
    validate::check_non_negative("limits.turns", limits.turns())?;
    Ok(limits)
}

/// Like [`parse_limits`], for a task that is not a goal.
pub fn parse_task_limits(limits: Option<Limits>) -> ApiResult<Limits> {
    let limits = parse_limits(limits)?;
    if limits.turns.is_some() {
        return Err(ApiError::invalid_field(
            "limits.turns",
            "applies only to a goal; omit it",
        ));
    }
    Ok(limits)
}

pub fn merge_limits(base: Limits, overrides: Limits) -> Limits {
    Limits {
        tokens: overrides.tokens.or(base.tokens),
        cost_micro_usd: overrides.cost_micro_usd.or(base.cost_micro_usd),
        turns: overrides.turns.or(base.turns),
    }
}

pub fn clear_limits(limits: &mut Limits, names: &[String]) -> ApiResult<()> {
    for name in names {
        match name.as_str() {
            "tokens" => limits.tokens = None,
            "cost_micro_usd" => limits.cost_micro_usd = None,
            "turns" => limits.turns = None,
            _ => {
                let problem = format!("accepts tokens, cost_micro_usd or turns, got {name:?}");
                return Err(ApiError::invalid_field("clear_limits", problem));
            }
        }
    }
    Ok(())
}

pub fn format_tokens(count: i64) -> String {
    format!("{count} tokens")
}

fn format_calls(count: i64) -> String {
    format!("{count} call{}", if count == 1 { "" } else { "s" })
}

/// Formats as `$1.50` or `$0.0003`.
pub fn format_dollars(micro_usd: i64) -> String {
    let fraction = format!("{:06}", micro_usd % 1_000_000);
    format!(
        "${}.{:0<2}",
        micro_usd / 1_000_000,
        fraction.trim_end_matches('0')
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_tokens(used: i64, reserved: i64, requested: i64) -> Fit {
        let to_amount = |tokens| Amount {
            tokens,
            cost_micro_usd: 1,
        };
        let allowance = Allowance {
            limits: Limits {
                tokens: Some(10),
                ..Limits::default()
            },
            used: to_amount(used),
            reserved: to_amount(reserved),
            ..Allowance::default()
        };
        allowance.check_request(to_amount(requested))
    }

    #[test]
    fn request_may_fill_limit_but_not_exceed_it() {
        assert_eq!(check_tokens(3, 2, 5), Fit::Fits);
        let message = "cannot fit 6 tokens more in its limit of 10 tokens, with 3 tokens used and 2 tokens reserved";
        assert_eq!(check_tokens(3, 2, 6), Fit::Reserved(message.into()));
        assert!(matches!(check_tokens(3, 2, 8), Fit::Exhausted(_)));
    }

    #[test]
    fn limit_is_reached_at_equality() {
        assert_eq!(check_tokens(9, 0, 0), Fit::Fits);
        assert!(matches!(check_tokens(10, 0, 0), Fit::Exhausted(_)));
    }

    #[test]
    fn merge_limits_overrides_only_set_fields() {
        let base = Limits {
            tokens: Some(1),
            cost_micro_usd: None,
            turns: Some(3),
        };
        let overrides = Limits {
            tokens: Some(0),
            ..Limits::default()
        };
        assert_eq!(
            merge_limits(base, overrides),
            Limits {
                tokens: Some(0),
                ..base
            }
        );
    }

    #[test]
    fn format_dollars_shows_at_least_two_decimals() {
        assert_eq!(format_dollars(0), "$0.00");
        assert_eq!(format_dollars(1_500_000), "$1.50");
        assert_eq!(format_dollars(300), "$0.0003");
    }
}
