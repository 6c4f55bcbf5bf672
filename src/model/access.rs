//! Authorization: the actions that each role allows, and the tasks that each caller can access.

use std::sync::Arc;

use super::{ApiResult, ErrorReason, Task, lease_token::LeaseToken, task::Spec};
use crate::proto::{Credential, Requester, Role, TaskKind};

/// The actor of changes that the server makes automatically.
pub const SYSTEM_ACTOR: &str = "system";
/// The actor of calls that are authenticated only by a lease token.
pub const MODEL_ACTOR: &str = "model";

#[derive(Clone, Debug)]
pub struct Caller {
    pub identity: Identity,
    /// The end user that a runtime or operator declared in the request's metadata.
    pub declared_requester: Option<Arc<Requester>>,
    /// The owner of the tasks that name none. If empty, it is the credential's name.
    pub default_owner: String,
    pub traceparent: String,
}

#[derive(Clone, Debug)]
pub enum Identity {
    Credential(Arc<Credential>),
    /// The bearer token is a lease token.
    Model(LeaseToken),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Get, list and wait on tasks.
    Read,
    /// Read flows and goals.
    Inspect,
    Watch,
    /// Read usage, delivery statuses and schedules.
    ReadReports,
    Create,
    Cancel,
    /// An owner's other operations: pause, resume, retry, update, receive deliveries, run SOPs.
    Manage,
    AdmitGoal,
    Claim,
    /// Start, recover and finalize an attempt.
    Work,
    /// Report progress and usage.
    Report,
    ReadSops,
    Decide,
    Operate,
}

impl Action {
    /// Omits the operator role, which allows every action.
    fn get_allowed_roles(self) -> &'static [Role] {
        use Role::{Approver, Runtime, Viewer, Worker};
        match self {
            Self::Read | Self::Watch => &[Runtime, Worker, Viewer],
            Self::Inspect | Self::ReadReports => &[Runtime, Viewer],
            Self::Create | Self::Cancel | Self::AdmitGoal | Self::Manage => &[Runtime],
            Self::Claim => &[Worker],
            Self::Work | Self::Report => &[Runtime, Worker],
            Self::ReadSops => &[Runtime, Approver, Viewer],
            Self::Decide => &[Approver],
            Self::Operate => &[],
        }
    }

    fn is_allowed_for_models(self) -> bool {
        matches!(
            self,
            Self::Read
                | Self::Inspect
                | Self::Create
                | Self::Cancel
                | Self::AdmitGoal
                | Self::Report
        )
    }
}

impl Caller {
    pub fn new(identity: Identity) -> Self {
        Self {
            identity,
            declared_requester: None,
            default_owner: String::new(),
            traceparent: String::new(),
        }
    }

    /// Creates a caller that has the operator role.
    pub fn operator(name: &str) -> Self {
        let credential = Credential {
            name: name.into(),
            roles: vec![Role::Operator.into()],
            ..Credential::default()
        };
        Self::new(Identity::Credential(Arc::new(credential)))
    }

    /// Reduces a credential that has no owner limit to a runtime of `owner`. Any other caller
    /// keeps its limits.
    pub fn restrict_to_owner(&mut self, owner: String) {
        let Some(credential) = self.credential() else {
            return;
        };
        if credential.owner_keys.is_empty() {
            self.identity = Identity::Credential(Arc::new(Credential {
                roles: vec![Role::Runtime.into()],
                owner_keys: vec![owner.clone()],
                ..credential.clone()
            }));
            self.default_owner = owner;
        }
    }

    pub fn name(&self) -> &str {
        self.credential()
            .map_or(MODEL_ACTOR, |credential| &credential.name)
    }

    pub fn lease(&self) -> Option<&LeaseToken> {
        match &self.identity {
            Identity::Credential(_) => None,
            Identity::Model(lease) => Some(lease),
        }
    }

    /// Returns `true` if a model made the call, directly or through a runtime.
    pub fn is_model(&self) -> bool {
        self.lease().is_some()
            || self
                .declared_requester
                .as_ref()
                .is_some_and(|requester| requester.by_model)
    }

    /// An operator has every role.
    pub fn has_role(&self, role: Role) -> bool {
        self.credential().is_some_and(|credential| {
            credential
                .roles()
                .any(|granted| granted == role || granted == Role::Operator)
        })
    }

    pub fn is_operator(&self) -> bool {
        self.has_role(Role::Operator)
    }

    pub fn to_requester(&self) -> Requester {
        let declared = self
            .declared_requester
            .as_deref()
            .cloned()
            .unwrap_or_default();
        Requester {
            credential: self.name().into(),
            by_model: self.is_model(),
            ..declared
        }
    }

    /// Rejects a caller whose roles do not allow `action` on any task.
    pub fn require(&self, action: Action) -> ApiResult<()> {
        if self.is_model() && !action.is_allowed_for_models() {
            return ErrorReason::NotAllowed
                .reject("a model may not make this call; ask a person, or the task's worker");
        }
        let roles = action.get_allowed_roles();
        if self.lease().is_some()
            || self.is_operator()
            || roles.iter().any(|&role| self.has_role(role))
        {
            return Ok(());
        }
        let role_names: Vec<_> = roles
            .iter()
            .chain([&Role::Operator])
            .map(|role| {
                role.as_str_name()
                    .trim_start_matches("ROLE_")
                    .to_lowercase()
            })
            .collect();
        ErrorReason::NotAllowed.reject(format!(
            "the token {:?} may not make this call; use one with the role {}",
            self.name(),
            role_names.join(" or ")
        ))
    }

    pub fn can_read(&self, spec: &Spec) -> bool {
        let is_visible = match &self.identity {
            Identity::Model(lease) => {
                self.leases_ancestor_of(spec)
                    || lease.task_id == spec.id
                    || spec.goal_id() == Some(lease.root_id)
            }
            Identity::Credential(_) => {
                let reads_every_kind = self.has_role(Role::Runtime) || self.has_role(Role::Viewer);
                (reads_every_kind && self.is_within_limits(spec)) || self.is_worker_for(spec)
            }
        };
        is_visible && self.matches_route(spec)
    }

    /// Returns `true` if the caller may modify the task as its owner.
    pub fn can_manage(&self, spec: &Spec) -> bool {
        self.leases_ancestor_of(spec)
            || (self.has_role(Role::Runtime)
                && self.is_within_limits(spec)
                && self.matches_route(spec))
    }

    pub fn require_owner(&self, task: &Task) -> ApiResult<()> {
        if self.can_manage(&task.spec) {
            return Ok(());
        }
        ErrorReason::NotAllowed.reject(format!(
            "token {:?} may not modify {task}; use a token for its owner",
            self.name()
        ))
    }

    /// Returns `true` if the caller may lease the task. Only workers lease turns, checks and steps.
    pub fn can_lease(&self, spec: &Spec) -> bool {
        self.is_worker_for(spec)
            || (spec.kind == TaskKind::Work && self.lease().is_none() && self.can_manage(spec))
    }

    /// Returns `true` if the task matches the caller's owner limit and queue limit. Both apply to
    /// every role. A lease token has neither.
    pub fn is_within_limits(&self, spec: &Spec) -> bool {
        matches_any_pattern(self.owner_patterns(), spec.owner()) && self.has_queue(spec.queue())
    }

    pub fn has_owner(&self, owner: &str) -> bool {
        self.credential().is_some() && matches_any_pattern(self.owner_patterns(), owner)
    }

    pub fn has_queue(&self, queue: &str) -> bool {
        matches_any_pattern(self.queue_patterns(), queue)
    }

    /// The owners to which the caller is restricted. Empty allows every owner.
    pub fn owner_patterns(&self) -> &[String] {
        self.non_operator_credential()
            .map_or(&[], |credential| &credential.owner_keys)
    }

    /// The queues to which the caller is restricted. Empty allows every queue.
    pub fn queue_patterns(&self) -> &[String] {
        self.non_operator_credential()
            .map_or(&[], |credential| &credential.queues)
    }

    fn is_worker_for(&self, spec: &Spec) -> bool {
        !spec.is_controller() && self.has_role(Role::Worker) && self.is_within_limits(spec)
    }

    fn leases_ancestor_of(&self, spec: &Spec) -> bool {
        self.lease()
            .is_some_and(|lease| spec.ancestor_ids.contains(&lease.task_id))
    }

    /// A call that declares a principal and a route can access only the goals that have both.
    fn matches_route(&self, spec: &Spec) -> bool {
        let Some(declared) = &self.declared_requester else {
            return true;
        };
        if declared.principal.is_empty() || declared.route.is_empty() || spec.goal_id().is_none() {
            return true;
        }
        declared.principal == spec.requester.principal && declared.route == spec.requester.route
    }

    pub fn credential(&self) -> Option<&Credential> {
        match &self.identity {
            Identity::Credential(credential) => Some(credential),
            Identity::Model(_) => None,
        }
    }

    fn non_operator_credential(&self) -> Option<&Credential> {
        self.credential().filter(|_| !self.is_operator())
    }
}

/// `pattern` is an exact name, or a prefix followed by `*`.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    pattern
        .strip_suffix('*')
        .map_or(pattern == name, |prefix| name.starts_with(prefix))
}

/// An empty `patterns` matches every name.
pub fn matches_any_pattern(patterns: &[String], name: &str) -> bool {
    patterns.is_empty()
        || patterns
            .iter()
            .any(|pattern| matches_pattern(pattern, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pattern_matches_exact_name_or_prefix() {
        assert!(matches_pattern("chat", "chat"));
        assert!(!matches_pattern("chat", "chat:1"));
        assert!(matches_pattern("chat:*", "chat:1"));
        assert!(!matches_pattern("*:1", "chat:1"));
    }

    #[test]
    fn require_lists_allowed_roles() {
        let credential = Credential {
            roles: vec![Role::Viewer.into()],
            ..Credential::default()
        };
        let viewer = Caller::new(Identity::Credential(Arc::new(credential)));
        let error = viewer.require(Action::Claim).unwrap_err();
        assert!(error.message.ends_with("worker or operator"), "{error}");
    }

    #[test]
    fn declared_model_is_restricted_despite_operator_role() {
        let mut caller = Caller::operator("root");
        caller.declared_requester = Some(Arc::new(Requester {
            by_model: true,
            ..Requester::default()
        }));
        assert!(caller.require(Action::Create).is_ok());
        assert!(caller.require(Action::Operate).is_err());
    }
}
