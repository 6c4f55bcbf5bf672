//! Authentication: which credential a request's token belongs to.

mod layer;
mod static_credentials;
mod token_cache;

pub use layer::{AuthLayer, Session, parse_bearer_token};
pub use static_credentials::{StaticCredentials, parse_static_token};
pub use token_cache::{AuthenticatedToken, TokenCache, generate_token};
