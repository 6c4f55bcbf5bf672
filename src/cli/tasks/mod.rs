//! Operations and views on tasks of any kind, shared by several commands.

pub mod budget;
mod budget_hints;
pub mod control;
pub mod create;
pub mod describe;
pub mod details;
pub mod filter;
pub mod hints;
pub mod list;
pub mod logs;
pub mod lookup;
mod progress;
pub mod tree;
pub mod wait;
