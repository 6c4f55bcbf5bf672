//! Reads and validates SOP files.

mod manifest;
mod markdown;
mod misplaced;
mod settings;
mod source;
mod steps;
mod toml_node;

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use self::{
    manifest::{Manifest, parse_manifest},
    source::SourceFile,
    steps::RawStep,
};
use super::{Catalog, Problem, Sop, Step, StepKind};

const MANIFEST_FILE: &str = "SOP.toml";
const STEPS_FILE: &str = "SOP.md";
const DIGEST_HEX_DIGITS: usize = 16;

/// Maps the name of each configured agent to whether it is enabled.
pub type ConfiguredAgents = BTreeMap<String, bool>;

/// Loads the SOPs directly under `directory`, or the single SOP in it. If `agents` is `None`, agent
/// names are not checked. An invalid SOP is reported in the catalog's problems, and the others load.
pub fn load_catalog(directory: &Path, agents: Option<&ConfiguredAgents>) -> io::Result<Catalog> {
    let paths = list_sop_directories(directory).map_err(|error| {
        let message = format!(
            "cannot read the SOP directory {}: {error}",
            directory.display()
        );
        io::Error::new(error.kind(), message)
    })?;
    let mut catalog = Catalog::default();
    let mut parsed_sops = Vec::new();
    for path in paths {
        // An inaccessible directory may contain an SOP, so parse it to report the I/O error.
        if path.join(MANIFEST_FILE).try_exists().unwrap_or(true) {
            match parse_sop_directory(&path, agents) {
                SopDirectory::Enabled(parsed) => parsed_sops.push(*parsed),
                SopDirectory::Disabled(warning) => catalog.problems.push(warning),
            }
        } else if path.join(STEPS_FILE).exists() {
            catalog.problems.push(Problem {
                file: path.join(STEPS_FILE).display().to_string(),
                line: 1,
                fatal: false,
                message: format!(
                    "this file is not loaded, as its directory has no {MANIFEST_FILE}; add one"
                ),
            });
        }
    }
    reject_duplicate_names(&mut parsed_sops);
    for ParsedSop {
        mut sop,
        is_loadable,
        problems,
        webhook_paths,
        ..
    } in parsed_sops
    {
        catalog.problems.extend(problems);
        if is_loadable {
            sop.digest =
                blake3::hash(&serde_json::to_vec(&sop)?).to_hex()[..DIGEST_HEX_DIGITS].into();
            for path in webhook_paths {
                let sop_names = catalog.webhook_paths.entry(path).or_default();
                sop_names.insert(sop.name.clone());
            }
            catalog.sops.insert(sop.name.clone(), Arc::new(sop));
        } else {
            let name = Some(sop.name).filter(|name| !name.is_empty());
            catalog.invalid_sops.insert(sop.directory, name);
        }
    }
    catalog.problems.sort();
    Ok(catalog)
}

fn list_sop_directories(directory: &Path) -> io::Result<Vec<PathBuf>> {
    if directory.join(MANIFEST_FILE).exists() {
        return Ok(vec![directory.into()]);
    }
    let mut paths = fs::read_dir(directory)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    // Kubernetes stores a mounted volume's files in hidden directories, beside the symlinks to them.
    paths.retain(|path| path.is_dir() && !get_file_name(path).starts_with('.'));
    paths.sort();
    Ok(paths)
}

fn get_file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

enum SopDirectory {
    Enabled(Box<ParsedSop>),
    Disabled(Problem),
}

struct ParsedSop {
    sop: Sop,
    is_loadable: bool,
    problems: Vec<Problem>,
    manifest_file: String,
    name_line: usize,
    webhook_paths: Vec<String>,
}

fn parse_sop_directory(path: &Path, agents: Option<&ConfiguredAgents>) -> SopDirectory {
    let manifest_source = SourceFile::read(&path.join(MANIFEST_FILE));
    let markdown_path = path.join(STEPS_FILE);
    let markdown_source = markdown_path
        .exists()
        .then(|| SourceFile::read(&markdown_path));
    let mut manifest = parse_manifest(&manifest_source);
    if let Some(line) = manifest.disabled_line {
        return SopDirectory::Disabled(Problem {
            file: manifest_source.path.clone(),
            line,
            fatal: false,
            message: "this SOP is not loaded, as it has enabled = false".into(),
        });
    }
    manifest.sop.directory = get_file_name(path);

    let manifest_steps = std::mem::take(&mut manifest.raw_steps);
    let (steps_source, raw_steps) =
        select_steps(&manifest_source, manifest_steps, markdown_source.as_ref());
    if raw_steps.is_empty() && !steps_source.has_errors() {
        let remedy = "write `## Steps` and under it `1. **Title** — what to do`";
        steps_source.report_error(
            1,
            format!("the SOP has no steps; in {STEPS_FILE}, {remedy}"),
        );
    }
    manifest.sop.steps = steps::build_steps(steps_source, &raw_steps);

    let sources = || std::iter::once(&manifest_source).chain(&markdown_source);
    let is_well_formed = !sources().any(SourceFile::has_errors);
    let has_cron_trigger = manifest.sop.iter_schedules().next().is_some();
    if has_cron_trigger {
        check_cron_agents(&manifest, &manifest_source, agents);
    }
    if let Some(agents) = agents {
        for (step, raw_step) in manifest.sop.steps.iter().zip(&raw_steps) {
            check_agent_enabled(
                step.agent.as_deref(),
                agents,
                steps_source,
                raw_step.get_line("agent"),
            );
        }
        check_agent_enabled(
            manifest.sop.agent.as_deref(),
            agents,
            &manifest_source,
            manifest.agent_line,
        );
    }
    // SopRun reports an agent error to its caller. A cron trigger has no caller, so its SOP must not load.
    let is_loadable = if has_cron_trigger {
        !sources().any(SourceFile::has_errors)
    } else {
        is_well_formed
    };
    SopDirectory::Enabled(Box::new(ParsedSop {
        is_loadable,
        problems: sources().flat_map(SourceFile::take_problems).collect(),
        manifest_file: manifest_source.path.clone(),
        name_line: manifest.name_line,
        webhook_paths: manifest.webhook_paths,
        sop: manifest.sop,
    }))
}

/// Returns the steps and their file. The Markdown steps take precedence over `[[steps]]` tables.
fn select_steps<'a>(
    manifest_source: &'a SourceFile,
    manifest_steps: Vec<RawStep>,
    markdown_source: Option<&'a SourceFile>,
) -> (&'a SourceFile, Vec<RawStep>) {
    let Some(markdown_source) = markdown_source else {
        return (manifest_source, manifest_steps);
    };
    let markdown_steps = markdown::parse_steps(markdown_source);
    if let Some(first_table) = manifest_steps.first() {
        if markdown_steps.is_empty() {
            return (manifest_source, manifest_steps);
        }
        // ZeroClaw's editor saves the same steps in both files.
        if build_comparable_steps(&manifest_steps) != build_comparable_steps(&markdown_steps) {
            manifest_source.report_warning(
                first_table.line,
                format!("[[steps]] tables are ignored, as {STEPS_FILE} has different steps"),
            );
        }
    }
    (markdown_source, markdown_steps)
}

/// Normalizes whitespace in bodies, which the two file formats preserve differently.
fn build_comparable_steps(raw_steps: &[RawStep]) -> Vec<Step> {
    let mut steps = steps::build_steps(&SourceFile::create_detached(), raw_steps);
    for step in &mut steps {
        step.body = step.body.split_whitespace().collect::<Vec<_>>().join(" ");
    }
    steps
}

/// A cron trigger supplies no agent, so the files must name one for every step that executes.
fn check_cron_agents(manifest: &Manifest, source: &SourceFile, agents: Option<&ConfiguredAgents>) {
    if manifest.sop.agent.is_some() {
        return;
    }
    let steps = &manifest.sop.steps;
    let subject = if steps.iter().all(|step| step.agent.is_none()) {
        "it".into()
    } else if let Some(step) = steps
        .iter()
        .find(|step| step.kind != StepKind::Checkpoint && step.agent.is_none())
    {
        format!("step {}", step.number)
    } else {
        return;
    };
    let enabled_agent = agents
        .into_iter()
        .flatten()
        .find(|(_, is_enabled)| **is_enabled);
    let example = enabled_agent.map_or("NAME", |(name, _)| name);
    let message = format!(
        "cron starts this SOP, but no agent owns {subject}; under [sop] add: agent = {example:?}"
    );
    source.report_error(manifest.sop_line, message);
}

fn check_agent_enabled(
    name: Option<&str>,
    agents: &ConfiguredAgents,
    source: &SourceFile,
    line: usize,
) {
    let Some(name) = name else { return };
    let problem = match agents.get(name) {
        Some(true) => return,
        Some(false) => {
            format!("is disabled; under [agents.{name}] in the config, set enabled = true")
        }
        None => format!("is not configured; add [agents.{name}] to the config"),
    };
    source.report_error(line, format!("the agent {name:?} {problem}"));
}

/// Rejects all SOPs that share a name, since any of them could be the stale copy.
fn reject_duplicate_names(parsed_sops: &mut [ParsedSop]) {
    let declarations: Vec<_> = parsed_sops
        .iter()
        .map(|parsed| (parsed.sop.name.clone(), parsed.manifest_file.clone()))
        .collect();
    for parsed in parsed_sops
        .iter_mut()
        .filter(|parsed| !parsed.sop.name.is_empty())
    {
        let duplicate = declarations
            .iter()
            .find(|(name, file)| *name == parsed.sop.name && *file != parsed.manifest_file);
        if let Some((name, other_file)) = duplicate {
            parsed.problems.push(Problem {
                file: parsed.manifest_file.clone(),
                line: parsed.name_line,
                fatal: true,
                message: format!(
                    "the name {name:?} is a duplicate of the one in {other_file}; rename one"
                ),
            });
            parsed.is_loadable = false;
        }
    }
}
