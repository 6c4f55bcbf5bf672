//! Row ids and log positions.

use std::{fmt, num::NonZeroU64, str::FromStr};

/// Crockford's base 32, which omits the letters that look like digits.
const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const BITS_PER_DIGIT: usize = 5;
const DIGIT_COUNT: usize = 13;

/// A positive number that fits a SQL `BIGINT`. Callers see it as 13 base-32 digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(NonZeroU64);

#[derive(Debug, PartialEq)]
pub struct ParseIdError;

impl Id {
    pub const MIN: Self = Self(NonZeroU64::MIN);
    pub const MAX: Self = Self::MIN.offset(i64::MAX as u64 - 1);

    /// Returns `None` if `value` is outside `MIN..=MAX`.
    pub fn new(value: u64) -> Option<Self> {
        NonZeroU64::new(value)
            .map(Self)
            .filter(|&id| id <= Self::MAX)
    }

    /// Returns a 63-bit hash of `key`, so that a row is found without an index.
    pub fn from_hash(key: &[u8]) -> Self {
        Self::new(xxhash_rust::xxh3::xxh3_64(key) >> 1).unwrap_or(Self::MIN)
    }

    pub const fn get(self) -> u64 {
        self.0.get()
    }

    pub const fn offset(self, count: u64) -> Self {
        Self(self.0.saturating_add(count))
    }

    pub fn next(self) -> Self {
        self.offset(1)
    }

    pub fn previous(self) -> Option<Self> {
        Self::new(self.get() - 1)
    }
}

/// Returns the empty string for `None`, as responses do.
pub fn format_optional_id(id: Option<Id>) -> String {
    id.map_or_default(|id| id.to_string())
}

/// A placeholder for a record that has yet to be decoded or given its id.
impl Default for Id {
    fn default() -> Self {
        Self::MIN
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits: [u8; DIGIT_COUNT] = std::array::from_fn(|index| {
            let shift = BITS_PER_DIGIT * (DIGIT_COUNT - 1 - index);
            DIGITS[(self.get() >> shift) as usize % DIGITS.len()]
        });
        formatter.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for Id {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        if text.len() != DIGIT_COUNT {
            return Err(ParseIdError);
        }
        let append_digit = |value: u64, byte: u8| {
            let digit = DIGITS
                .iter()
                .position(|&digit| digit == byte.to_ascii_lowercase())?;
            Some(value.checked_mul(DIGITS.len() as u64)? + digit as u64)
        };
        text.bytes()
            .try_fold(0, append_digit)
            .and_then(Self::new)
            .ok_or(ParseIdError)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_form_round_trips_in_either_case() {
        for id in [Id::MIN, Id::MIN.offset(0x1234_5678_9abc), Id::MAX] {
            assert_eq!(id.to_string().parse(), Ok(id));
            assert_eq!(id.to_string().to_uppercase().parse(), Ok(id));
        }
    }

    #[test]
    fn parse_rejects_malformed_and_out_of_range_text() {
        for text in [
            "",
            "1",
            "0000000000000",
            "000000000000u",
            "8000000000000",
            "zzzzzzzzzzzzz",
        ] {
            assert_eq!(text.parse::<Id>(), Err(ParseIdError), "{text}");
        }
    }
}
