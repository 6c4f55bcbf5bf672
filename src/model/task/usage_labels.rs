//! The labels of a ledger row. They are copied from its task, because rows outlive tasks.

use super::Spec;
use crate::{
    kv::message,
    model::limits::{MAX_NAME_BYTES, truncate_utf8},
};

/// Bounds the size of a row.
const MAX_ROW_LABELS: usize = 32;

message! {
    pub struct LabelEntry {
        pub key: String = 1,
        pub value: String = 2,
    }
}

/// Prefers the label of `root`, since that of a turn or a step does not identify the work.
pub fn select_label(spec: &Spec, root: &Spec) -> String {
    let label = match root.requested.label.as_str() {
        "" => &spec.requested.label,
        label => label,
    };
    truncate_utf8(label, MAX_NAME_BYTES).into()
}

/// Returns the labels of `spec`, followed by the other labels of `root`.
pub fn merge_labels(spec: &Spec, root: &Spec) -> Vec<LabelEntry> {
    let own_labels = &spec.requested.labels;
    let root_labels = root.requested.labels.iter();
    own_labels
        .iter()
        .chain(root_labels.filter(|(key, _)| !own_labels.contains_key(*key)))
        .take(MAX_ROW_LABELS)
        .map(|(key, value)| LabelEntry {
            key: key.clone(),
            value: truncate_utf8(value, MAX_NAME_BYTES).into(),
        })
        .collect()
}
