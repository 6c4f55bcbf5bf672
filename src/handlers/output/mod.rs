//! The output of tasks: appending, reading and pruning it.

mod append;
mod prune;
mod read;

pub use append::{append_final_output, append_output};
pub use prune::{prune_orphan_output, release_output};
pub use read::{OutputPage, OutputReader, list_output};
