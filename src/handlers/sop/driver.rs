//! The state machine of a live run: processes the step that ended, selects the next one, and queues
//! it or opens its gate.

use std::time::Duration;

use super::{
    agents::resolve_step_agent,
    catalog::get_tool_scope,
    drain::is_stopped_by_drain,
    gate::open_gate,
    runs::load_definition,
    step_data::{
        evaluate_condition, load_data_section, load_output_text, load_prompt_sections,
        load_step_input,
    },
};
use crate::{
    handlers::{
        delivery::enqueue_change_delivery,
        task::{CancelMode, TaskDraft, cancel_tree, finish_task, insert_task},
    },
    model::{
        Deadline, Id, Task,
        limits::{MAX_PAYLOAD_BYTES, truncate_summary},
        sop_run::{RunPhase, SopRun, StepExecution},
        task::format_status,
        time::{MINUTE, format_duration, normalize_duration, to_proto_duration},
    },
    proto::{
        EventType, NotifyPolicy, Outcome, TaskKind, TaskSpec, TaskStatus, ToolPolicy, Verdict,
    },
    sop::{BuiltIn, OnFailure, Sop, Step, StepExecutor, prompt, serialize_value},
    tx::{Transaction, TxResult, payload},
};

const MAX_EXECUTIONS_PER_STEP: u32 = 256;
/// After this many consecutive built-in steps, a run yields to the sweeper.
const MAX_BUILT_IN_BURST: u32 = 8;
const YIELD_DELAY: Duration = Duration::from_micros(1);
/// A longer `wait` step is on the wall clock, like `not_before`, so that downtime does not extend it.
const MAX_SERVICE_CLOCK_WAIT: Duration = MINUTE;

enum Transition {
    /// The run is waiting for an external event or a timer.
    Wait,
    /// The run must be reconciled again.
    Continue,
    Succeed,
    Fail(String),
    Cancel(String),
}

/// Makes one transition. The caller saves `run`.
pub fn advance_run(tx: &mut Transaction, run: &mut SopRun) -> TxResult<()> {
    let sop = load_definition(tx, run)?;
    let transition = RunDriver { tx, sop: &sop, run }.advance()?;
    let mut task = tx.get_task(run.id)?;
    match transition {
        Transition::Wait => {}
        Transition::Continue => tx.enqueue_reconcile(task.id),
        Transition::Succeed => {
            let has_output = run.input_task_id != run.id;
            let result = if has_output {
                load_output_text(tx, run, run.input_task_id)?
            } else {
                String::new()
            };
            finish_with_result(tx, task, &result)?;
        }
        Transition::Fail(error) => {
            task.error = truncate_summary(&error);
            finish_task(tx, task, TaskStatus::Failed)?;
        }
        Transition::Cancel(reason) => {
            cancel_tree(tx, task, &reason, CancelMode::Graceful)?;
        }
    }
    Ok(())
}

fn finish_with_result(tx: &mut Transaction, mut task: Task, result: &str) -> TxResult<()> {
    payload::set_result(tx, &mut task, result);
    task.outcome = Outcome::Complete;
    finish_task(tx, task, TaskStatus::Succeeded)
}

struct RunDriver<'a> {
    tx: &'a mut Transaction,
    sop: &'a Sop,
    run: &'a mut SopRun,
}

impl RunDriver<'_> {
    fn advance(&mut self) -> TxResult<Transition> {
        let sop = self.sop;
        let Some(step) = self
            .run
            .execution
            .step_number
            .and_then(|number| sop.get_step(number))
        else {
            return Ok(Transition::Succeed);
        };
        let withdrawal_reason = self.run.get_withdrawal_reason(self.tx.policy());
        let is_paused = self.get_run_task()?.status == TaskStatus::Paused;
        let step_task = self
            .run
            .execution
            .task_id
            .map(|id| self.tx.get_task(id))
            .transpose()?;
        match (step_task, withdrawal_reason) {
            (Some(task), None) if !task.is_live() => self.process_step_result(step, &task),
            (Some(task), Some(_)) if task.status == TaskStatus::Succeeded => {
                self.process_step_result(step, &task)
            }
            // The drain decides when a leased step stops.
            (Some(task), Some(_)) if task.is_leased() => Ok(Transition::Wait),
            (_, Some(reason)) => Ok(Transition::Cancel(reason)),
            (Some(_), None) if is_paused => {
                // The step's timeout restarts when the run resumes.
                self.run.execution.deadline = None;
                Ok(Transition::Wait)
            }
            (Some(task), None) => self.enforce_step_timeout(task),
            (None, None) if is_paused || self.run.phase != RunPhase::Executing => {
                Ok(Transition::Wait)
            }
            (None, None) if self.run.execution.is_started => self.execute_step(step),
            (None, None) => self.start_step(step),
        }
    }

    /// Checks the preconditions of `step`, and opens its gate if it has one.
    fn start_step(&mut self, step: &Step) -> TxResult<Transition> {
        self.run.execution.is_started = true;
        let execution_count = self.run.execution_counts.entry(step.number).or_default();
        *execution_count += 1;
        if *execution_count > MAX_EXECUTIONS_PER_STEP {
            return Ok(Transition::Fail(format!(
                "{step} has been executed {MAX_EXECUTIONS_PER_STEP} times; give its loop an exit condition"
            )));
        }
        if let Some(dependency) = step
            .depends_on
            .iter()
            .find(|number| !self.run.output_task_ids.contains_key(number))
        {
            return Ok(Transition::Fail(format!(
                "{step} depends on step {dependency}, which has not succeeded"
            )));
        }
        if let Some(schema) = &step.input
            && let Err(error) =
                schema.validate(&load_step_input(self.tx, self.run, self.sop, step)?)
        {
            return Ok(Transition::Fail(format!(
                "the input of {step} does not fit its schema: {error}"
            )));
        }
        if !self.sop.is_gated(step) {
            return Ok(Transition::Continue);
        }
        let input = load_data_section(self.tx, self.run, "Input".into(), self.run.input_task_id)?;
        let input_value = load_step_input(self.tx, self.run, self.sop, step)?;
        let gate_prompt = prompt::build_gate_prompt(self.sop, step, &input_value);
        let context = prompt::build_gate_context(step, &input);
        open_gate(self.tx, self.run, gate_prompt, &context)?;
        Ok(Transition::Wait)
    }

    fn execute_step(&mut self, step: &Step) -> TxResult<Transition> {
        let sop = self.sop;
        let run_task = self.get_run_task()?;
        let agent = resolve_step_agent(
            self.tx.policy(),
            sop,
            step,
            &run_task.spec.requested.agent_id,
        );
        match (sop.get_step_executor(step), agent) {
            (StepExecutor::None, _) => self.complete_step(step, self.run.input_task_id),
            (_, Err(error)) => Ok(Transition::Fail(error.message)),
            (StepExecutor::Server, Ok(agent)) => self.execute_built_in(step, agent),
            (StepExecutor::Program(queue), Ok(agent)) => {
                let input = load_step_input(self.tx, self.run, self.sop, step)?;
                self.queue_step(
                    step,
                    agent,
                    queue,
                    prompt::build_program_input(sop, step, input),
                )
            }
            (StepExecutor::Agent, Ok(agent)) => {
                let sections = load_prompt_sections(self.tx, self.run, sop)?;
                self.queue_step(
                    step,
                    agent,
                    agent.into(),
                    prompt::build_agent_input(sop, step, &sections),
                )
            }
        }
    }

    fn queue_step(
        &mut self,
        step: &Step,
        agent: &str,
        queue: String,
        input: String,
    ) -> TxResult<Transition> {
        if input.len() > MAX_PAYLOAD_BYTES {
            return self.handle_step_failure(
                step,
                "its input is over 1 MiB; have the step before it pass a path or a link",
            );
        }
        self.create_step_task(step, agent, queue, input)?;
        Ok(Transition::Continue)
    }

    /// Creates the step's task and ends it in the same batch, so that no worker can claim it.
    fn execute_built_in(&mut self, step: &Step, agent: &str) -> TxResult<Transition> {
        let built_in = match BuiltIn::from_step(step) {
            Ok(built_in) => built_in,
            Err(error) => return self.handle_step_failure(step, &error),
        };
        // The first step yields too: a handler must not scan below a task that it has just created.
        let must_yield = self.run.execution_counts.values().sum::<u32>() % MAX_BUILT_IN_BURST == 1;
        let delay = built_in.get_delay();
        if self.run.execution.deadline.is_none() && (must_yield || !delay.is_zero()) {
            let delay = normalize_duration(delay).max(YIELD_DELAY);
            self.run.execution.deadline = Some(if delay > MAX_SERVICE_CLOCK_WAIT {
                Deadline::Wall(self.tx.now() + delay)
            } else {
                self.tx.compute_deadline(delay)
            });
            self.report_progress(&format!("waiting at {step}"))?;
        }
        if let Some(deadline) = self.run.execution.deadline
            && !self.tx.is_due(deadline)
        {
            return self.wait_until(deadline);
        }
        let input = load_step_input(self.tx, self.run, self.sop, step)?;
        let output = built_in
            .execute(step, input)
            .map(|value| serialize_value(&value));
        let mut task =
            self.create_step_task(step, agent, step.get_capability_queue(), String::new())?;
        task.error = match output {
            Ok(output) if output.len() <= MAX_PAYLOAD_BYTES => {
                finish_with_result(self.tx, task, &output)?;
                return Ok(Transition::Continue);
            }
            Ok(_) => "its output is over 1 MiB".into(),
            Err(error) => error,
        };
        finish_task(self.tx, task, TaskStatus::Failed)?;
        Ok(Transition::Continue)
    }

    fn create_step_task(
        &mut self,
        step: &Step,
        agent: &str,
        queue: String,
        input: String,
    ) -> TxResult<Task> {
        self.report_progress(&step.to_string())?;
        let run_task = self.get_run_task()?;
        let policy = self.tx.policy();
        let requested = TaskSpec {
            input,
            label: format!("{}. {:.200}", step.number, step.title),
            runtime: run_task.spec.requested.runtime,
            agent_id: agent.into(),
            queue,
            notify_policy: NotifyPolicy::Silent.into(),
            timeout: Some(to_proto_duration(policy.sop.step_timeout.as_duration())),
            tools: Some(step.compute_tool_policy(&ToolPolicy::default(), get_tool_scope(policy))),
            labels: run_task.spec.requested.labels.clone(),
            ..TaskSpec::default()
        };
        let (spec, input) =
            TaskDraft::new(TaskKind::SopStep, requested, Some(&run_task)).complete(self.tx)?;
        let task = insert_task(self.tx, spec, &input)?.task;
        self.run.execution.task_id = Some(task.id);
        self.run.execution.deadline = None;
        Ok(task)
    }

    /// Times out a step's `task` that is not leased. A leased task has its attempt's timeout.
    fn enforce_step_timeout(&mut self, mut task: Task) -> TxResult<Transition> {
        let timeout = task.spec.timeout();
        let deadline = *self
            .run
            .execution
            .deadline
            .get_or_insert(self.tx.compute_deadline(timeout));
        if !self.tx.is_due(deadline) {
            return self.wait_until(deadline);
        }
        if task.provider_outage.is_some() {
            // Waiting for the provider is not a failure, so the timeout restarts.
            let deadline = self.tx.compute_deadline(timeout);
            self.run.execution.deadline = Some(deadline);
            return self.wait_until(deadline);
        }
        if task.is_leased() {
            // Check again later, since the attempt may pause.
            return self.wait_until(self.tx.compute_deadline(timeout.min(MINUTE)));
        }
        let timeout = format_duration(timeout);
        task.error = if task.attempt == 0 && task.status == TaskStatus::Queued {
            format!(
                "no worker claimed it in {timeout}; start one on the queue {}",
                task.queue
            )
        } else {
            format!("it was still waiting after {timeout}")
        };
        finish_task(self.tx, task, TaskStatus::TimedOut)?;
        Ok(Transition::Continue)
    }

    fn process_step_result(&mut self, step: &Step, task: &Task) -> TxResult<Transition> {
        self.run.execution.task_id = None;
        let is_blocked =
            task.outcome == Outcome::Blocked || task.latest_attempt.verdict == Verdict::Blocked;
        let error = match task.status {
            TaskStatus::Succeeded if is_blocked => {
                let result = task
                    .result
                    .as_ref()
                    .map_or("", |result| result.inline_text.trim());
                let reason = if result.is_empty() {
                    &task.progress_summary
                } else {
                    result
                };
                format!("{task} was blocked: {reason}")
            }
            TaskStatus::Succeeded => {
                if self.sop.expects_json_output(step)
                    && let output = load_output_text(self.tx, self.run, task.id)?
                    && let Err(problem) = self.sop.parse_step_output(step, &output)
                {
                    format!("the output of {task} {problem}")
                } else {
                    return self.complete_step(step, task.id);
                }
            }
            // Applying `on_failure` would override a caller's cancel.
            _ if task.cancel_request_time.is_some() && !is_stopped_by_drain(self.tx, task.id)? => {
                let reason = format!("{step} was cancelled: {}", task.cancel_reason);
                return Ok(Transition::Cancel(trim_empty_detail(&reason).into()));
            }
            status => {
                let reason = if task.cancel_reason.is_empty() {
                    &task.error
                } else {
                    &task.cancel_reason
                };
                format!("{task} ended as {}: {reason}", format_status(status))
            }
        };
        self.handle_step_failure(step, trim_empty_detail(&error))
    }

    fn complete_step(&mut self, step: &Step, output_task_id: Id) -> TxResult<Transition> {
        self.run.output_task_ids.insert(step.number, output_task_id);
        self.run.input_task_id = output_task_id;
        self.run.last_error.clear();
        let next_step_number = step.select_next_step(|condition| {
            evaluate_condition(self.tx, self.run, self.sop, condition)
        })?;
        self.run.execution = StepExecution::new(next_step_number);
        Ok(Transition::Continue)
    }

    fn handle_step_failure(&mut self, step: &Step, cause: &str) -> TxResult<Transition> {
        let error = truncate_summary(&format!("{step} failed: {cause}"));
        let execution = &mut self.run.execution;
        match step.on_failure {
            OnFailure::Retry(max_retries) if execution.retry_count < max_retries => {
                execution.retry_count += 1;
                execution.deadline = None;
            }
            OnFailure::Goto(step_number) => *execution = StepExecution::new(Some(step_number)),
            OnFailure::Retry(_) | OnFailure::Fail => return Ok(Transition::Fail(error)),
        }
        self.report_progress(&error)?;
        self.run.last_error = error;
        Ok(Transition::Continue)
    }

    fn report_progress(&mut self, summary: &str) -> TxResult<()> {
        let mut task = self.get_run_task()?;
        task.progress_summary = summary.into();
        self.tx
            .record_event(&mut task, EventType::Progress, summary);
        enqueue_change_delivery(self.tx, &mut task)
    }

    fn wait_until(&mut self, time: Deadline) -> TxResult<Transition> {
        let mut task = self.get_run_task()?;
        if task.wake_time != Some(time) {
            task.wake_time = Some(time);
            self.tx.save_task(&mut task);
        }
        Ok(Transition::Wait)
    }

    fn get_run_task(&mut self) -> TxResult<Task> {
        self.tx.get_task(self.run.id)
    }
}

/// Removes the trailing `: ` of a message whose detail is empty.
fn trim_empty_detail(message: &str) -> &str {
    message.trim_end_matches([':', ' '])
}
