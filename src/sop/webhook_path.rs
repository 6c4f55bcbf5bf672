//! The request path of a `webhook` trigger.

pub const WEBHOOK_PATH_PREFIX: &str = "/sop/";
const MAX_PATH_BYTES: usize = 128;

/// Paths are compared byte for byte, so this allows only what no client would encode or normalize.
pub fn check_webhook_path(path: &str) -> Result<(), String> {
    let is_valid_segment = |segment: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
        !matches!(segment, "." | "..") && segment.bytes().all(is_allowed)
    };
    let is_valid = path.len() <= MAX_PATH_BYTES
        && path
            .strip_prefix(WEBHOOK_PATH_PREFIX)
            .is_some_and(|rest| !rest.is_empty() && rest.split('/').all(is_valid_segment));
    if is_valid {
        return Ok(());
    }
    Err(format!(
        "the path {path:?} is invalid; write one such as \"{WEBHOOK_PATH_PREFIX}deploy\", in at \
         most {MAX_PATH_BYTES} letters, digits and -._~/"
    ))
}
