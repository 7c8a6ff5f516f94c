//! Sends a plan's writes, slowly at first, and reports each.

use futures::StreamExt;
use holystone_api::kubernetes::{Claim, Pod};
use holystone_api::{Event, Object, Operation, Wait, Write};
use holystone_runtime::{Context, Error};
use parking_lot::Mutex;

use super::caches::Caches;
use super::rival::Rival;
use crate::statefulset::{Plan, Reason, Revision, StatefulSet, Task};

/// Tasks of one set that compete for the client's limit at once, so that other sets get their turn.
const TASKS_AT_ONCE: usize = 64;
const MESSAGE_LIMIT: usize = 1024;

pub struct Failure {
    pub error: Error,
    /// `None` if planning again on a fresh view will fix it.
    pub wait: Option<Wait>,
}

pub struct Executor<'a> {
    pub context: &'a Context,
    pub caches: &'a Caches,
    pub rival: &'a Rival,
    pub set: &'a StatefulSet,
}

impl Executor<'_> {
    pub async fn carry_out(&self, plan: Plan) -> Result<(), Failure> {
        if self.context.client.is_dry_run() {
            let writes: Vec<Write> = plan.writes().cloned().collect();
            let logged = self.context.write_all(&writes).await;
            return logged.map_err(|error| Failure { error, wait: None });
        }
        for stage in plan.stages {
            // Batches of 1, 2, 4 and so on: a write that the server refuses is not sent hundreds of times.
            let (mut tasks, mut size) = (stage.into_iter().peekable(), 1);
            while tasks.peek().is_some() {
                self.run_batch(tasks.by_ref().take(size)).await?;
                size *= 2;
            }
        }
        Ok(())
    }

    async fn run_batch(&self, tasks: impl Iterator<Item = Task>) -> Result<(), Failure> {
        let first_failure = Mutex::new(None);
        let run = async |task| {
            // A plan for a large set takes a while, and an edit must not have to wait for its end.
            let overtaken = !self.caches.is_current(self.set) || self.rival.is_present();
            if overtaken || first_failure.lock().is_some() {
                return;
            }
            if let Err(failure) = self.run_task(task).await {
                first_failure.lock().get_or_insert(failure);
            }
        };
        futures::stream::iter(tasks).for_each_concurrent(TASKS_AT_ONCE, run).await;
        first_failure.into_inner().map_or(Ok(()), Err)
    }

    async fn run_task(&self, task: Task) -> Result<(), Failure> {
        let mut failures = Vec::new();
        for write in &task.claims {
            failures.extend(self.send(write).await.err());
        }
        match (failures.into_iter().reduce(Failure::and), &task.then) {
            (Some(failure), _) => Err(failure),
            (None, Some(write)) => self.send(write).await,
            (None, None) => Ok(()),
        }
    }

    async fn send(&self, write: &Write) -> Result<(), Failure> {
        let target = &write.target;
        let is_deletion = matches!(write.operation, Operation::Delete(_));
        let (done, succeeded, failed) = match write.operation {
            Operation::Create(_) | Operation::CreateVerbatim(_) => {
                ("created", "SuccessfulCreate", Reason::FAILED_CREATE)
            }
            Operation::Delete(_) => ("deleted", "SuccessfulDelete", Reason::FAILED_DELETE),
            _ => ("updated", "SuccessfulUpdate", Reason::FAILED_UPDATE),
        };
        match self.context.write(write).await {
            Ok(_) if target.kind == Revision::KIND => {}
            Ok(_) => {
                let noun = if target.kind == Claim::KIND { "claim" } else { "pod" };
                let message = format!("{done} {noun} {}", target.name);
                self.context.events.publish(Event::normal(self.set, succeeded, message));
            }
            Err(error) if is_deletion && error.is_not_found() => {}
            Err(error) if error.is_stale() => return Err(Failure { error, wait: None }),
            Err(error) => {
                let mut message = error.to_string();
                message.truncate(message.floor_char_boundary(MESSAGE_LIMIT));
                self.context.events.publish(Event::warning(self.set, failed, &message));
                // The API server gives a quota no reason of its own.
                let over_quota = error.code() == Some(403) && message.contains("exceeded quota");
                let reason = if over_quota { Reason::QUOTA_EXCEEDED } else { failed };
                return Err(Failure { error, wait: Some(Wait::new(reason, message)) });
            }
        }
        if is_deletion && target.kind == Pod::KIND {
            self.caches.note_deleted(target);
        }
        Ok(())
    }
}

impl Failure {
    fn and(self, other: Self) -> Self {
        match (self.wait, other.wait) {
            (Some(first), Some(second)) => {
                let message = format!("{}; {}", first.message, second.message);
                Self { error: self.error, wait: Some(Wait { message, ..first }) }
            }
            (None, wait @ Some(_)) => Self { error: other.error, wait },
            (wait, None) => Self { error: self.error, wait },
        }
    }
}
