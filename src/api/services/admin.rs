//! AdminService.

use futures_util::TryStreamExt;
use tokio_util::io::ReaderStream;

use crate::{
    api::{
        auth::generate_token,
        call::{Call, service, skip_if_empty},
        streams::ResponseStream,
    },
    engine::WriteOptions,
    handlers::{admin, auth, queue},
    model::{
        Action, ApiError, ApiResult, ErrorReason,
        credential::{hash_token, name_taken_error},
    },
    proto::*,
};

const BACKUP_CHUNK_BYTES: usize = 1 << 20;

service! {
    impl admin_service_server::AdminService;
    type BackupStream = BackupResponse;

    fn stats(call: StatsRequest) -> StatsResponse {
        call.read(admin::get_stats)
    }

    fn audit(call: AuditRequest) -> AuditResponse {
        run_audit(call)
    }

    fn set_queue(call: SetQueueRequest) -> SetQueueResponse {
        set_queue(call)
    }

    fn queue_pause(call: QueuePauseRequest) -> QueuePauseResponse {
        call.write_urgent(queue::pause_queue)
    }

    fn backup(call: BackupRequest) -> ResponseStream<BackupResponse> {
        stream_backup(call)
    }

    fn reload(call: ReloadRequest) -> ReloadResponse {
        call.api.reload_config(call.caller, call.request)
    }

    fn token_create(call: TokenCreateRequest) -> TokenCreateResponse {
        create_token(call)
    }

    fn token_list(call: TokenListRequest) -> TokenListResponse {
        list_tokens(call)
    }

    fn token_revoke(call: TokenRevokeRequest) -> TokenRevokeResponse {
        call.write_urgent(auth::revoke_token)
    }

    fn get_credential(call: GetCredentialRequest) -> GetCredentialResponse {
        call.read(auth::get_credential)
    }
}

/// Replies once the settings apply to the queue's existing tasks.
async fn set_queue(call: Call<'_, SetQueueRequest>) -> ApiResult<SetQueueResponse> {
    let engine = call.engine();
    let response = call.write_urgent(queue::set_queue).await?;
    while engine.run_maintenance(queue::reindex_tasks).await? {}
    Ok(response)
}

async fn run_audit(mut call: Call<'_, AuditRequest>) -> ApiResult<AuditResponse> {
    let read = call.read_page(admin::run_audit, |request, page| {
        skip_if_empty(
            &page.findings,
            &page.next_page_token,
            &mut request.page_token,
        )
    });
    read.await
}

async fn stream_backup(call: Call<'_, BackupRequest>) -> ApiResult<ResponseStream<BackupResponse>> {
    call.caller.require(Action::Operate)?;
    let Some(backup) = call
        .engine()
        .store
        .create_backup()
        .await
        .map_err(to_backup_error)?
    else {
        return ErrorReason::WrongStore.reject("this store is Postgres; back it up with pg_dump");
    };
    // This unlinks the file, so its space is freed when the stream ends.
    let file = tokio::fs::File::from_std(backup.into_file());
    let total_bytes = file.metadata().await.map_err(to_backup_error)?.len() as i64;
    let chunks = ReaderStream::with_capacity(file, BACKUP_CHUNK_BYTES).map_err(to_backup_error);
    Ok(
        call.stream_responses(chunks.map_ok(move |chunk| BackupResponse {
            chunk: chunk.into(),
            total_bytes,
        })),
    )
}

fn to_backup_error(error: impl std::fmt::Display) -> ApiError {
    ErrorReason::StoreUnavailable.with_message(format!(
        "cannot copy the store ({error}); its disk needs space for one copy"
    ))
}

async fn create_token(call: Call<'_, TokenCreateRequest>) -> ApiResult<TokenCreateResponse> {
    let Call {
        api,
        caller,
        request,
        ..
    } = call;
    caller.require(Action::Operate)?;
    let name = request
        .credential
        .as_ref()
        .map_or("", |credential| &credential.name);
    if api
        .token_cache
        .list_static_credentials()
        .iter()
        .any(|credential| credential.name == name)
    {
        return Err(name_taken_error(name));
    }
    let token = generate_token().map_err(|error| {
        ErrorReason::StoreUnavailable.with_message(format!("cannot generate a token: {error}"))
    })?;
    let hash = hash_token(&token);
    let write = api
        .engine
        .write(WriteOptions::NORMAL, caller, move |tx, caller| {
            auth::create_token(tx, caller, &request, hash)
        });
    write.await?;
    Ok(TokenCreateResponse { token })
}

async fn list_tokens(call: Call<'_, TokenListRequest>) -> ApiResult<TokenListResponse> {
    let static_credentials = call.api.token_cache.list_static_credentials();
    call.engine()
        .read(|tx| auth::list_tokens(tx, &call.caller, &call.request, &static_credentials))
        .await
}
