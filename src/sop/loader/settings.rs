//! Lenient parsers for hand-written keys and values. An error is the remedy, such as "write true or false".

use std::str::FromStr;

use serde_json::Value;
use strum::VariantNames;

use crate::values;

pub const COLONS: [char; 2] = [':', '：'];
pub const COMMAS: [char; 3] = [',', '，', '、'];
/// Keys of features that a run would silently lack.
const UNSUPPORTED_KEYS: [&str; 4] = ["call", "calls", "edit", "policy"];
/// An unknown key with one of these words would control which steps run, or their permissions.
const CONTROL_WORDS: [&str; 24] = [
    "active",
    "allow",
    "allowed",
    "approval",
    "approver",
    "approvers",
    "checkpoint",
    "condition",
    "confirm",
    "confirmation",
    "decide",
    "decided",
    "decision",
    "denied",
    "deny",
    "disabled",
    "disallowed",
    "enabled",
    "gate",
    "goto",
    "if",
    "paused",
    "skip",
    "unless",
];
const MAX_NAME_BYTES: usize = 200;

/// One `key: value` of a step or of the `[sop]` table. Both file formats are parsed into these.
#[derive(Debug, Clone)]
pub struct Setting {
    pub line: usize,
    pub key: &'static str,
    pub value: String,
}

impl Setting {
    /// Returns `true` for a value such as `null`, which is equivalent to omitting the setting.
    pub fn is_null(&self) -> bool {
        match (self.key, normalize_key(strip_quotes(&self.value)).as_str()) {
            // Omitting an allow list would permit every tool.
            ("tools" | "allow_tools", _) => false,
            ("agent" | "capability", "none") => false,
            (_, value) => ["null", "none", "~"].contains(&value),
        }
    }

    pub fn format_value_error(&self, remedy: &str) -> String {
        let value = format!("{:.80}", self.value);
        format!("`{}` cannot be {value:?}: {remedy}", self.key)
    }
}

#[derive(Debug, PartialEq)]
pub enum KeyMatch {
    Known(&'static str),
    /// An unsupported or misspelled key, which is unsafe to ignore. Contains the error message.
    Rejected(String),
    Unknown,
}

/// Converts to lowercase, and replaces hyphens and spaces with underscores.
pub fn normalize_key(key: &str) -> String {
    key.trim().to_lowercase().replace(['-', ' '], "_")
}

pub fn match_key(raw_key: &str, known_keys: &[&'static str]) -> KeyMatch {
    let key = normalize_key(raw_key);
    if let Some(known_key) = known_keys.iter().find(|&&known_key| known_key == key) {
        KeyMatch::Known(known_key)
    } else if UNSUPPORTED_KEYS.contains(&key.as_str()) {
        KeyMatch::Rejected(format!(
            "`{raw_key}` is not supported, and a run would differ without it; remove it, \
             and use a capability step for a tool call or a checkpoint for an approval"
        ))
    } else if let Some(known_key) = known_keys
        .iter()
        .find(|known_key| compute_edit_distance(&key, known_key) == 1)
    {
        KeyMatch::Rejected(format!(
            "`{raw_key}` is not a key; did you mean `{known_key}`?"
        ))
    } else {
        KeyMatch::Unknown
    }
}

pub fn is_control_key(raw_key: &str) -> bool {
    normalize_key(raw_key)
        .split('_')
        .any(|word| CONTROL_WORDS.contains(&word))
}

pub fn format_control_key_error(raw_key: &str) -> String {
    format!(
        "`{raw_key}` is not supported here, and a run could differ without it; remove it, \
         and use `when` or `switch` for a branch or a checkpoint for an approval"
    )
}

/// Skips the quadratic computation, and returns `usize::MAX`, if `key` is much longer than `known_key`.
pub fn compute_edit_distance(key: &str, known_key: &str) -> usize {
    if key.len() > 2 * known_key.len() {
        usize::MAX
    } else {
        strsim::osa_distance(key, known_key)
    }
}

pub fn strip_quotes(value: &str) -> &str {
    let strip_pair = |quote| {
        value
            .strip_circumfix(quote, quote)
            .filter(|inner| !inner.contains(quote))
    };
    ['`', '"', '\'']
        .into_iter()
        .find_map(strip_pair)
        .unwrap_or(value)
}

pub fn parse_bool(value: &str) -> Result<bool, String> {
    match normalize_key(strip_quotes(value)).as_str() {
        "true" | "yes" => Ok(true),
        "false" | "no" => Ok(false),
        _ => Err("write true or false".into()),
    }
}

pub fn parse_number(value: &str) -> Result<u32, String> {
    strip_quotes(value.trim())
        .parse()
        .map_err(|_| format!("write a whole number, from 0 to {}", u32::MAX))
}

pub fn parse_enum<E: FromStr + VariantNames>(value: &str) -> Result<E, String> {
    values::parse_enum(strip_quotes(value)).map_err(|error| error.to_string())
}

/// Parses a number of seconds, or a duration such as "5m".
pub fn parse_seconds(value: &str) -> Result<u32, String> {
    let remedy = format!("write a whole number of seconds, from 0 to {}", u32::MAX);
    let seconds =
        values::parse_whole_seconds(value).map_err(|error| format!("{error}; or {remedy}"))?;
    seconds.try_into().map_err(|_| remedy)
}

/// Parses the name of an SOP, an agent or a capability, which becomes part of a queue name.
pub fn parse_name(value: &str) -> Result<String, String> {
    let name = strip_quotes(value.trim());
    if name.is_empty()
        || name.len() > MAX_NAME_BYTES
        || name.contains(|c: char| c.is_control() || c == '#')
    {
        return Err(format!(
            "write a name of 1 to {MAX_NAME_BYTES} bytes, on one line and without #"
        ));
    }
    Ok(name.into())
}

pub fn split_list(value: &str) -> impl Iterator<Item = &str> {
    let value = strip_quotes(value);
    let items = value.strip_circumfix('[', ']').unwrap_or(value);
    items
        .split(COMMAS)
        .map(|item| strip_quotes(item.trim()))
        .filter(|item| !item.is_empty())
}

/// Parses JSON or an inline TOML table.
pub fn parse_structured_value(value: &str) -> Result<Value, String> {
    let text = value.trim().trim_matches('`');
    let mut parsed: Value = serde_json::from_str(text).or_else(|json_error| {
        let table = text
            .parse::<toml::Value>()
            .ok()
            .filter(toml::Value::is_table);
        let json = table.and_then(|table| serde_json::to_value(table).ok());
        json.ok_or_else(|| format!("write JSON or an inline TOML table ({json_error})"))
    })?;
    // The order of keys must not change an SOP's digest.
    parsed.sort_all_objects();
    Ok(parsed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn match_key_normalizes_case_and_separators() {
        assert_eq!(
            match_key("Deny Tools", &["deny_tools"]),
            KeyMatch::Known("deny_tools")
        );
        assert_eq!(match_key("note", &["deny_tools"]), KeyMatch::Unknown);
    }

    #[test]
    fn split_list_strips_brackets_and_quotes() {
        assert_eq!(
            split_list(r#"["fs", `shell`,]"#).collect::<Vec<_>>(),
            ["fs", "shell"]
        );
    }
}
