//! `namePattern`: comma-separated globs by the rules of Go's `filepath.Match`, which differ from a shell's.

use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::str::Chars;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamePattern(Vec<Vec<Token>>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Token {
    Star,
    /// One character that is in the ranges or, if negated, is not.
    One {
        ranges: Vec<RangeInclusive<char>>,
        negated: bool,
    },
}

impl Default for NamePattern {
    fn default() -> Self {
        Self(vec![vec![Token::Star]])
    }
}

impl NamePattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let globs = text.split(',').filter(|glob| !glob.is_empty());
        let parsed =
            globs.map(|glob| tokens(glob).ok_or_else(|| format!("{glob:?} is not a valid glob")));
        parsed.collect::<Result<_, _>>().map(Self)
    }

    pub fn matches(&self, name: &str) -> bool {
        let name: Vec<char> = name.chars().collect();
        self.0.iter().any(|glob| matches(glob, &name))
    }
}

fn tokens(glob: &str) -> Option<Vec<Token>> {
    let literal = |c| Token::One { ranges: vec![c..=c], negated: false };
    let (mut chars, mut tokens) = (glob.chars().peekable(), Vec::new());
    while let Some(c) = chars.next() {
        tokens.push(match c {
            '*' => Token::Star,
            '?' => Token::One { ranges: Vec::new(), negated: true },
            '[' => class(&mut chars)?,
            '\\' => literal(chars.next()?),
            _ => literal(c),
        });
    }
    Some(tokens)
}

fn class(chars: &mut Peekable<Chars>) -> Option<Token> {
    let member = |chars: &mut Peekable<Chars>| match chars.next()? {
        '-' | ']' => None,
        '\\' => chars.next(),
        c => Some(c),
    };
    let (negated, mut ranges) = (chars.next_if_eq(&'^').is_some(), Vec::new());
    while ranges.is_empty() || chars.next_if_eq(&']').is_none() {
        let low = member(chars)?;
        ranges.push(low..=if chars.next_if_eq(&'-').is_some() { member(chars)? } else { low });
    }
    Some(Token::One { ranges, negated })
}

fn matches(glob: &[Token], name: &[char]) -> bool {
    let (mut token, mut position, mut last_star) = (0, 0, None);
    while let Some(c) = name.get(position) {
        match (glob.get(token), last_star) {
            (Some(Token::Star), _) => (token, last_star) = (token + 1, Some((token + 1, position))),
            (Some(Token::One { ranges, negated }), _)
                if ranges.iter().any(|range| range.contains(c)) != *negated =>
            {
                (token, position) = (token + 1, position + 1);
            }
            (_, Some((after, from))) => {
                (token, position, last_star) = (after, from + 1, Some((after, from + 1)))
            }
            (_, None) => return false,
        }
    }
    glob.iter().skip(token).all(|token| *token == Token::Star)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_follow_gos_rules() {
        let cases = [
            ("*", ".hidden", true),
            ("", "anything", true),
            ("nvme*n1,,sd?", "sdb", true),
            ("nvme*n1,sd?", "nvme0n1p1", false),
            ("a*, b*", "b1", false),
            ("*a*b", "xaxbxb", true),
            ("sd[b-d]", "sde", false),
            ("sd[^a]", "sdb", true),
            ("sd[!a]", "sdb", false),
            ("sd[!a]", "sda", true),
            ("{a,b}", "a", false),
            (r"a\*", "a*", true),
            (r"a\*", "ab", false),
            ("d?sk", "dïsk", true),
        ];
        for (pattern, name, expected) in cases {
            assert_eq!(
                NamePattern::parse(pattern).unwrap().matches(name),
                expected,
                "{pattern} on {name}"
            );
        }
    }

    #[test]
    fn malformed_globs_are_refused() {
        for pattern in ["[", "[]", "[a", "[a-]", "[^]", "a\\", "ok,[-a]"] {
            assert!(NamePattern::parse(pattern).is_err(), "{pattern}");
        }
    }
}
