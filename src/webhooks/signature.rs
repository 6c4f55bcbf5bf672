//! HMAC-SHA256 signatures, as Standard Webhooks and GitHub define them.

use std::time::{Duration, UNIX_EPOCH};

use constant_time_eq::constant_time_eq;
use data_encoding::{BASE64, HEXLOWER};
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use sha2::Sha256;

use super::Secret;
use crate::model::{ApiResult, ErrorReason};

pub const ID_HEADER: &str = "webhook-id";
pub(super) const TIMESTAMP_HEADER: &str = "webhook-timestamp";
pub(super) const SIGNATURE_HEADER: &str = "webhook-signature";
const GITHUB_SIGNATURE_HEADER: &str = "x-hub-signature-256";
const TIMESTAMP_TOLERANCE: Duration = Duration::from_mins(5);

/// The signature headers of an inbound request.
pub enum Signature<'a> {
    Standard {
        id: &'a str,
        timestamp: &'a str,
        /// Separated by spaces.
        signatures: &'a str,
    },
    GitHub(&'a str),
}

impl<'a> Signature<'a> {
    pub fn from_headers(headers: &'a HeaderMap) -> Option<Self> {
        let get_header = |name: &str| headers.get(name)?.to_str().ok();
        match get_header(SIGNATURE_HEADER) {
            Some(signatures) => Some(Self::Standard {
                id: get_header(ID_HEADER).filter(|id| !id.is_empty())?,
                timestamp: get_header(TIMESTAMP_HEADER)?,
                signatures,
            }),
            None => get_header(GITHUB_SIGNATURE_HEADER).map(Self::GitHub),
        }
    }

    /// Accepts a signature by any of `secrets`.
    pub fn verify(&self, secrets: &[Secret], body: &[u8]) -> ApiResult<()> {
        if !secrets.iter().any(|secret| self.matches(secret, body)) {
            return ErrorReason::Unauthenticated
                .reject("the signature matches no secret in this path's secret_file");
        }
        let Self::Standard { timestamp, .. } = self else {
            return Ok(());
        };
        let is_recent = timestamp.parse::<u64>().is_ok_and(|seconds| {
            seconds.abs_diff(get_unix_seconds()) <= TIMESTAMP_TOLERANCE.as_secs()
        });
        if is_recent {
            return Ok(());
        }
        ErrorReason::Unauthenticated.reject(format!(
            "{TIMESTAMP_HEADER} is {timestamp:?}; it must be Unix seconds within \
             {TIMESTAMP_TOLERANCE:?} of the server's clock"
        ))
    }

    fn matches(&self, secret: &Secret, body: &[u8]) -> bool {
        let (expected, received) = match *self {
            Self::Standard {
                id,
                timestamp,
                signatures,
            } => (sign_message(secret, id, timestamp, body), signatures),
            Self::GitHub(signature) => {
                let digest = compute_hmac(secret.text.as_bytes(), &[body]);
                (format!("sha256={}", HEXLOWER.encode(&digest)), signature)
            }
        };
        received
            .split(' ')
            .any(|signature| constant_time_eq(signature.as_bytes(), expected.as_bytes()))
    }
}

/// Returns one item of the `webhook-signature` header.
pub(super) fn sign_message(secret: &Secret, id: &str, timestamp: &str, body: &[u8]) -> String {
    let prefix = format!("{id}.{timestamp}.");
    let digest = compute_hmac(&secret.standard_key, &[prefix.as_bytes(), body]);
    format!("v1,{}", BASE64.encode(&digest))
}

pub(super) fn get_unix_seconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn compute_hmac(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC accepts a key of any length");
    for part in parts {
        mac.update(part);
    }
    mac.finalize().into_bytes().to_vec()
}
