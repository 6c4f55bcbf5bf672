//! The tokens that are not in the store: the root token, and those in `[[credentials]]` files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

use super::TokenCache;
use crate::{
    config::{Config, CredentialFile},
    file_watcher::{
        FileWatcher, list_secret_lines, read_files, read_files_or_empty, watch_files_with_reader,
    },
    model::{
        credential::{TokenHash, hash_token, validate_credential},
        lease_token::LEASE_TOKEN_PREFIX,
    },
    proto::{Credential, Role},
};

const MIN_TOKEN_LENGTH: usize = 16;
const ROOT_NAME: &str = "root";

pub struct StaticCredentials {
    root_token_hash: TokenHash,
    active: Mutex<ActiveCredentials>,
}

#[derive(Default)]
struct ActiveCredentials {
    /// Incremented by each activation, so that a watcher from an earlier one changes nothing.
    version: u64,
    keyring: Keyring,
    watcher: Option<FileWatcher>,
}

/// The credentials of a config file, as they were when it was loaded.
pub struct LoadedCredentials {
    keyring: Keyring,
    files: Vec<TokenFile>,
    /// The contents of each of `files`.
    contents: Vec<Vec<u8>>,
}

struct TokenFile {
    credential: Credential,
    path: PathBuf,
}

#[derive(Default)]
struct Keyring(Vec<(TokenHash, Credential)>);

impl StaticCredentials {
    pub fn new(root_token: &str) -> Arc<Self> {
        Arc::new(Self {
            root_token_hash: hash_token(root_token),
            active: Mutex::default(),
        })
    }

    /// Reads and validates the token files of `config`, without activating them.
    pub fn load(&self, config: &Config) -> Result<LoadedCredentials> {
        let root = Credential {
            name: ROOT_NAME.into(),
            roles: vec![Role::Operator.into()],
            ..Credential::default()
        };
        let mut loaded = LoadedCredentials {
            keyring: Keyring(vec![(self.root_token_hash, root)]),
            files: Vec::new(),
            contents: Vec::new(),
        };
        for entry in &config.credentials {
            loaded
                .add_file(entry, &config.directory)
                .with_context(|| format!("cannot use the credential {:?}", entry.name))?;
        }
        Ok(loaded)
    }

    pub fn activate(
        self: &Arc<Self>,
        loaded: LoadedCredentials,
        cache: &Arc<TokenCache>,
    ) -> Result<()> {
        let mut active = self.active.lock();
        let version = active.version + 1;
        active.watcher = Some(self.watch_files(loaded.files, loaded.contents, version, cache)?);
        cache.set_static_tokens(loaded.keyring.0.clone());
        active.version = version;
        active.keyring = loaded.keyring;
        Ok(())
    }

    fn watch_files(
        self: &Arc<Self>,
        files: Vec<TokenFile>,
        initial_contents: Vec<Vec<u8>>,
        version: u64,
        cache: &Arc<TokenCache>,
    ) -> Result<FileWatcher> {
        let credentials = self.clone();
        let cache = cache.clone();
        let paths = files.iter().map(|file| file.path.clone()).collect();
        let on_change = move |contents: &[Vec<u8>]| {
            let mut active = credentials.active.lock();
            if active.version == version {
                active.keyring.replace_tokens(&files, contents);
                cache.set_static_tokens(active.keyring.0.clone());
            }
            Ok(())
        };
        watch_files_with_reader(paths, read_files_or_empty, initial_contents, on_change)
    }
}

impl LoadedCredentials {
    fn add_file(&mut self, entry: &CredentialFile, config_directory: &Path) -> Result<()> {
        let is_name_taken = entry.name == ROOT_NAME
            || self
                .files
                .iter()
                .any(|file| file.credential.name == entry.name);
        ensure!(
            !is_name_taken,
            "the name is already in use; choose a new one"
        );
        let file = TokenFile {
            credential: parse_credential(entry)?,
            path: config_directory.join(&entry.token_file),
        };
        let contents = read_files(std::slice::from_ref(&file.path))?.concat();
        if let Some(error) = self.keyring.add_tokens(&file, &contents).into_iter().next() {
            return Err(error);
        }
        self.files.push(file);
        self.contents.push(contents);
        Ok(())
    }
}

impl TokenFile {
    /// Returns the location of each line that is neither blank nor a comment, and its token's hash.
    fn parse_lines(&self, contents: &[u8]) -> Vec<(String, Result<TokenHash>)> {
        list_secret_lines(&self.path, contents)
            .into_iter()
            .map(|(source, line)| {
                let hash = parse_static_token(&line, &source).map(|token| hash_token(&token));
                (source, hash)
            })
            .collect()
    }
}

impl Keyring {
    /// Makes the tokens of `files` the valid lines of `contents`. A token that is in two files
    /// stays with the credential that had it first.
    fn replace_tokens(&mut self, files: &[TokenFile], contents: &[Vec<u8>]) {
        for (file, contents) in files.iter().zip(contents) {
            let lines = file.parse_lines(contents).into_iter();
            let hashes: Vec<_> = lines.flat_map(|(_, hash)| hash).collect();
            self.0.retain(|(hash, credential)| {
                credential.name != file.credential.name || hashes.contains(hash)
            });
        }
        for (file, contents) in files.iter().zip(contents) {
            for error in self.add_tokens(file, contents) {
                tracing::warn!("{error:#}; that line is ignored");
            }
        }
    }

    /// Adds the valid lines of `contents`, and returns an error for each other line.
    fn add_tokens(&mut self, file: &TokenFile, contents: &[u8]) -> Vec<anyhow::Error> {
        let mut errors = Vec::new();
        for (source, hash) in file.parse_lines(contents) {
            let result = hash.and_then(|hash| self.add_token(hash, &file.credential, &source));
            errors.extend(result.err());
        }
        let name = &file.credential.name;
        if !self
            .0
            .iter()
            .any(|(_, credential)| credential.name == *name)
        {
            tracing::warn!(
                "{} is missing, unreadable or has no valid token, so nobody can call as {name:?}",
                file.path.display()
            );
        }
        errors
    }

    fn add_token(&mut self, hash: TokenHash, credential: &Credential, source: &str) -> Result<()> {
        match self.0.iter().find(|(other, _)| *other == hash) {
            None => self.0.push((hash, credential.clone())),
            Some((_, holder)) if holder.name == credential.name => {}
            Some((_, holder)) => bail!(
                "the token in {source} is also that of {:?}; give each its own",
                holder.name
            ),
        }
        Ok(())
    }
}

fn parse_credential(entry: &CredentialFile) -> Result<Credential> {
    let credential = Credential {
        name: entry.name.clone(),
        roles: entry
            .roles
            .iter()
            .map(|name| parse_role(name).map(i32::from))
            .collect::<Result<_>>()?,
        owner_keys: entry.owner_keys.clone(),
        queues: entry.queues.clone(),
        expire_time: None,
    };
    validate_credential(&credential)?;
    Ok(credential)
}

fn parse_role(name: &str) -> Result<Role> {
    let enum_name = format!("ROLE_{}", name.to_uppercase().trim_start_matches("ROLE_"));
    Role::from_str_name(&enum_name).with_context(|| {
        format!("{name:?} is not a role; use operator, runtime, worker, approver or viewer")
    })
}

/// Trims and validates a token that a person chose. Errors name `source`, never the token.
pub fn parse_static_token(text: &str, source: &str) -> Result<String> {
    let token = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        token.len() >= MIN_TOKEN_LENGTH,
        "the token in {source} could be guessed; use {MIN_TOKEN_LENGTH} characters or more"
    );
    ensure!(
        token.bytes().all(|byte| byte.is_ascii_graphic()) && !token.starts_with(LEASE_TOKEN_PREFIX),
        "the token in {source} cannot be used; it must be visible ASCII, and not start with \
         {LEASE_TOKEN_PREFIX}",
    );
    Ok(token.into())
}
