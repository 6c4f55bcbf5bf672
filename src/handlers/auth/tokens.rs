//! Creates, revokes and lists the tokens that operators issue.

use std::sync::Arc;

use prost::Message;

use crate::{
    model::{
        Action, Caller, ErrorReason, Key,
        credential::{
            BY_HASH, BY_NAME, StoredCredential, TokenHash, name_taken_error, validate_credential,
        },
        limits::ResponseSizeLimit,
        validate,
    },
    proto::{
        Credential, GetCredentialRequest, GetCredentialResponse, TokenCreateRequest,
        TokenListRequest, TokenListResponse, TokenRevokeRequest, TokenRevokeResponse,
    },
    tx::{Transaction, TxResult},
};

pub fn create_token(
    tx: &mut Transaction,
    caller: &Caller,
    request: &TokenCreateRequest,
    token_hash: TokenHash,
) -> TxResult<()> {
    caller.require(Action::Operate)?;
    let mut credential = request.credential.clone().unwrap_or_default();
    validate_credential(&credential)?;
    if find_by_name(tx, &credential.name)?.is_some() {
        return name_taken_error(&credential.name).into_result();
    }
    let ttl = validate::parse_duration("ttl", request.ttl)?;
    credential.expire_time = ttl.map(|ttl| (tx.now() + ttl).to_timestamp());
    let id = tx.allocate_id();
    tx.insert(StoredCredential {
        id,
        token_hash: token_hash.into(),
        credential,
    });
    Ok(())
}

pub fn revoke_token(
    tx: &mut Transaction,
    caller: &Caller,
    request: &TokenRevokeRequest,
) -> TxResult<TokenRevokeResponse> {
    caller.require(Action::Operate)?;
    validate::check_required_name("name", &request.name)?;
    let Some(stored) = find_by_name(tx, &request.name)? else {
        return ErrorReason::NotFound.reject(format!(
            "no token named {:?} was created; the root token and the tokens in the config file \
             are changed where they are set",
            request.name
        ));
    };
    tx.delete::<StoredCredential>(stored.id);
    tx.metadata_mut().revocation_count += 1;
    Ok(TokenRevokeResponse {})
}

/// Sorts by name. `configured` has the credentials that come from the server's configuration.
pub fn list_tokens(
    tx: &mut Transaction,
    caller: &Caller,
    request: &TokenListRequest,
    configured: &[Credential],
) -> TxResult<TokenListResponse> {
    caller.require(Action::Operate)?;
    let page_size = validate::parse_page_size(request.page_size)?;
    validate::check_name("page_token", &request.page_token)?;
    let stored = tx.scan(
        &BY_NAME,
        Key::new().text(&request.page_token).range_to_end(),
        page_size + 1,
    )?;
    let configured = configured
        .iter()
        .filter(|credential| credential.name >= request.page_token);
    let mut candidates: Vec<_> = stored
        .iter()
        .map(|stored| &stored.credential)
        .chain(configured)
        .collect();
    candidates.sort_by_key(|credential| &credential.name);

    let mut size_limit = ResponseSizeLimit::default();
    let mut credentials = Vec::new();
    for &credential in candidates.iter().take(page_size) {
        if !size_limit.try_add(credential.encoded_len()) {
            break;
        }
        credentials.push(credential.clone());
    }
    let next_page_token = candidates
        .get(credentials.len())
        .map_or_default(|credential| credential.name.clone());
    Ok(TokenListResponse {
        credentials,
        next_page_token,
    })
}

pub fn get_credential(
    _: &mut Transaction,
    caller: &Caller,
    _: &GetCredentialRequest,
) -> TxResult<GetCredentialResponse> {
    let Some(credential) = caller.credential() else {
        return ErrorReason::NotAllowed.reject("a lease token has no credential");
    };
    Ok(GetCredentialResponse {
        credential: Some(credential.clone()),
    })
}

pub fn find_credential(
    tx: &mut Transaction,
    token_hash: &TokenHash,
) -> TxResult<Option<Credential>> {
    let stored = tx.find_first(&BY_HASH, Key::new().bytes(token_hash).prefix_range())?;
    Ok(stored.map(|stored| stored.credential.clone()))
}

fn find_by_name(tx: &mut Transaction, name: &str) -> TxResult<Option<Arc<StoredCredential>>> {
    let range = Key::new().text(name).prefix_range();
    Ok(tx.scan_deleting_corrupt(&BY_NAME, range, 1)?.pop())
}
