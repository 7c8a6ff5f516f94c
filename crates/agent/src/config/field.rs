//! Typed reading of one configuration value, with errors that say where it stands.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;
use std::rc::Rc;

use super::yaml::{self, Value, Yaml};

/// A key is repeated in the name of all that is under it.
const LONGEST_KEY: usize = 1024;
/// Each becomes an event.
const MOST_WARNINGS: usize = 100;

/// A message that names a file, a line and a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

pub type Result<T> = std::result::Result<T, ConfigError>;

#[derive(Clone)]
pub struct Field<'a> {
    pub file: &'a Path,
    /// Such as `storageClassMap.fast.hostDir`.
    pub key: String,
    pub yaml: Rc<Yaml>,
    pub warnings: &'a RefCell<Vec<String>>,
}

impl Field<'_> {
    pub fn error(&self, problem: impl Display) -> ConfigError {
        ConfigError(format!(
            "{}, line {}: {}: {problem}",
            self.file.display(),
            self.yaml.line,
            self.key
        ))
    }

    pub fn warn(&self, problem: impl Display) {
        let mut warnings = self.warnings.borrow_mut();
        if warnings.len() < MOST_WARNINGS {
            warnings.push(self.error(problem).0);
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.yaml.value, Value::Null)
    }

    pub fn string(&self) -> Result<String> {
        self.yaml
            .string()
            .or_else(|| self.is_null().then(String::new))
            .ok_or_else(|| self.expected("text"))
    }

    pub fn boolean(&self) -> Result<bool> {
        self.yaml.text().and_then(yaml::boolean).ok_or_else(|| self.expected("true or false"))
    }

    pub fn number<T: std::str::FromStr>(&self) -> Result<T> {
        self.string()?.trim().parse().map_err(|_| self.expected("a whole number"))
    }

    pub fn parsed<T, E: Display>(
        &self,
        parse: impl Fn(&str) -> std::result::Result<T, E>,
    ) -> Result<T> {
        parse(self.string()?.trim()).map_err(|error| self.error(error))
    }

    /// One of `choices`, in any letter case.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.string()?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        chosen.map(|(_, value)| *value).ok_or_else(|| self.expected(&format!("one of {}", names())))
    }

    pub fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let Value::List(items) = &self.yaml.value else { return Err(self.expected("a list")) };
        let item =
            |(index, yaml): (usize, &Rc<Yaml>)| self.child(format!("{}[{index}]", self.key), yaml);
        items.iter().enumerate().map(item).map(|field| read(&field)).collect()
    }

    /// A map whose keys are the user's own.
    pub fn map<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<(String, T)>> {
        self.entries(Yaml::string)?
            .into_iter()
            .map(|(name, field)| Ok((name, read(&field)?)))
            .collect()
    }

    /// Visits the fields that are set, by their spelling in `known`, and warns of any other.
    pub fn fields(
        &self,
        known: &[&'static str],
        mut visit: impl FnMut(&str, &Self) -> Result<()>,
    ) -> Result<()> {
        let name_of =
            |key: &Yaml| key.text().map(|text| recognise(text, known).unwrap_or(text).to_owned());
        for (name, field) in self.entries(name_of)? {
            if !known.contains(&name.as_str()) {
                field.warn(std::fmt::from_fn(|f| f.write_str(&unknown_key(&name, known))));
            } else if !field.is_null() {
                visit(&name, &field)?;
            }
        }
        Ok(())
    }

    fn entries(&self, name_of: impl Fn(&Yaml) -> Option<String>) -> Result<Vec<(String, Self)>> {
        let Value::Map(entries) = &self.yaml.value else {
            return Err(self.expected("a map of keys and values"));
        };
        let mut seen = HashSet::new();
        let entry = |(key, value): &(Rc<Yaml>, Rc<Yaml>)| {
            let name =
                name_of(key).ok_or_else(|| self.child(self.key.clone(), key).expected("a key"))?;
            if name.len() > LONGEST_KEY {
                let problem = format_args!("a key is longer than {LONGEST_KEY} bytes");
                return Err(self.child(self.key.clone(), key).error(problem));
            }
            let path = format!("{}.{name}", self.key);
            if !seen.insert(name.clone()) {
                return Err(self.child(path, key).error("given twice"));
            }
            Ok((name, self.child(path, value)))
        };
        entries.iter().map(entry).collect()
    }

    fn child(&self, key: String, yaml: &Rc<Yaml>) -> Self {
        Self { key, yaml: yaml.clone(), ..*self }
    }

    fn expected(&self, what: &str) -> ConfigError {
        let found = match &self.yaml.value {
            Value::Null => "nothing".to_owned(),
            Value::Scalar { text, .. } => format!("{text:?}"),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a map".to_owned(),
        };
        self.error(format_args!("expected {what}, found {found}"))
    }
}

pub fn recognise(key: &str, known: &[&'static str]) -> Option<&'static str> {
    known.iter().copied().find(|known| known.eq_ignore_ascii_case(key.trim()))
}

pub fn unknown_key(key: &str, known: &[&str]) -> String {
    let key: String = key.to_lowercase().chars().take(64).collect();
    let nearest =
        known.iter().min_by_key(|known| strsim::damerau_levenshtein(&key, &known.to_lowercase()));
    format!(
        "unknown key, ignored; the nearest known one is {}",
        nearest.copied().unwrap_or_default()
    )
}
