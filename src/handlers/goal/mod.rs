//! Goals: tasks that the server pursues turn by turn, within a budget.

mod admit;
mod child_result;
mod child_task;
mod controller;
mod limits;
mod manage;
mod prompt;
mod workspace;

pub use admit::{admit_goal, authorize_goal, create_goal};
pub use controller::{GoalController, enqueue_live_goals};
pub use manage::{complete_goal, get_goal, update_goal};
