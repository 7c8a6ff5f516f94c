//! One question for a command that changes several objects.

use anyhow::{Result, ensure};

use crate::Person;
use crate::choice::Targets;

/// What is about to be done to one object. It is done to the object as it was read for the question.
pub struct Proposal<T> {
    pub name: String,
    /// `None` if it needs no consent.
    pub question: Option<String>,
    pub subject: T,
}

/// An unsuitable object stops the whole command if it was named, and is passed over if it only matched.
pub async fn ask_once_and_run<T>(
    targets: &Targets,
    checked: Vec<Result<Proposal<T>>>,
    person: &dyn Person,
    carry_out: impl AsyncFn(&T) -> Result<()>,
) -> Result<()> {
    let mut proposals: Vec<Proposal<T>> = Vec::new();
    for proposal in checked {
        match (proposal, targets) {
            (Ok(proposal), _) if proposals.iter().any(|it| it.name == proposal.name) => {}
            (Ok(proposal), _) => proposals.push(proposal),
            (Err(error), Targets::Named(_)) => return Err(error),
            (Err(error), Targets::Matching(_)) => person.warn(&format!("Passed over: {error:#}")),
        }
    }
    ensure!(!proposals.is_empty(), "nothing was changed");
    let questions: Vec<&String> = proposals.iter().filter_map(|it| it.question.as_ref()).collect();
    let agreed = match questions[..] {
        [] => true,
        [question] => person.agrees(question)?,
        _ => {
            questions.iter().for_each(|question| person.warn(question));
            person.agrees(&format!("Go ahead with all {}?", questions.len()))?
        }
    };
    ensure!(agreed, "nothing was changed");
    if let [only] = &proposals[..] {
        return carry_out(&only.subject).await;
    }
    let mut failures = 0;
    for proposal in &proposals {
        if let Err(error) = carry_out(&proposal.subject).await {
            person.warn(&format!("{}: {error:#}", proposal.name));
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} of {} failed", proposals.len());
    Ok(())
}
