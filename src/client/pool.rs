//! The replicas that a client can connect to, and failover between them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tonic::transport::Channel;

use super::{Options, SetupError};

pub(super) struct ServerPool {
    /// Never empty.
    servers: Vec<Server>,
    /// Changes only when the current server fails.
    current_index: AtomicUsize,
    /// Set by the first reply or by [`Options::wait_for_server`]. Until then, a connection failure
    /// more likely means a wrong address than an outage.
    is_address_confirmed: AtomicBool,
}

pub(super) struct Server {
    pub(super) address: String,
    pub(super) channel: Channel,
}

impl ServerPool {
    pub(super) fn new(options: &Options) -> Result<Self, SetupError> {
        let mut servers = Vec::new();
        for address in &options.addresses {
            let address = address.trim();
            if !address.is_empty() {
                servers.push(Server {
                    address: address.to_owned(),
                    channel: options.create_channel(address)?,
                });
            }
        }
        if servers.is_empty() {
            return Err(SetupError::InvalidAddress(String::new()));
        }
        Ok(Self {
            servers,
            current_index: AtomicUsize::new(0),
            is_address_confirmed: AtomicBool::new(options.wait_for_server),
        })
    }

    #[cfg(feature = "server")]
    pub(super) fn from_channel(channel: Channel) -> Self {
        let address = "this server".into();
        Self {
            servers: vec![Server { address, channel }],
            current_index: AtomicUsize::new(0),
            is_address_confirmed: AtomicBool::new(true),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.servers.len()
    }

    pub(super) fn current_index(&self) -> usize {
        self.current_index.load(Relaxed)
    }

    pub(super) fn get_server(&self, index: usize) -> &Server {
        &self.servers[index]
    }

    /// Switches to the next server, unless a concurrent call already left `failed_index`.
    pub(super) fn fail_over(&self, failed_index: usize) {
        let next_index = (failed_index + 1) % self.servers.len();
        let _ = self
            .current_index
            .compare_exchange(failed_index, next_index, Relaxed, Relaxed);
    }

    pub(super) fn confirm_address(&self) {
        self.is_address_confirmed.store(true, Relaxed);
    }

    pub(super) fn is_address_confirmed(&self) -> bool {
        self.is_address_confirmed.load(Relaxed)
    }
}
