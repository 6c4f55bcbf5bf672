//! Serves the web console's static files in front of the API. The files contain no secrets, so
//! requests for them need no token.

use std::future::{Ready, ready};
use std::task::{Context, Poll};

use futures_util::future::Either;
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::Full;
use tonic::body::Body;
use tower::{Layer, Service};

/// Allows only same-origin files and API calls: no inline code, framing or HTML injection sinks.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

struct Asset {
    path: &'static str,
    media_type: &'static str,
    content: &'static str,
}

macro_rules! embed_assets {
    ($($media_type:literal: [$($file:literal),* $(,)?],)*) => {
        [
            Asset {
                path: "/",
                media_type: "text/html; charset=utf-8",
                content: include_str!("assets/index.html"),
            },
            $($(Asset {
                path: concat!("/console/", $file),
                media_type: $media_type,
                content: include_str!(concat!("assets/", $file)),
            },)*)*
        ]
    };
}

static ASSETS: &[Asset] = &embed_assets! {
    "image/svg+xml": ["icon.svg"],
    "text/css; charset=utf-8": ["console.css"],
    "text/javascript; charset=utf-8": [
        "actions.js", "amounts.js", "api.js", "budget.js", "bulk-actions.js", "click-guard.js",
        "dependencies.js", "dom.js", "drafts.js", "form-dialog.js", "json-text.js", "keys.js",
        "limits.js", "main.js", "messages.js", "output.js", "pagination.js", "parts.js",
        "permissions.js", "queue-limits.js", "quotas.js", "requests.js", "route.js", "session.js",
        "spend-chart.js", "start-forms.js", "steps.js", "task-search.js", "time-filters.js",
        "timeline.js", "tree.js", "usage.js", "words.js", "pages/goals.js", "pages/inbox.js",
        "pages/queues.js", "pages/schedules.js", "pages/sign-in.js", "pages/sops.js",
        "pages/spend.js", "pages/task.js", "pages/tasks.js",
    ],
};

impl Asset {
    fn find_for_request(request: &Request<Body>) -> Option<&'static Self> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return None;
        }
        ASSETS
            .iter()
            .find(|asset| asset.path == request.uri().path())
    }

    fn to_response(&self) -> Response<Body> {
        let headers = [
            (header::CONTENT_TYPE, self.media_type),
            (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            // Revalidation prevents a browser from mixing the files of two releases.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        let mut response = Response::new(Body::new(Full::from(self.content)));
        for (name, value) in headers {
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

#[derive(Clone, Copy)]
pub struct ConsoleLayer;

impl<S> Layer<S> for ConsoleLayer {
    type Service = ConsoleService<S>;

    fn layer(&self, api: S) -> ConsoleService<S> {
        ConsoleService { api }
    }
}

#[derive(Clone)]
pub struct ConsoleService<S> {
    api: S,
}

impl<S: Service<Request<Body>, Response = Response<Body>>> Service<Request<Body>>
    for ConsoleService<S>
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Either<S::Future, Ready<Result<Response<Body>, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.api.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match Asset::find_for_request(&request) {
            Some(asset) => Either::Right(ready(Ok(asset.to_response()))),
            None => Either::Left(self.api.call(request)),
        }
    }
}
