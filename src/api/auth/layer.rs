//! The layer that identifies the caller. No service behind it is reached without a valid token.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::{BoxFuture, Either, FutureExt};
use http::{HeaderMap, Request, Response, header::AUTHORIZATION};
use tonic::{Status, body::Body};
use tower::{Layer, Service, ServiceExt};

use super::token_cache::{AuthenticatedToken, CacheLookup, TokenCache};
use crate::{
    model::{ApiError, ApiResult, Caller, ErrorReason, limits::MAX_NAME_BYTES},
    proto::{Requester, Role},
    telemetry::traces::TRACEPARENT,
};

const PRINCIPAL_HEADER: &str = "tasklease-principal";
const SURFACE_HEADER: &str = "tasklease-surface";
const CHANNEL_HEADER: &str = "tasklease-channel";
const ROUTE_HEADER: &str = "tasklease-route";
const BY_MODEL_HEADER: &str = "tasklease-by-model";
const MODEL_OWNER_HEADER: &str = "tasklease-model-owner";
/// The headers in which a runtime describes its end user.
const REQUESTER_HEADERS: [&str; 6] = [
    PRINCIPAL_HEADER,
    SURFACE_HEADER,
    CHANNEL_HEADER,
    ROUTE_HEADER,
    BY_MODEL_HEADER,
    MODEL_OWNER_HEADER,
];
const TRACEPARENT_BYTES: usize = 55;

/// The extension that the layer adds to a request.
#[derive(Clone)]
pub struct Session {
    pub caller: Caller,
    pub token: AuthenticatedToken,
}

#[derive(Clone)]
pub struct AuthLayer(pub Arc<TokenCache>);

impl<S> Layer<S> for AuthLayer {
    type Service = AuthService<S>;

    fn layer(&self, inner: S) -> AuthService<S> {
        AuthService {
            inner,
            token_cache: self.0.clone(),
        }
    }
}

#[derive(Clone)]
pub struct AuthService<S> {
    inner: S,
    token_cache: Arc<TokenCache>,
}

impl<S> Service<Request<Body>> for AuthService<S>
where
    S: Service<Request<Body>, Response = Response<Body>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Either<S::Future, BoxFuture<'static, Result<Response<Body>, S::Error>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let reject = |error: ApiError| Ok(Status::from(error).into_http());
        let lookup = parse_bearer_token(request.headers())
            .and_then(|token| self.token_cache.find_token(token));
        let token_hash = match lookup {
            // The common case allocates no future.
            Ok(CacheLookup::Hit(token)) => match attach_session(request, token) {
                Ok(request) => return Either::Left(self.inner.call(request)),
                Err(error) => return Either::Right(async move { reject(error) }.boxed()),
            },
            Ok(CacheLookup::Miss(token_hash)) => token_hash,
            Err(error) => return Either::Right(async move { reject(error) }.boxed()),
        };
        let Self { inner, token_cache } = self.clone();
        Either::Right(Box::pin(async move {
            let token = token_cache.load_token(token_hash).await;
            match token.and_then(|token| attach_session(request, token)) {
                Ok(request) => inner.oneshot(request).await,
                Err(error) => reject(error),
            }
        }))
    }
}

pub fn parse_bearer_token(headers: &HeaderMap) -> ApiResult<&str> {
    let header = headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    match header.and_then(|header| header.trim().split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim()),
        _ => ErrorReason::Unauthenticated.reject(
            "the call has no token; send `authorization: Bearer TOKEN`, with the task's lease \
             token or one from `tasklease token create`",
        ),
    }
}

fn attach_session(
    mut request: Request<Body>,
    token: AuthenticatedToken,
) -> ApiResult<Request<Body>> {
    let mut caller = Caller::new(token.identity.clone());
    let headers = request.headers();
    if headers
        .keys()
        .any(|name| REQUESTER_HEADERS.contains(&name.as_str()))
    {
        caller.declared_requester = Some(Arc::new(parse_requester(headers, &caller)?));
        let model_owner = get_single_header(headers, MODEL_OWNER_HEADER)?;
        if !model_owner.is_empty() {
            caller.restrict_to_owner(model_owner);
        }
    }
    let traceparent = headers
        .get(TRACEPARENT)
        .and_then(|value| value.to_str().ok());
    caller.traceparent = traceparent
        .filter(|text| is_valid_traceparent(text))
        .unwrap_or_default()
        .into();
    request.extensions_mut().insert(Session { caller, token });
    Ok(request)
}

/// The value reaches the environment of workers' commands, so it may carry nothing else.
fn is_valid_traceparent(text: &str) -> bool {
    text.len() == TRACEPARENT_BYTES
        && text
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

fn parse_requester(headers: &HeaderMap, caller: &Caller) -> ApiResult<Requester> {
    if !caller.has_role(Role::Runtime) {
        return ErrorReason::NotAllowed
            .reject("only a runtime or an operator may send tasklease-* metadata; leave it out");
    }
    let by_model = match get_single_header(headers, BY_MODEL_HEADER)?
        .to_ascii_lowercase()
        .as_str()
    {
        "true" => true,
        "false" | "" => false,
        other => {
            return Err(ApiError::invalid_field(
                BY_MODEL_HEADER,
                format!("must be true or false, got {other:?}"),
            ));
        }
    };
    Ok(Requester {
        principal: get_single_header(headers, PRINCIPAL_HEADER)?,
        surface: get_single_header(headers, SURFACE_HEADER)?,
        channel: get_single_header(headers, CHANNEL_HEADER)?,
        route: get_single_header(headers, ROUTE_HEADER)?,
        by_model,
        ..Requester::default()
    })
}

/// Returns the empty string if the header is absent.
fn get_single_header(headers: &HeaderMap, name: &str) -> ApiResult<String> {
    let mut values = headers.get_all(name).iter();
    let first = values
        .next()
        .map_or(Ok(""), |value| str::from_utf8(value.as_bytes()));
    match first {
        Ok(text) if text.len() <= MAX_NAME_BYTES && values.next().is_none() => Ok(text.to_owned()),
        _ => Err(ApiError::invalid_field(
            name,
            format!("must be sent once, in at most {MAX_NAME_BYTES} bytes"),
        )),
    }
}
