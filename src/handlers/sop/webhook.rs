//! Fires the `webhook` triggers of a request path.

use super::{admission::authorize_run, catalog::find_sop, run_sop};
use crate::{
    handlers::auth::find_run_id_holder,
    model::{Action, Caller, ErrorReason, task::Spec},
    proto::{SopRunRequest, SopRunResponse, TaskKind, TaskSpec},
    tx::{Transaction, TxResult},
};

/// The key in a run's `origin` whose value is the request path.
const PATH_ORIGIN_KEY: &str = "webhook";

pub struct WebhookRequest {
    pub path: String,
    /// May be empty.
    pub idempotency_key: String,
    pub payload: String,
}

/// Returns the name and admission of each SOP that has the path. If one is rejected, all are.
pub fn fire_webhook_triggers(
    tx: &mut Transaction,
    caller: &Caller,
    request: &WebhookRequest,
) -> TxResult<Vec<(String, SopRunResponse)>> {
    caller.require(Action::Manage)?;
    let path = &request.path;
    let Some(sop_names) = tx.policy().catalog.webhook_paths.get(path).cloned() else {
        return ErrorReason::NotFound.reject(format!(
            "no SOP has a webhook trigger with the path {path:?}; reload if it is new"
        ));
    };
    let mut results = Vec::new();
    for name in sop_names {
        let run_request = SopRunRequest {
            run_id: select_run_id(tx, caller, &name, request)?,
            name,
            payload: request.payload.clone(),
            origin: [(PATH_ORIGIN_KEY.into(), path.clone())].into(),
            ..SopRunRequest::default()
        };
        let response = run_sop(tx, caller, &run_request)?;
        results.push((run_request.name, response));
    }
    Ok(results)
}

/// A key is scoped by its path and SOP, but a run id only by its owner. So the run id is the key,
/// or `SOP:PATH:KEY` if the key belongs to any other task.
fn select_run_id(
    tx: &mut Transaction,
    caller: &Caller,
    sop_name: &str,
    request: &WebhookRequest,
) -> TxResult<String> {
    let WebhookRequest {
        path,
        idempotency_key: key,
        ..
    } = request;
    if key.is_empty() {
        return Ok(String::new());
    }
    let sop = find_sop(tx.policy(), sop_name)?;
    let mut spec = authorize_run(tx, caller, &sop, TaskSpec::default())?;
    let qualified_id = format!("{sop_name}:{path}:{key}");
    // The run with the plain key may have been pruned before this one.
    spec.requested.run_id.clone_from(&qualified_id);
    if find_run_id_holder(tx, &spec)?.is_some() {
        return Ok(qualified_id);
    }
    spec.requested.run_id.clone_from(key);
    let has_same_trigger = |holder: &Spec| {
        holder.kind == TaskKind::SopRun
            && holder.requested.label == sop_name
            && holder.requested.origin.get(PATH_ORIGIN_KEY) == Some(path)
    };
    Ok(match find_run_id_holder(tx, &spec)? {
        Some(holder) if !has_same_trigger(&holder.spec) => qualified_id,
        _ => key.clone(),
    })
}
