//! The gRPC services, and the HTTP layers in front of them.
//!
//! A service method only chooses how its handler runs. What a call means is in `handlers`.

pub mod auth;
mod call;
mod descriptors;
mod error;
pub mod protocols;
mod reload;
pub mod request_limits;
mod routes;
mod services;
mod sop_webhook;
mod streams;

use std::{path::PathBuf, sync::Arc};

pub use routes::build_routes;
pub use sop_webhook::add_sop_webhooks;

use crate::{engine::Engine, webhooks::Webhooks};

/// Implements every service.
#[derive(Clone)]
pub struct Api {
    pub engine: Engine,
    pub token_cache: Arc<auth::TokenCache>,
    pub static_credentials: Arc<auth::StaticCredentials>,
    pub webhooks: Arc<Webhooks>,
    pub config_file: Option<PathBuf>,
}
