//! Starts each container of `deploy/` with its own arguments, environment and mounts. Only the
//! ports and the root directories differ.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    net::TcpListener,
    os::unix::fs::symlink,
    path::Path,
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{certificate_authority::CertificateAuthority, http, prelude::*};

const WORKER_TOKEN: &str = "the-token-of-the-worker";
const GATEWAY_TOKEN: &str = "the-token-of-the-gateway";

fn read_deploy_file(file: &str) -> String {
    fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("deploy")
            .join(file),
    )
    .expect(file)
}

fn load_yaml(file: &str) -> Value {
    serde_yaml_ng::from_str(&read_deploy_file(file)).unwrap()
}

fn iter_array(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
fn as_text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn replace_cat_with_shell(args: &mut Value) {
    *args.as_array_mut().unwrap().last_mut().unwrap() = "sh".into();
}

struct Host {
    container_roots: TempDir,
    /// Keyed by container port.
    ports: BTreeMap<&'static str, ReservedPort>,
    /// Keyed by `SECRET/KEY`, with the names in docs/deployment.md.
    secrets: BTreeMap<String, String>,
}

impl Host {
    fn new(extra_secrets: &[(&str, &str)]) -> Self {
        let tokens = [
            ("tasklease-root/token", ROOT_TOKEN),
            ("tasklease-worker/token", WORKER_TOKEN),
        ];
        let ports = ["7420", "7421", "7430"].map(|port| (port, ReservedPort::reserve()));
        Self {
            container_roots: create_temp_dir(),
            ports: ports.into(),
            secrets: to_string_map(&[&tokens, extra_secrets].concat()),
        }
    }

    fn get_address(&self, port: &str) -> String {
        self.ports[port].address.to_string()
    }

    /// Maps the container's paths and ports in `text` to those of this host.
    fn map_to_host(&self, container: &str, text: &str) -> String {
        let root = self
            .container_roots
            .path()
            .join(container)
            .display()
            .to_string();
        let text = text.replace("/etc/tasklease", &format!("{root}/etc/tasklease"));
        let text = text.replace("/var/lib/", &format!("{root}/var/lib/"));
        let port = self.ports.iter().find_map(|(container_port, host_port)| {
            Some((text.strip_suffix(container_port)?, host_port))
        });
        port.map_or(text.clone(), |(host, host_port)| {
            format!("{host}{}", host_port.address.port())
        })
    }

    fn mount_file(&self, container: &str, path: &str, contents: &str) {
        let path = self.container_roots.path().join(container).join(&path[1..]);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, self.map_to_host(container, contents)).unwrap();
    }

    fn build_command(&self, container: &str, args: &Value) -> Command {
        let mut command = if nix::unistd::geteuid().is_root() {
            // Every container drops all capabilities.
            let mut setpriv = isolated_command("setpriv");
            setpriv
                .args(["--bounding-set=-all", "--inh-caps=-all"])
                .arg(binary_path());
            setpriv
        } else {
            isolated_command(binary_path())
        };
        let working_directory = self.container_roots.path().join(container).join("work");
        fs::create_dir_all(&working_directory).unwrap();
        command
            .args(iter_array(args).map(|arg| self.map_to_host(container, as_text(arg))))
            .current_dir(working_directory);
        command
    }

    /// Mounts the volumes of `container`, sets its environment and starts it, as a kubelet does.
    fn start_container(&self, directory: &str, pod: &Value, container: &Value) -> Process {
        let name = as_text(&container["name"]);
        for mount in iter_array(&container["volumeMounts"]) {
            let Some(volume) =
                iter_array(&pod["volumes"]).find(|volume| volume["name"] == mount["name"])
            else {
                continue;
            };
            for (file, contents) in self.list_volume_files(directory, volume) {
                self.mount_file(
                    name,
                    &format!("{}/{file}", as_text(&mount["mountPath"])),
                    &contents,
                );
            }
        }
        let mut command = self.build_command(name, &container["args"]);
        for variable in iter_array(&container["env"]) {
            let secret_ref = &variable["valueFrom"]["secretKeyRef"];
            let get_secret = || {
                self.secrets[&format!(
                    "{}/{}",
                    as_text(&secret_ref["name"]),
                    as_text(&secret_ref["key"])
                )]
                    .clone()
            };
            let value = variable["value"]
                .as_str()
                .map_or_else(get_secret, |value| self.map_to_host(name, value));
            command.env(as_text(&variable["name"]), value);
        }
        for source in iter_array(&container["envFrom"]) {
            command.envs(self.iter_secret_entries(as_text(&source["secretRef"]["name"])));
        }
        command.spawn_captured()
    }

    fn iter_secret_entries(&self, name: &str) -> impl Iterator<Item = (&str, &String)> {
        let entries = self.secrets.iter();
        entries.filter_map(move |(key, value)| {
            Some((key.strip_prefix(name)?.strip_prefix('/')?, value))
        })
    }

    fn list_volume_files(&self, directory: &str, volume: &Value) -> Vec<(String, String)> {
        let mut files = Vec::new();
        let kustomization = load_yaml(&format!("{directory}/kustomization.yaml"));
        for generator in iter_array(&kustomization["configMapGenerator"])
            .filter(|generator| generator["name"] == volume["configMap"]["name"])
        {
            files.extend(iter_array(&generator["files"]).map(|file| {
                (
                    as_text(file).into(),
                    read_deploy_file(&format!("{directory}/{}", as_text(file))),
                )
            }));
        }
        for secret in iter_array(&volume["projected"]["sources"])
            .chain([volume])
            .filter_map(|source| source.get("secret"))
        {
            let name = as_text(secret.get("secretName").unwrap_or(&secret["name"]));
            for (key, value) in self.iter_secret_entries(name) {
                let item = iter_array(&secret["items"]).find(|item| item["key"] == key);
                files.push((
                    item.map_or(key, |item| as_text(&item["path"])).into(),
                    value.clone(),
                ));
            }
        }
        files
    }

    fn wait_for_probes(&self, container: &Value, process: &Process) {
        process.wait_for_output("is listening on");
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
            let http_get = &container[probe]["httpGet"];
            let port = iter_array(&container["ports"])
                .find(|port| port["name"] == http_get["port"])
                .unwrap();
            let address = self.get_address(&port["containerPort"].to_string());
            wait_until(probe, || {
                (http::send_get(&address, as_text(&http_get["path"])).0 == 200).then_some(())
            });
        }
    }

    /// Runs `script` on a worker whose command is `sh`, and returns its stdout.
    fn run_script(&self, token: &str, script: &str) -> String {
        self.cli_command(token, &["run", script])
            .run()
            .expect_success()
    }

    /// Searches the worker's files, and the processes of the test, from a command.
    fn assert_command_finds_only_lease_token(
        &self,
        root_token: &str,
        worker: &Process,
        server: &Process,
    ) {
        let script = format!(
            "exec 2>&1; env
            find .. -type f -exec cat {{}} +
            ln ../etc/tasklease/tokens/worker.token link; cat link
            for pid in $$ $PPID {} {}; do
                cat /proc/$pid/cmdline /proc/$pid/environ /proc/$pid/cwd/../etc/tasklease/tokens/* | tr '\\0' ' '
            done
            head -c 1 /proc/{0}/mem
            mkdir -p a b; echo own file > a/file; ln -f a/file b/file; cat b/file",
            worker.id(),
            server.id()
        );
        let output = self.run_script(root_token, &script);
        assert_contains(&output, "TASKLEASE_TOKEN=tll_");
        assert_contains(&output, "worker.token: Permission denied");
        assert_contains(&output, "/mem' for reading: Permission denied");
        assert_contains(&output, "own file");
        assert!(!output.contains(WORKER_TOKEN), "{output}");
        assert!(!output.contains(root_token), "{output}");
    }

    fn cli_command(&self, token: &str, args: &[&str]) -> Command {
        let mut command = isolated_command(binary_path());
        command
            .env("TASKLEASE_ADDR", self.get_address("7420"))
            .env("TASKLEASE_TOKEN", token);
        command.args(args).current_dir(self.container_roots.path());
        command
    }
}

#[test]
fn sidecar_passes_probes_and_worker_runs_task_without_root_token() {
    let host = Host::new(&[]);
    let pod = &load_yaml("sidecar/statefulset.yaml")["spec"]["template"]["spec"];
    let sidecar = &pod["initContainers"][0];
    let worker = &pod["containers"][0];
    let server = host.start_container("sidecar", pod, sidecar);
    host.wait_for_probes(sidecar, &server);
    let _worker = host.start_container("sidecar", pod, worker);
    assert_eq!(
        host.cli_command(ROOT_TOKEN, &["run", "hello"])
            .run()
            .expect_success()
            .trim(),
        "hello"
    );

    assert!(!format!("{worker}{}", pod["volumes"]).contains("tasklease-root"));
    assert!(iter_array(&worker["volumeMounts"]).all(|mount| mount["name"] != "data"));
    host.cli_command(WORKER_TOKEN, &["token", "list"])
        .run()
        .expect_failure();
}

#[test]
fn sidecar_command_finds_only_its_lease_token_before_and_after_rotation() {
    let host = Host::new(&[]);
    let pod = &load_yaml("sidecar/statefulset.yaml")["spec"]["template"]["spec"];
    let mut container = pod["containers"][0].clone();
    replace_cat_with_shell(&mut container["args"]);
    let server = host.start_container("sidecar", pod, &pod["initContainers"][0]);
    host.wait_for_probes(&pod["initContainers"][0], &server);
    let worker = host.start_container("sidecar", pod, &container);
    host.assert_command_finds_only_lease_token(ROOT_TOKEN, &worker, &server);

    // A kubelet writes each version of a Secret to a new directory, and swaps a symlink.
    let script = "touch started; until [ -e rotated ]; do sleep 0.02; done; cat ../etc/tasklease/tokens/worker.token 2>&1; true";
    let mut run = host
        .cli_command(ROOT_TOKEN, &["run", script])
        .spawn_captured();
    let root = host.container_roots.path().join("worker");
    wait_until("the command to start", || {
        root.join("work/started").exists().then_some(())
    });
    host.mount_file(
        "worker",
        "/etc/tasklease/tokens/..2/worker.token",
        WORKER_TOKEN,
    );
    let tokens = root.join("etc/tasklease/tokens");
    symlink("..2/worker.token", tokens.join("next")).unwrap();
    fs::rename(tokens.join("next"), tokens.join("worker.token")).unwrap();
    host.mount_file("worker", "/work/rotated", "");
    assert_contains(&run.wait().expect_success(), "Permission denied");
    host.assert_command_finds_only_lease_token(ROOT_TOKEN, &worker, &server);
}

#[test]
fn proxy_container_adds_provider_key_that_command_does_not_have() {
    if !has_program("curl") {
        return;
    }
    let provider = TcpListener::bind("127.0.0.1:0").unwrap();
    provider.set_nonblocking(true).unwrap();
    let provider_url = format!("http://{}", provider.local_addr().unwrap());
    let host = Host::new(&[
        ("provider-keys/ANTHROPIC_API_KEY", "the-provider-key"),
        ("provider-keys/ANTHROPIC_BASE_URL", &provider_url),
    ]);
    let pod = &load_yaml("sidecar/statefulset.yaml")["spec"]["template"]["spec"];
    let patch = &load_yaml("proxy/statefulset.yaml")["spec"]["template"]["spec"];
    let mut worker = pod["containers"][0].clone();
    let added_variables = iter_array(&patch["containers"][0]["env"]).cloned();
    worker["env"]
        .as_array_mut()
        .unwrap()
        .extend(added_variables);
    replace_cat_with_shell(&mut worker["args"]);
    let server = host.start_container("sidecar", pod, &pod["initContainers"][0]);
    host.wait_for_probes(&pod["initContainers"][0], &server);
    let proxy = host.start_container("sidecar", pod, &patch["initContainers"][1]);
    proxy.wait_for_output("is listening on");
    let _worker = host.start_container("sidecar", pod, &worker);

    let script = r#"env; curl --noproxy '*' -H "x-api-key: $TASKLEASE_TOKEN" -d '{"model": "m"}' "$ANTHROPIC_BASE_URL/v1/messages""#;
    let mut run = host
        .cli_command(ROOT_TOKEN, &["run", script])
        .spawn_captured();
    let (call, _) = wait_until("a call to the provider", || provider.accept().ok());
    call.set_nonblocking(false).unwrap();
    let lines = BufReader::new(call).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    assert_contains(&head.join("\n"), "x-api-key: the-provider-key");
    assert!(!run.wait().expect_success().contains("the-provider-key"));
}

#[test]
fn postgres_replica_passes_probes_and_accepts_both_credentials_over_tls() {
    if !has_postgres() {
        return;
    }
    let authority = CertificateAuthority::new("cluster");
    let (certificate, key) = authority.issue_certificate();
    let host = Host::new(&[
        (
            "tasklease-db/url",
            &PostgresCluster::shared().new_schema_url(),
        ),
        ("tasklease-gateway/token", GATEWAY_TOKEN),
        ("tasklease-tls/tls.crt", &certificate),
        ("tasklease-tls/tls.key", &key),
    ]);
    let pod = &load_yaml("postgres/deployment.yaml")["spec"]["template"]["spec"];
    let replica = host.start_container("postgres", pod, &pod["containers"][0]);
    host.wait_for_probes(&pod["containers"][0], &replica);

    host.mount_file("client", "/ca.crt", &authority.pem());
    let _worker = host
        .cli_command(
            WORKER_TOKEN,
            &["--ca-cert=client/ca.crt", "worker", "--", "cat"],
        )
        .spawn_captured();
    assert_eq!(
        host.cli_command(GATEWAY_TOKEN, &["--ca-cert=client/ca.crt", "run", "hello"])
            .run()
            .expect_success()
            .trim(),
        "hello"
    );
}

#[test]
fn compose_server_passes_health_check_and_command_finds_only_its_lease_token() {
    let host = Host::new(&[]);
    let services = &mut load_yaml("compose.yaml")["services"];
    replace_cat_with_shell(&mut services["worker"]["command"]);
    // The Dockerfile sets TASKLEASE_DATA_DIR to this.
    let data_dir = host.map_to_host("tasklease", "/var/lib/tasklease");
    let start_service = |name: &str| {
        let service = &services[name];
        for secret in iter_array(&service["secrets"]) {
            host.mount_file(name, as_text(&secret["target"]), WORKER_TOKEN);
        }
        for (file, target) in iter_array(&service["volumes"])
            .filter_map(|volume| as_text(volume).strip_prefix("./")?.split_once(':'))
        {
            host.mount_file(
                name,
                target.trim_end_matches(":ro"),
                &read_deploy_file(file),
            );
        }
        let mut command = host.build_command(name, &service["command"]);
        for (variable, value) in service["environment"].as_object().into_iter().flatten() {
            command.env(
                variable,
                host.map_to_host(name, &as_text(value).replace("tasklease:", "127.0.0.1:")),
            );
        }
        if name == "tasklease" {
            command.env("TASKLEASE_DATA_DIR", &data_dir);
        }
        command.spawn_captured()
    };
    let server = start_service("tasklease");
    let worker = start_service("worker");
    server.wait_for_output("is listening on");
    let exec_cli = |args: &[&str]| {
        host.cli_command("", args)
            .env("TASKLEASE_DATA_DIR", &data_dir)
            .run()
            .expect_success()
    };
    let health_check = &services["tasklease"]["healthcheck"]["test"];
    let health_args: Vec<_> = iter_array(health_check).skip(2).map(as_text).collect();
    exec_cli(&health_args);
    assert_eq!(exec_cli(&["run", "echo hello"]).trim(), "hello");
    let root_token = exec_cli(&["token", "show"]);
    host.assert_command_finds_only_lease_token(root_token.trim(), &worker, &server);
}
