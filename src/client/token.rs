//! The bearer token that authenticates calls.

use std::fs;
use std::path::PathBuf;

use parking_lot::RwLock;
use tonic::metadata::AsciiMetadataValue;

use super::SetupError;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The source of a client's token.
#[derive(Clone, Default)]
pub enum Token {
    #[default]
    None,
    Fixed(String),
    /// The first line of the file that is neither blank nor a `#` comment. The file is reloaded
    /// whenever the server rejects the token, so it may be rotated or created later.
    File(PathBuf),
}

impl Token {
    /// Returns the current secret, or `None` if the source is empty or unreadable.
    pub fn read_secret(&self) -> Option<String> {
        match self {
            Self::None => None,
            Self::Fixed(text) => iter_nonblank_lines(text).next().map(str::to_owned),
            Self::File(path) => {
                let text = fs::read_to_string(path).ok()?;
                let secret = iter_nonblank_lines(&text).find(|line| !line.starts_with('#'))?;
                Some(secret.to_owned())
            }
        }
    }

    fn read_header_value(&self) -> Result<Option<AsciiMetadataValue>, SetupError> {
        let Some(secret) = self.read_secret() else {
            return Ok(None);
        };
        let mut value: AsciiMetadataValue = format!("Bearer {secret}")
            .parse()
            .map_err(|_| SetupError::InvalidToken)?;
        value.set_sensitive(true);
        Ok(Some(value))
    }
}

fn iter_nonblank_lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_start_matches(BYTE_ORDER_MARK)
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
}

/// The cached value of the `authorization` header.
#[derive(Default)]
pub(super) struct AuthorizationHeader {
    value: RwLock<Option<AsciiMetadataValue>>,
    token: Token,
}

impl AuthorizationHeader {
    pub(super) fn new(token: Token) -> Result<Self, SetupError> {
        Ok(Self {
            value: RwLock::new(token.read_header_value()?),
            token,
        })
    }

    pub(super) fn get_value(&self) -> Option<AsciiMetadataValue> {
        self.value.read().clone()
    }

    /// Reloads a [`Token::File`]. Returns `true` if the file has a token.
    pub(super) fn reload_token(&self) -> bool {
        if !matches!(self.token, Token::File(_)) {
            return false;
        }
        let Ok(Some(value)) = self.token.read_header_value() else {
            return false;
        };
        *self.value.write() = Some(value);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_file_skips_byte_order_mark_comments_and_blank_lines() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\u{feff}# comment\r\n\r\n first \r\nsecond").unwrap();
        let token = Token::File(file.path().to_owned());
        assert_eq!(token.read_secret().as_deref(), Some("first"));
    }

    #[test]
    fn fixed_token_has_no_comment_syntax() {
        let token = Token::Fixed("#secret\n".into());
        assert_eq!(token.read_secret().as_deref(), Some("#secret"));
    }
}
