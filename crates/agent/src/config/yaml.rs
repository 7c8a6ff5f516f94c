//! YAML 1.1 as the static provisioner reads it, into a tree that remembers its lines.

use std::collections::HashMap;
use std::rc::Rc;

use holystone_api::yaml::{DEEPEST_NESTING, MOST_TEXT, MOST_VALUES, unseen_cause};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

#[derive(Debug)]
pub struct Yaml {
    pub line: usize,
    pub value: Value,
    weight: Weight,
}

/// How much there is of a value with its aliases expanded.
#[derive(Clone, Copy, Debug, Default)]
struct Weight {
    values: usize,
    text: usize,
}

impl Weight {
    const ONE: Self = Self { values: 1, text: 0 };

    fn plus(self, other: Self) -> Self {
        Self { values: self.values + other.values, text: self.text + other.text }
    }
}

#[derive(Debug)]
pub enum Value {
    Null,
    /// `plain` if it has no quotes, and so may stand for a boolean or a number.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Rc<Yaml>>),
    Map(Vec<(Rc<Yaml>, Rc<Yaml>)>),
}

#[derive(Debug)]
pub struct SyntaxError {
    pub line: usize,
    pub problem: String,
}

/// A list or map that has not ended yet.
struct Open {
    line: usize,
    anchor: usize,
    children: Vec<Rc<Yaml>>,
}

pub fn parse(text: &str) -> Result<Rc<Yaml>, SyntaxError> {
    let mut anchors: HashMap<usize, Rc<Yaml>> = HashMap::new();
    let mut open: Vec<Open> = Vec::new();
    let mut document: Option<Rc<Yaml>> = None;
    let mut total = Weight::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| SyntaxError {
            line: error.marker().line(),
            problem: error.info() + &unseen_cause(text),
        })?;
        let line = span.start.line();
        let refuse = |problem: String| SyntaxError { line, problem };
        let (yaml, anchor) = match event {
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                open.push(Open { line, anchor, children: Vec::new() });
                if open.len() > DEEPEST_NESTING {
                    return Err(refuse(format!("nested more than {DEEPEST_NESTING} deep")));
                }
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { line, anchor, children }) = open.pop() else { continue };
                let weight =
                    children.iter().map(|child| child.weight).fold(Weight::ONE, Weight::plus);
                let value = if matches!(event, Event::MappingEnd) {
                    map(&children)
                } else {
                    Value::List(children)
                };
                total = total.plus(Weight::ONE);
                (Rc::new(Yaml { line, value, weight }), anchor)
            }
            Event::Scalar(text, style, anchor, tag) => {
                let plain = style == ScalarStyle::Plain
                    && !tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let null = plain && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let weight = Weight { values: 1, text: text.len() };
                let value = if null {
                    Value::Null
                } else {
                    Value::Scalar { text: text.into_owned(), plain }
                };
                total = total.plus(weight);
                (Rc::new(Yaml { line, value, weight }), anchor)
            }
            Event::Alias(anchor) => {
                let aliased = anchors
                    .get(&anchor)
                    .ok_or_else(|| refuse("an alias refers to itself".into()))?;
                total = total.plus(aliased.weight);
                (aliased.clone(), 0)
            }
            _ => continue,
        };
        if total.text > MOST_TEXT {
            return Err(refuse(format!("more than {} MiB of text", MOST_TEXT >> 20)));
        }
        if total.values > MOST_VALUES {
            return Err(refuse(format!("more than {MOST_VALUES} values")));
        }
        if anchor != 0 {
            anchors.insert(anchor, yaml.clone());
        }
        match (open.last_mut(), &yaml.value) {
            (Some(parent), _) => parent.children.push(yaml),
            (None, Value::Null) => {}
            (None, _) if document.is_some() => {
                return Err(refuse("a second document; a file holds one value".into()));
            }
            (None, _) => document = Some(yaml),
        }
    }
    Ok(document
        .unwrap_or_else(|| Rc::new(Yaml { line: 1, value: Value::Null, weight: Weight::ONE })))
}

/// Pairs keys with values, and takes from the maps under `<<` the keys that are not there already.
fn map(children: &[Rc<Yaml>]) -> Value {
    let pairs = children.as_chunks::<2>().0.iter().map(|[key, value]| (key.clone(), value.clone()));
    let (merges, mut entries): (Vec<_>, Vec<_>) =
        pairs.partition(|(key, _)| key.text() == Some("<<"));
    let mut present: std::collections::HashSet<_> =
        entries.iter().map(|(key, _)| key.string()).collect();
    for (merge_key, merged) in merges {
        let sources = if let Value::List(sources) = &merged.value {
            &sources[..]
        } else {
            std::slice::from_ref(&merged)
        };
        for source in sources {
            match &source.value {
                Value::Map(more) => entries
                    .extend(more.iter().filter(|(key, _)| present.insert(key.string())).cloned()),
                _ => entries.push((merge_key.clone(), source.clone())),
            }
        }
    }
    Value::Map(entries)
}

impl Yaml {
    /// A scalar as it was typed.
    pub fn text(&self) -> Option<&str> {
        if let Value::Scalar { text, .. } = &self.value { Some(text) } else { None }
    }

    /// A scalar where a string is expected: a plain boolean or number becomes its canonical text.
    pub fn string(&self) -> Option<String> {
        let Value::Scalar { text, plain } = &self.value else { return None };
        let canonical = || {
            let title_case = text.chars().skip(1).all(|c| c.is_ascii_lowercase());
            let spelled_as_yaml = title_case || text.chars().all(|c| c.is_ascii_uppercase());
            let boolean = boolean(text).filter(|_| spelled_as_yaml).map(|value| value.to_string());
            boolean.or_else(|| integer(text).map(|value| value.to_string())).or_else(|| float(text))
        };
        Some(plain.then(canonical).flatten().unwrap_or_else(|| text.clone()))
    }
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "y" | "yes" | "on" | "true" => Some(true),
        "n" | "no" | "off" | "false" => Some(false),
        _ => None,
    }
}

fn integer(text: &str) -> Option<i64> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let digits =
        digits.starts_with(|c: char| c.is_ascii_digit()).then(|| digits.replace('_', ""))?;
    let prefixed = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)];
    let magnitude = prefixed.iter().find_map(|(prefix, radix)| {
        let digits =
            digits.strip_prefix(prefix).filter(|digits| !digits.starts_with(['+', '-']))?;
        i64::from_str_radix(digits, *radix).ok()
    })?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

fn float(text: &str) -> Option<String> {
    let number: f32 = text.contains('.').then(|| text.parse().ok())??;
    Some(number.to_string())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn plain_booleans_and_numbers_become_canonical_strings() {
        let cases = [
            ("yes", "true"),
            ("Off", "false"),
            ("N", "false"),
            ("'yes'", "yes"),
            ("yEs", "yEs"),
            ("2", "2"),
        ];
        let numbers = [
            ("0x10", "16"),
            ("010", "8"),
            ("09", "9"),
            ("1_000", "1000"),
            ("1.50", "1.5"),
            ("1.2.3", "1.2.3"),
        ];
        for (text, expected) in
            cases.into_iter().chain(numbers).chain([("!!str 010", "010"), ("0", "0")])
        {
            assert_eq!(parse(text).unwrap().string().as_deref(), Some(expected), "{text}");
        }
    }

    proptest! {
        #[test]
        fn no_text_panics(text in r#"([a-c0-9é]{1,3}|[-:\[\]{},&*!|>'"\#? \n]|<<: |\n  ){0,40}"#) {
            if let Ok(yaml) = parse(&text) {
                yaml.string();
            }
        }
    }
}
