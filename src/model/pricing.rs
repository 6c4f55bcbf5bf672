//! The cost of a model call, from `[prices]` or else from the prices bundled in `genai-prices`.

use std::{collections::BTreeMap, time::SystemTime};

use genai_prices::{PriceRequest, UsageKey};

use super::policy::Price;
use crate::proto::{Usage, UsageAccuracy};

/// Costs are summed as integer pico-dollars, so that floating-point error never rounds one up.
const PICO_USD_PER_MICRO_USD: u128 = 1_000_000;
const PICO_USD_PER_USD: f64 = 1e12;
/// The price of a one-hour cache write, as a multiple of the input price.
const CACHE_WRITE_1H_MULTIPLIER: f64 = 2.;

/// Returns micro-dollars, rounded up, or `None` if the cost is unknown. `usage` must have been
/// validated.
pub fn resolve_cost(
    prices: &BTreeMap<String, Price>,
    usage: &Usage,
    now: SystemTime,
) -> Option<i64> {
    if usage.accuracy() == UsageAccuracy::Unknown {
        return None;
    }
    if usage.cost_micro_usd.is_some() {
        return usage.cost_micro_usd;
    }
    if usage.input_tokens == 0 && usage.output_tokens == 0 && usage.web_search_requests == 0 {
        return Some(0);
    }
    let pico_usd = match prices.get(&usage.model) {
        Some(price) => {
            compute_token_cost(price, usage).saturating_add(compute_search_cost(usage, now))
        }
        None => compute_bundled_cost(usage, now)?,
    };
    let micro_usd = pico_usd.div_ceil(PICO_USD_PER_MICRO_USD);
    Some(micro_usd.try_into().unwrap_or(i64::MAX))
}

/// Returns the cost of the tokens of `usage` at `price`, in pico-dollars.
fn compute_token_cost(price: &Price, usage: &Usage) -> u128 {
    let cache_write_price = price.cache_write.unwrap_or(price.input);
    let charges = [
        (
            usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
            price.input,
        ),
        (
            usage.cache_read_tokens,
            price.cache_read.unwrap_or(price.input),
        ),
        (
            usage.cache_write_tokens - usage.cache_write_1h_tokens,
            cache_write_price,
        ),
        (
            usage.cache_write_1h_tokens,
            cache_write_price.max(price.input * CACHE_WRITE_1H_MULTIPLIER),
        ),
        (usage.output_tokens, price.output),
    ];
    charges
        .into_iter()
        .map(|(token_count, unit_price)| {
            let pico_usd_per_token = (unit_price * PICO_USD_PER_MICRO_USD as f64).round() as u128;
            pico_usd_per_token.saturating_mul(token_count as u128)
        })
        .fold(0, u128::saturating_add)
}

/// Returns the bundled cost of the web searches of `usage`, in pico-dollars. `[prices]` has only
/// token prices.
fn compute_search_cost(usage: &Usage, now: SystemTime) -> u128 {
    if usage.web_search_requests == 0 {
        return 0;
    }
    let searches = Usage {
        provider: usage.provider.clone(),
        model: usage.model.clone(),
        web_search_requests: usage.web_search_requests,
        ..Usage::default()
    };
    compute_bundled_cost(&searches, now).unwrap_or(0)
}

/// Returns pico-dollars, or `None` if the model has no bundled price. The first call decodes the
/// bundled data.
fn compute_bundled_cost(usage: &Usage, now: SystemTime) -> Option<u128> {
    // As in `Usage`, input tokens include cache tokens, and cache writes include one-hour writes.
    let counts = genai_prices::Usage::from(
        [
            (UsageKey::INPUT_TOKENS, usage.input_tokens),
            (UsageKey::OUTPUT_TOKENS, usage.output_tokens),
            (UsageKey::CACHE_READ_TOKENS, usage.cache_read_tokens),
            (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write_tokens),
            (UsageKey::CACHE_WRITE_1H_TOKENS, usage.cache_write_1h_tokens),
            (UsageKey::WEB_SEARCHES, usage.web_search_requests),
        ]
        .map(|(key, count)| (key, count as f64)),
    );
    let build_request = || {
        PriceRequest::new(&usage.model, &counts)
            .with_timestamp(now)
            .with_price_context("service_tier", &usage.service_tier)
    };
    // `usage.provider` may be empty, or name a gateway or a protocol instead of the model's vendor.
    let calculation = genai_prices::calculate(&build_request().with_provider_id(&usage.provider))
        .or_else(|_| genai_prices::calculate(&build_request()))
        .ok()?;
    Some((calculation.total_price * PICO_USD_PER_USD).round() as u128)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// $3 for input, $15 for output, $0.30 for cache reads, $3.75 and $6 for cache writes.
    const BUNDLED_MODEL: &str = "claude-sonnet-4-5";
    const OVERRIDDEN_MODEL: &str = "claude-haiku-4-5";

    fn build_usage(model: &str, input_tokens: i64, output_tokens: i64) -> Usage {
        Usage {
            model: model.to_owned(),
            input_tokens,
            output_tokens,
            ..Usage::default()
        }
    }

    fn compute_cost_at(usage: &Usage, time: &str) -> Option<i64> {
        let price = Price {
            input: 30.,
            output: 150.,
            cache_read: Some(0.3),
            cache_write: None,
        };
        let prices = BTreeMap::from([(OVERRIDDEN_MODEL.to_owned(), price)]);
        resolve_cost(&prices, usage, humantime::parse_rfc3339(time).unwrap())
    }

    fn compute_cost(usage: &Usage) -> Option<i64> {
        compute_cost_at(usage, "2026-11-01T00:00:00Z")
    }

    #[test]
    fn bundled_price_applies_with_any_provider() {
        for provider in ["", "anthropic", "openai", "internal-gateway"] {
            let usage = Usage {
                provider: provider.to_owned(),
                ..build_usage("claude-sonnet-4-5-20250929", 1000, 100)
            };
            assert_eq!(compute_cost(&usage), Some(3000 + 1500), "{provider:?}");
        }
    }

    #[test]
    fn long_context_tier_applies_to_the_whole_call() {
        let usage = build_usage(BUNDLED_MODEL, 300_000, 1000);
        assert_eq!(compute_cost(&usage), Some(300_000 * 6 + 22_500));
    }

    #[test]
    fn each_cache_token_is_billed_once_at_its_own_rate() {
        let compute_cached_cost = |model| {
            compute_cost(&Usage {
                cache_read_tokens: 1000,
                cache_write_tokens: 300,
                cache_write_1h_tokens: 200,
                ..build_usage(model, 1310, 0)
            })
        };
        assert_eq!(
            compute_cached_cost(BUNDLED_MODEL),
            Some(30 + 300 + 375 + 1200)
        );
        assert_eq!(
            compute_cached_cost(OVERRIDDEN_MODEL),
            Some(300 + 300 + 3000 + 12_000)
        );
    }

    #[test]
    fn web_searches_are_billed_at_the_bundled_price() {
        for model in [BUNDLED_MODEL, OVERRIDDEN_MODEL] {
            let usage = Usage {
                web_search_requests: 3,
                ..build_usage(model, 0, 0)
            };
            assert_eq!(compute_cost(&usage), Some(30_000), "{model}");
        }
    }

    #[test]
    fn service_tier_selects_the_price() {
        for (service_tier, expected_cost) in [("", 2000), ("flex", 1000), ("priority", 3500)] {
            let usage = Usage {
                service_tier: service_tier.to_owned(),
                ..build_usage("o3", 1000, 0)
            };
            assert_eq!(compute_cost(&usage), Some(expected_cost), "{service_tier}");
        }
    }

    #[test]
    fn transaction_time_selects_the_price() {
        let usage = build_usage("o3", 1000, 0);
        let compute_cost = |time| compute_cost_at(&usage, time);
        assert_eq!(compute_cost("2025-06-01T00:00:00Z"), Some(10_000));
        assert_eq!(compute_cost("2025-07-01T00:00:00Z"), Some(2000));
    }

    #[test]
    fn configured_price_overrides_bundled_price_and_rounds_up() {
        let usage = Usage {
            cache_read_tokens: 1,
            ..build_usage(OVERRIDDEN_MODEL, 101, 2)
        };
        assert_eq!(compute_cost(&usage), Some(3000 + 1 + 300));
    }

    #[test]
    fn reported_cost_is_never_replaced() {
        for cost_micro_usd in [Some(0), Some(7)] {
            let usage = Usage {
                cost_micro_usd,
                ..build_usage(BUNDLED_MODEL, 1000, 100)
            };
            assert_eq!(compute_cost(&usage), cost_micro_usd);
        }
    }

    #[test]
    fn unknown_accuracy_has_no_cost() {
        let usage = Usage {
            accuracy: UsageAccuracy::Unknown.into(),
            cost_micro_usd: Some(0),
            ..build_usage(BUNDLED_MODEL, 0, 0)
        };
        assert_eq!(compute_cost(&usage), None);
    }

    #[test]
    fn unknown_model_is_unpriced() {
        for model in ["", "no-such-model"] {
            assert_eq!(compute_cost(&build_usage(model, 1000, 100)), None);
        }
    }

    #[test]
    fn cost_saturates() {
        for model in [BUNDLED_MODEL, OVERRIDDEN_MODEL] {
            let usage = build_usage(model, 0, i64::MAX);
            assert_eq!(compute_cost(&usage), Some(i64::MAX), "{model}");
        }
    }
}
