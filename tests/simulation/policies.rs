//! The policies of simulated servers.

use std::{fs, sync::LazyLock};

use tasklease::internal::{
    model::policy::Policy,
    sop::{Catalog, load_catalog},
};

use crate::prelude::*;

/// Every deadline passes within a few minutes.
const SHORT_PERIODS_CONFIG: &str = r#"
tasks = { sweep_interval = "10s", lease_ttl = "15s", cancel_grace = "15s", timeout = "70s", retention = "100s", lost_retention = "30s" }
goals = { turn_timeout = "50s", limits = { turns = 4 } }
sop = { step_timeout = "50s", drain = "10s" }
agents.default = { delegates = ["coder"], model_goals = true, workspace = "/srv/checkout" }
agents.coder = { verifier = "review", sticky = true }
"#;

/// Each SOP is named after its admission policy.
pub const SOP_NAMES: [&str; 2] = ["parallel", "hold"];
pub const MAX_CONCURRENT_RUNS: usize = 2;
pub const GATED_STEP_LABEL: &str = "2. Fix";
const STEPS_MARKDOWN: &str = "## Steps
1. **Diagnose** — Find the fault.
   - on_failure: retry:1
2. **Fix** — Patch it.
   - agent: coder
   - requires_confirmation: true
   - on_failure: goto:1
3. **Wait**
   - capability: wait
   - with: {\"seconds\": 5}
";

pub static SHORT_PERIODS: LazyLock<Arc<Policy>> = LazyLock::new(|| {
    Arc::new(Policy {
        catalog: build_catalog(STEPS_MARKDOWN),
        ..Policy::clone(&parse_policy(SHORT_PERIODS_CONFIG))
    })
});

/// The same SOPs, with the text of one step changed.
pub static EDITED_CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| build_catalog(&STEPS_MARKDOWN.replace("Patch", "Repair")));

pub fn parse_policy(config: &str) -> Arc<Policy> {
    toml::from_str(config).unwrap()
}

fn build_catalog(steps_markdown: &str) -> Catalog {
    let directory = create_temp_dir();
    for name in SOP_NAMES {
        let manifest = format!(
            "[sop]\nname = '{name}'\ndescription = 'Fix it.'\nagent = 'default'\n\
             execution_mode = 'auto'\nadmission_policy = '{name}'\n\
             max_concurrent = {MAX_CONCURRENT_RUNS}"
        );
        let sop_directory = directory.path().join(name);
        fs::create_dir(&sop_directory).unwrap();
        fs::write(sop_directory.join("SOP.toml"), manifest).unwrap();
        fs::write(sop_directory.join("SOP.md"), steps_markdown).unwrap();
    }
    let catalog = load_catalog(directory.path(), None).unwrap();
    assert_eq!(
        catalog.sops.len(),
        SOP_NAMES.len(),
        "{:?}",
        catalog.problems
    );
    catalog
}
