//! The flags by which a command chooses several disks or volumes.

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use holystone_admin::choice::{Choice, LabelSelector, Targets};
use holystone_api::disk::State;

/// The group of these flags, for a command's names to conflict with.
pub const GROUP: &str = "choice";

#[derive(clap::Args)]
#[group(id = GROUP)]
pub struct ChoiceArgs {
    /// In place of names: those with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<LabelSelector>,
    /// In place of names: those on this node
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    node: Option<String>,
    /// In place of names: those of this StorageClass
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    class: Option<String>,
    /// In place of names: those in this state, such as Held, Retained or Quarantined
    #[arg(long, value_parser = state)]
    state: Option<State>,
}

impl ChoiceArgs {
    /// `None` if none of the flags is given.
    pub fn choice(self) -> Option<Choice> {
        let Self { selector: labels, node, class, state } = self;
        let is_given = labels.is_some() || node.is_some() || class.is_some() || state.is_some();
        is_given.then_some(Choice { labels, node, class, state })
    }

    pub fn or_named(self, names: Vec<String>) -> Targets {
        self.choice().map_or(Targets::Named(names), Targets::Matching)
    }
}

fn state(text: &str) -> Result<State> {
    let (first, rest) = text.split_at_checked(1).context("expected a state such as Held")?;
    Ok(serde_json::from_value((first.to_uppercase() + &rest.to_lowercase()).into())?)
}
