//! A call that can be sent more than once, and the parts of its reply that are checked.

use std::fmt::Debug;

use crate::{output::SentChunk, prelude::*};

/// The name of a call that is made to panic.
pub const PANICKING_CALL: &str = "panicking call";

type BoundHandler = dyn Fn(&mut Transaction) -> TxResult<Reply> + Send + Sync;

#[derive(Clone)]
pub struct Call {
    pub request: Arc<dyn Debug + Send + Sync>,
    pub handler: Arc<BoundHandler>,
    pub lease_token: Option<String>,
    /// The model call that it reserves or reports.
    pub model_call: Option<ModelCallId>,
    /// If it succeeds, an immediate retry must succeed and record no event.
    pub is_idempotent: bool,
    /// The API submits it as a long poll.
    pub is_long_poll: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModelCallId {
    pub task_id: String,
    pub attempt: i32,
    pub call_id: String,
}

pub enum Reply {
    /// Nothing in the reply is checked.
    Other,
    Leases(Vec<Lease>),
    LeaseRenewed,
    /// The call needed a running lease.
    LeaseUsed,
    /// The budget, if the reservation was granted within a goal.
    Reservation(Option<Budget>),
    Deliveries(Vec<Delivery>),
    /// The delivery with this id is now `DELIVERED`.
    Acknowledged(String),
    Output(Box<SentChunk>),
    Maintenance {
        has_more: bool,
    },
}

impl Call {
    pub fn new<R: Debug + Send + Sync + 'static, T: 'static>(
        caller: &Caller,
        handler: Handler<R, T>,
        request: R,
    ) -> Self {
        Self::with_reply(caller, handler, request, |_| Reply::Other)
    }

    pub fn with_reply<R: Debug + Send + Sync + 'static, T: 'static>(
        caller: &Caller,
        handler: Handler<R, T>,
        request: R,
        to_reply: impl Fn(T) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let caller = caller.clone();
        let request = Arc::new(request);
        Self {
            request: request.clone(),
            ..Self::from_closure("", move |tx| handler(tx, &caller, &request).map(&to_reply))
        }
    }

    pub fn from_closure(
        name: &'static str,
        handler: impl Fn(&mut Transaction) -> TxResult<Reply> + Send + Sync + 'static,
    ) -> Self {
        Self {
            request: Arc::new(name),
            handler: Arc::new(handler),
            lease_token: None,
            model_call: None,
            is_idempotent: false,
            is_long_poll: false,
        }
    }

    pub fn idempotent(self) -> Self {
        Self {
            is_idempotent: true,
            ..self
        }
    }

    pub fn long_poll(self) -> Self {
        Self {
            is_long_poll: true,
            ..self
        }
    }

    pub fn with_lease(self, lease: &Lease) -> Self {
        Self {
            lease_token: Some(lease.token.clone()),
            ..self
        }
    }

    pub fn with_model_call(self, lease: &Lease, call_id: String) -> Self {
        let model_call = ModelCallId {
            task_id: lease.id().into(),
            attempt: lease.task().attempt,
            call_id,
        };
        Self {
            model_call: Some(model_call),
            ..self
        }
    }
}

impl Reply {
    /// A retried `CreateRunning` may return a lease with no token, which grants nothing.
    pub fn from_leases(leases: impl IntoIterator<Item = Lease>) -> Self {
        Self::Leases(
            leases
                .into_iter()
                .filter(|lease| !lease.token.is_empty())
                .collect(),
        )
    }

    /// Returns `true` if a long poll found something.
    pub fn has_work(&self) -> bool {
        match self {
            Self::Leases(leases) => !leases.is_empty(),
            Self::Deliveries(deliveries) => !deliveries.is_empty(),
            _ => false,
        }
    }
}
