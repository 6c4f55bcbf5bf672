//! A deployment, and fault injection into it.

use std::{sync::Arc, time::Duration};

use crate::{
    clients::{Clients, SHELL_QUEUE},
    metering::Metering,
    prelude::*,
    webhooks::Receivers,
};

const SERVER_CONFIG: &str = "[tasks]\nsweep_interval = '100ms'";
const POSTGRES_SETTINGS: &str = "shared_buffers = 16MB\nmin_wal_size = 32MB\nmax_wal_size = 48MB";

/// One server on SQLite or two on Postgres, a worker process and a metering proxy.
///
/// Client and database connections pass through proxies. Fields drop in order, so `disk` is last.
pub struct Deployment {
    worker: Process,
    pub metering: Arc<Metering>,
    pub servers: Vec<Server>,
    pub receivers: Receivers,
    client_proxies: Vec<TcpProxy>,
    postgres: Option<ProxiedPostgres>,
    disk: Option<TmpfsDisk>,
}

struct ProxiedPostgres {
    cluster: PostgresCluster,
    proxy: TcpProxy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillServer,
    SuspendServer,
    KillWorker,
    SuspendWorker,
    KillMeteringProxy,
    DisconnectClients,
    DisconnectDatabase,
    CrashDatabase,
    FillDisk,
    FailReceivers,
}

impl Deployment {
    /// If `disk` is given, the store's files are on it.
    pub fn start(store: Store, disk: Option<TmpfsDisk>) -> Self {
        let mut first_server = Server::prepare(Store::Sqlite, "");
        let receivers = Receivers::start(&first_server, SERVER_CONFIG);
        if let Some(disk) = &disk {
            std::os::unix::fs::symlink(disk.path(), first_server.path("data")).unwrap();
        }
        let mut postgres = None;
        if store == Store::Postgres {
            let cluster = match &disk {
                Some(disk) => PostgresCluster::start_in_directory(disk.path(), POSTGRES_SETTINGS),
                None => PostgresCluster::start_with_settings(POSTGRES_SETTINGS),
            };
            let proxy = TcpProxy::start(cluster.port.address, Duration::ZERO);
            first_server.database_url = Some(proxy.rewrite_url(&cluster.new_schema_url()));
            postgres = Some(ProxiedPostgres { cluster, proxy });
        }
        first_server.start_process();
        let mut servers = vec![first_server];
        if store == Store::Postgres {
            servers.push(servers[0].start_replica());
        }
        let client_proxies = servers
            .iter()
            .map(|server| TcpProxy::start(server.address().parse().unwrap(), Duration::ZERO))
            .collect();
        Self {
            worker: start_worker(&servers),
            metering: Arc::new(Metering::start(&servers)),
            servers,
            receivers,
            client_proxies,
            postgres,
            disk,
        }
    }

    /// The addresses of the proxies in front of the servers.
    pub fn client_addresses(&self) -> Vec<String> {
        self.client_proxies
            .iter()
            .zip(&self.servers)
            .map(|(proxy, server)| proxy.rewrite_url(&server.address()))
            .collect()
    }

    /// Injects `fault`, then restores the affected component.
    pub fn inject_fault(&mut self, fault: Fault, clients: &Clients) {
        let server_index = fastrand::usize(..self.servers.len());
        match (fault, &self.postgres) {
            (Fault::KillServer, _) => self.servers[server_index].restart(),
            (Fault::SuspendServer, _) => suspend_temporarily(self.servers[server_index].process()),
            // Dropping the previous worker kills it.
            (Fault::KillWorker, _) => self.worker = start_worker(&self.servers),
            (Fault::SuspendWorker, _) => suspend_temporarily(&self.worker),
            (Fault::KillMeteringProxy, _) => self.metering.restart_proxy(),
            (Fault::DisconnectClients, _) => {
                for proxy in &self.client_proxies {
                    proxy.close_connections();
                }
            }
            (Fault::DisconnectDatabase, Some(postgres)) => postgres.proxy.close_connections(),
            (Fault::CrashDatabase, Some(postgres)) => {
                postgres.cluster.crash();
                postgres.cluster.start_process();
            }
            (Fault::DisconnectDatabase | Fault::CrashDatabase, None) => {
                unreachable!("{fault:?} requires Postgres")
            }
            (Fault::FailReceivers, _) => self.receivers.fail_temporarily(),
            (Fault::FillDisk, _) => self.fill_disk_temporarily(clients),
        }
    }

    fn fill_disk_temporarily(&self, clients: &Clients) {
        let disk = self.disk.as_ref().unwrap();
        let initial_error_count = clients.lock_history().store_unavailable_count;
        disk.fill();
        wait_until("STORE_UNAVAILABLE errors", || {
            (clients.lock_history().store_unavailable_count > initial_error_count + 10)
                .then_some(())
        });
        disk.free_space();
        wait_until("the store to recover", || {
            if let Some(postgres) = &self.postgres {
                postgres.cluster.restart_if_exited();
            }
            self.servers
                .iter()
                .all(|server| server.is_serving())
                .then_some(())
        });
    }

    /// Runs the database's own check of its tables and indexes.
    pub fn check_database_integrity(&self) {
        let Some(ProxiedPostgres { cluster, .. }) = &self.postgres else {
            assert_eq!(self.servers[0].run_sql("PRAGMA integrity_check"), ["ok"]);
            return;
        };
        let from_clause = "FROM pg_class WHERE relnamespace = 'test_0'::regnamespace";
        cluster.run_sql("CREATE EXTENSION amcheck");
        cluster.run_sql(&format!(
            "SELECT bt_index_check(oid, true) {from_clause} AND relkind = 'i'"
        ));
        let heap_errors = cluster.run_sql(&format!(
            "SELECT verify_heapam(oid) {from_clause} AND relkind = 'r'"
        ));
        assert_eq!(heap_errors, "");
    }
}

fn start_worker(servers: &[Server]) -> Process {
    let addresses: Vec<_> = servers.iter().map(Server::address).collect();
    servers[0]
        .cli_command(&["worker", "--queue", SHELL_QUEUE])
        .args(["--concurrency", "4", "--lease-ttl", "500ms"])
        .args(["--", "sh", "-c", "sleep 0.2; cat"])
        .env("TASKLEASE_ADDR", addresses.join(","))
        .spawn_captured()
}

/// The random duration sometimes exceeds the lease TTL plus the recovery grace.
fn suspend_temporarily(process: &Process) {
    process.send_signal(Signal::SIGSTOP);
    sleep_ms(fastrand::u64(200..1800));
    process.send_signal(Signal::SIGCONT);
}
