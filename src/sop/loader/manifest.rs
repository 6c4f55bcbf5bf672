//! Parses `SOP.toml`: the `[sop]` table, triggers, and `[[steps]]` tables.

use chrono::Utc;
use toml::de::{DeTable, DeValue};

use super::{
    settings::{
        Setting, normalize_key, parse_bool, parse_enum, parse_name, parse_number, parse_seconds,
    },
    source::SourceFile,
    steps::RawStep,
    toml_node::{SOP_KEYS, TomlNode, find_field},
};
use crate::{
    cron::{Cron, CronError, DayAlternatives},
    sop::{ExecutionMode, Sop, Trigger, check_webhook_path},
};

const STEP_TABLE_KEYS: [&str; 16] = [
    "number",
    "pos",
    "title",
    "body",
    "suggested_tools",
    "requires_confirmation",
    "kind",
    "capability",
    "with",
    "agent",
    "mode",
    "gate_prompt",
    "schema",
    "scope",
    "routing",
    "on_failure",
];
const TIME_ZONE_KEYS: [&str; 3] = ["timezone", "time_zone", "tz"];
/// Trigger types that the server does not watch.
const EXTERNAL_TRIGGER_TYPES: [&str; 6] = [
    "mqtt",
    "amqp",
    "filesystem",
    "channel",
    "peripheral",
    "calendar",
];

#[derive(Default)]
pub struct Manifest {
    pub sop: Sop,
    pub raw_steps: Vec<RawStep>,
    pub webhook_paths: Vec<String>,
    pub sop_line: usize,
    pub name_line: usize,
    pub agent_line: usize,
    /// The line of `enabled = false`.
    pub disabled_line: Option<usize>,
    /// `deterministic = true`, which overrides `execution_mode`.
    is_deterministic: bool,
}

pub fn parse_manifest(source: &SourceFile) -> Manifest {
    let sop = Sop {
        version: "0.1.0".into(),
        max_concurrent: 1,
        ..Sop::default()
    };
    let mut manifest = Manifest {
        sop,
        sop_line: 1,
        ..Manifest::default()
    };
    if source.has_errors() {
        return manifest;
    }
    let document = match DeTable::parse(&source.text) {
        Ok(table) => DeValue::Table(table.into_inner()),
        Err(error) => {
            let line = source.get_line_number(error.span().map_or(0, |span| span.start));
            source.report_error(line, format!("this is not TOML: {}", error.message()));
            return manifest;
        }
    };
    let root = TomlNode {
        source,
        key: "",
        line: 1,
        value: &document,
    };
    let sections = root.read_fields(&["sop", "triggers", "steps", "positions"]);
    if find_field(&sections, "sop").is_none() {
        root.report_error("there is no [sop] table; add one with a name and a description");
    }
    for section in sections {
        match section.key {
            "sop" => manifest.apply_sop_table(section),
            "triggers" => {
                for table in section.read_items() {
                    let trigger = parse_trigger(table, &mut manifest.webhook_paths);
                    manifest.sop.triggers.extend(trigger);
                }
            }
            "steps" => manifest.raw_steps.extend(
                section
                    .read_items()
                    .zip(1..)
                    .map(|(table, number)| parse_step_table(table, number)),
            ),
            _ => {}
        }
    }
    manifest
}

impl Manifest {
    fn apply_sop_table(&mut self, table: TomlNode) {
        let fields = table.read_fields(&SOP_KEYS);
        for key in ["name", "description"] {
            if find_field(&fields, key).is_none() {
                table.report_error(format!("[sop] has no {key}; add: {key} = \"...\""));
            }
        }
        self.sop_line = table.line;
        self.name_line = find_field(&fields, "name").unwrap_or(table).line;
        self.agent_line = find_field(&fields, "agent").unwrap_or(table).line;
        for field in fields {
            let setting = field.to_setting(field.key);
            if let Err(remedy) = self.apply_setting(&setting) {
                field.report_error(setting.format_value_error(&remedy));
            }
        }
        if self.is_deterministic {
            self.sop.mode = ExecutionMode::Deterministic;
        }
    }

    fn apply_setting(&mut self, setting: &Setting) -> Result<(), String> {
        let sop = &mut self.sop;
        let value = setting.value.as_str();
        match setting.key {
            "enabled" => self.disabled_line = (!parse_bool(value)?).then_some(setting.line),
            "name" => sop.name = parse_name(value)?,
            "description" => sop.description = value.into(),
            "version" => sop.version = value.into(),
            "agent" if value.trim().is_empty() => {}
            "agent" => sop.agent = Some(parse_name(value)?),
            "priority" => sop.priority = parse_enum(value)?,
            "execution_mode" => sop.mode = parse_enum(value)?,
            "deterministic" => self.is_deterministic = parse_bool(value)?,
            "cooldown_secs" => sop.cooldown_secs = parse_seconds(value)?,
            "max_concurrent" if value == "0" => {
                return Err("no run could start; write 1 or more".into());
            }
            "max_concurrent" => sop.max_concurrent = parse_number(value)?,
            "admission_policy" => sop.admission = parse_enum(value)?,
            "max_pending_approvals" => sop.max_pending_approvals = parse_number(value)?,
            key => return Err(format!("`{key}` is not a key of [sop]")),
        }
        Ok(())
    }
}

fn parse_trigger(table: TomlNode, webhook_paths: &mut Vec<String>) -> Option<Trigger> {
    let Some(type_field) = table.get_field("type") else {
        table.report_error("the trigger has no type; add: type = \"cron\" or type = \"manual\"");
        return None;
    };
    let trigger_type = normalize_key(&type_field.to_text());
    if let Some(field) = table.get_field("enabled") {
        let setting = field.to_setting("enabled");
        match parse_bool(&setting.value) {
            Ok(true) => {}
            Ok(false) if trigger_type == "manual" => field.report_error(
                "a manual trigger cannot be disabled; under [sop] set: enabled = false",
            ),
            Ok(false) => return None,
            Err(remedy) => field.report_error(setting.format_value_error(&remedy)),
        }
    }
    match trigger_type.as_str() {
        "cron" => parse_cron_trigger(table),
        "manual" => Some(Trigger::External(trigger_type)),
        "webhook" => {
            webhook_paths.extend(parse_webhook_path(table));
            Some(Trigger::External(trigger_type))
        }
        name if EXTERNAL_TRIGGER_TYPES.contains(&name) => {
            let remedy = "have the system that sees the event call SopRun, or `tasklease sop run`";
            table.source.report_warning(
                type_field.line,
                format!("tasklease has no {name} source; {remedy}"),
            );
            Some(Trigger::External(trigger_type))
        }
        name => {
            type_field.report_error(format!(
                "{name:?} is not a type of trigger; write \"cron\", \"webhook\" or \"manual\""
            ));
            None
        }
    }
}

/// An invalid path is only a warning, since ZeroClaw also accepts paths such as `/webhook`.
fn parse_webhook_path(table: TomlNode) -> Option<String> {
    let fields = table.read_fields(&["type", "path", "enabled"]);
    let path_field = find_field(&fields, "path");
    let path = path_field.map_or_default(TomlNode::to_text);
    let Err(problem) = check_webhook_path(&path) else {
        return Some(path);
    };
    let line = path_field.unwrap_or(table).line;
    let message = format!("this trigger never fires, as {problem}");
    table.source.report_warning(line, message);
    None
}

fn parse_cron_trigger(table: TomlNode) -> Option<Trigger> {
    let fields =
        table.read_fields(&[&["type", "expression", "enabled"][..], &TIME_ZONE_KEYS].concat());
    let zone_field = fields
        .iter()
        .find(|field| TIME_ZONE_KEYS.contains(&field.key))
        .copied();
    let Some(expression_field) = find_field(&fields, "expression") else {
        table.report_error(
            "the cron trigger has no expression; add one, such as: expression = \"0 9 * * *\"",
        );
        return None;
    };
    let expression = expression_field.to_text();
    let time_zone = zone_field.map_or_default(TomlNode::to_text);
    match Cron::parse_upcoming(&expression, &time_zone, Utc::now()) {
        Err(error @ CronError::Zone(_)) => zone_field
            .unwrap_or(expression_field)
            .report_error(error.to_string()),
        Err(error) => expression_field.report_error(error.to_string()),
        Ok(_) => {}
    }
    if let Some(DayAlternatives {
        both_days,
        either_day,
    }) = DayAlternatives::from_expression(&expression)
    {
        let either_day_remedy = either_day.map_or_default(|[first, second]| {
            format!(", and for OR write two triggers, {first:?} and {second:?}")
        });
        expression_field.report_error(format!(
            "{expression:?} names a day of month and a weekday, which ZeroClaw reads as AND and \
             crontab as OR; for AND write {both_days:?}{either_day_remedy}"
        ));
    }
    Some(Trigger::Cron {
        expression,
        time_zone,
    })
}

/// Converts a `[[steps]]` table to the equivalent `SOP.md` settings.
fn parse_step_table(table: TomlNode, number: u32) -> RawStep {
    let mut step = RawStep {
        line: table.line,
        ..RawStep::default()
    };
    for field in table.read_fields(&STEP_TABLE_KEYS) {
        match field.key {
            // ZeroClaw treats 0 as unset, and `pos` is a position in its editor.
            "number"
                if parse_number(&field.to_text())
                    .is_ok_and(|stated| [0, number].contains(&stated)) => {}
            "pos" => {}
            "number" => field.report_error(format!(
                "steps are numbered by position; write number = {number}, or reorder the tables"
            )),
            "title" => step.title = field.to_text(),
            "body" => step.body = field.to_text(),
            "suggested_tools" => step.settings.push(field.to_setting("tools")),
            "gate_prompt" => step.settings.push(field.to_setting("prompt")),
            "schema" => {
                for schema in field.read_fields(&["input", "output"]) {
                    step.settings.push(schema.to_setting(schema.key));
                }
            }
            "scope" => {
                for tools in field.read_fields(&["allow", "deny"]) {
                    let key = if tools.key == "allow" {
                        "allow_tools"
                    } else {
                        "deny_tools"
                    };
                    step.settings.push(tools.to_setting(key));
                }
            }
            "routing" => {
                for rule in field.read_fields(&["when", "next", "terminal", "depends_on", "switch"])
                {
                    if rule.key == "switch" && rule.value.is_array() {
                        step.settings
                            .extend(rule.read_items().map(to_switch_setting));
                    } else {
                        step.settings.push(rule.to_setting(rule.key));
                    }
                }
            }
            "on_failure" => step.settings.push(to_on_failure_setting(field)),
            key => step.settings.push(field.to_setting(key)),
        }
    }
    step
}

/// Accepts a string, `{ retry = { max = N } }` or `{ goto = { step = N } }`.
fn to_on_failure_setting(field: TomlNode) -> Setting {
    let format_action = |action, parameter| {
        let argument = field.get_field(action)?.get_field(parameter)?;
        Some(format!("{action}:{}", argument.to_text()))
    };
    let value = format_action("retry", "max")
        .or_else(|| format_action("goto", "step"))
        .unwrap_or_else(|| field.to_text());
    Setting {
        line: field.line,
        key: "on_failure",
        value,
    }
}

/// Accepts a `name>condition>step` string, or a table of `name`, `when` and `goto`.
fn to_switch_setting(rule: TomlNode) -> Setting {
    if rule.value.is_str() {
        return rule.to_setting("switch");
    }
    let fields = rule.read_fields(&["name", "when", "goto"]);
    let get_text = |key| find_field(&fields, key).map_or_default(TomlNode::to_text);
    let name = get_text("name").replace(['>', ';', '"'], " ");
    let value = format!("{name}>{}>{}", get_text("when"), get_text("goto"));
    Setting {
        line: rule.line,
        key: "switch",
        value,
    }
}
