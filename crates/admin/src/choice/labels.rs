//! A label selector as kubectl takes it. It is matched here, because a deleted claim's labels are in no object.

use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use holystone_api::Labels;
use holystone_api::kubernetes::Requirement;

#[derive(Clone, Debug)]
pub struct LabelSelector(Vec<Requirement>);

impl FromStr for LabelSelector {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut in_brackets = false;
        let terms = text.split(|c| {
            in_brackets = c == '(' || (in_brackets && c != ')');
            c == ',' && !in_brackets
        });
        terms.map(requirement).collect::<Result<_>>().map(Self)
    }
}

impl LabelSelector {
    /// A label counts from the first of these that has it.
    pub fn matches(&self, sources: &[&Labels]) -> bool {
        self.0.iter().all(|requirement| {
            let value = sources.iter().find_map(|labels| labels.get(&requirement.key));
            requirement.admits(value.map(String::as_str)) == Some(true)
        })
    }
}

fn requirement(term: &str) -> Result<Requirement> {
    let term = term.trim();
    let (key, operator, values) = if let Some((start, list)) = term.split_once('(') {
        match (&start.split_whitespace().collect::<Vec<_>>()[..], list.strip_suffix(')')) {
            ([key, "in"], Some(list)) => (*key, "In", list.split(',').collect()),
            ([key, "notin"], Some(list)) => (*key, "NotIn", list.split(',').collect()),
            _ => bail!("{term:?} is neither KEY in (A,B) nor KEY notin (A,B)"),
        }
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, "NotIn", vec![value])
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, "In", vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, "DoesNotExist", Vec::new())
    } else {
        (term, "Exists", Vec::new())
    };
    let (key, values) = (key.trim(), values.into_iter().map(|value| value.trim().to_owned()));
    let requirement =
        Requirement { key: key.into(), operator: operator.into(), values: values.collect() };
    let is_plain =
        |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    // An empty one, as from an unset shell variable, would choose everything.
    ensure!(
        !key.is_empty() && is_plain(key) && requirement.values.iter().all(|value| is_plain(value)),
        "{term:?} is not a label selector such as app=db"
    );
    Ok(requirement)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectls_selectors_are_understood_and_others_refused() {
        let labels: Labels = serde_json::from_str(r#"{"app":"db","a.io/tier":"1"}"#).unwrap();
        let matches =
            |text: &str| text.parse::<LabelSelector>().ok().map(|it| it.matches(&[&labels]));
        for text in ["app=db", "app == db, a.io/tier", "x!=1,!y", "app in (web, db),x notin (1)"] {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        for text in ["app=web", "app=", "app=db,x", "!app", "app notin (db)"] {
            assert_eq!(matches(text), Some(false), "{text}");
        }
        for text in ["", "app=db,", "=db", "!", "app: db", "app in (db", "app has (db)", "a=b=c"] {
            assert_eq!(matches(text), None, "{text}");
        }
    }
}
