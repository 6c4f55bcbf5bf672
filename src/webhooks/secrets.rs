//! Files of HMAC secrets, which are rotated like credential files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use data_encoding::BASE64_NOPAD;
use parking_lot::Mutex;

use crate::file_watcher::{
    FileWatcher, list_secret_lines, read_files, read_files_or_empty, watch_files_with_reader,
};

const MIN_SECRET_BYTES: usize = 16;
const STANDARD_PREFIX: &str = "whsec_";

#[derive(Clone)]
pub struct Secret {
    /// GitHub uses the text itself as the key.
    pub(super) text: String,
    /// The key for Standard Webhooks: the text decoded from base64, if it is base64.
    pub(super) standard_key: Vec<u8>,
}

pub(super) struct SecretFile {
    secrets: Arc<Mutex<Vec<Secret>>>,
    _watcher: FileWatcher,
}

impl Secret {
    /// Errors name `source`, never the secret.
    pub(super) fn parse(text: &str, source: &str) -> Result<Self> {
        let encoded = text.trim_prefix(STANDARD_PREFIX);
        ensure!(
            encoded.len() >= MIN_SECRET_BYTES,
            "the secret in {source} could be guessed; use {MIN_SECRET_BYTES} characters or more"
        );
        let decoded = BASE64_NOPAD.decode(encoded.trim_end_matches('=').as_bytes());
        ensure!(
            decoded.is_ok() || !text.starts_with(STANDARD_PREFIX),
            "the secret in {source} is not base64 after {STANDARD_PREFIX}; append the output of \
             `openssl rand -base64 32`"
        );
        Ok(Self {
            text: text.into(),
            standard_key: decoded.unwrap_or_else(|_| text.into()),
        })
    }
}

impl SecretFile {
    /// An unreadable file or an invalid line is an error here. Later it only removes secrets.
    pub(super) fn open(path: PathBuf) -> Result<Self> {
        let paths = vec![path.clone()];
        let contents = read_files(&paths)?;
        let initial_secrets = parse_lines(&path, &contents).collect::<Result<Vec<_>>>()?;
        warn_if_empty(&path, &initial_secrets);
        let secrets = Arc::new(Mutex::new(initial_secrets));
        let watched_secrets = secrets.clone();
        let on_change = move |contents: &[Vec<u8>]| {
            let mut valid_secrets = Vec::new();
            for line in parse_lines(&path, contents) {
                match line {
                    Ok(secret) => valid_secrets.push(secret),
                    Err(error) => tracing::warn!("{error:#}; that line is ignored"),
                }
            }
            warn_if_empty(&path, &valid_secrets);
            *watched_secrets.lock() = valid_secrets;
            Ok(())
        };
        Ok(Self {
            secrets,
            _watcher: watch_files_with_reader(paths, read_files_or_empty, contents, on_change)?,
        })
    }

    pub(super) fn get_secrets(&self) -> Vec<Secret> {
        self.secrets.lock().clone()
    }
}

fn parse_lines(path: &Path, contents: &[Vec<u8>]) -> impl Iterator<Item = Result<Secret>> {
    let lines = list_secret_lines(path, &contents.concat()).into_iter();
    lines.map(|(source, line)| Secret::parse(&line, &source))
}

fn warn_if_empty(path: &Path, secrets: &[Secret]) {
    if secrets.is_empty() {
        tracing::warn!(
            "{} is missing, unreadable or has no valid secret, so it signs and verifies nothing",
            path.display()
        );
    }
}
