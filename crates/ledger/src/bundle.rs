//! Records outside a cluster: JSON Lines, each a DSSE envelope or an unsigned record, and a last line that says so.

use std::io::{self, BufRead, Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use holystone_api::record::Signed;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::signing::{HEAD, RECORD};

/// More than an API object can hold.
const LONGEST_LINE: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Record(Signed),
    Head(Signed),
    Unsigned(Unsigned),
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unsigned {
    pub name: String,
    /// By the API server's clock.
    pub created_at: Option<Timestamp>,
    /// What its writer gave as the reason.
    pub not_signed: Option<String>,
    pub spec: Value,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Line {
    #[serde(skip_serializing_if = "String::is_empty")]
    payload_type: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    payload: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    signatures: Vec<Signature>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unsigned: Option<Unsigned>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exported_at: Option<Timestamp>,
}

#[derive(Deserialize, Serialize)]
struct Signature {
    sig: String,
}

pub fn write(output: &mut impl Write, entry: &Entry) -> io::Result<()> {
    let envelope = |kind: &str, signed: &Signed| Line {
        payload_type: kind.to_owned(),
        payload: BASE64.encode(&signed.text),
        signatures: vec![Signature { sig: signed.signature.clone() }],
        ..Line::default()
    };
    let line = match entry {
        Entry::Record(signed) => envelope(RECORD, signed),
        Entry::Head(signed) => envelope(HEAD, signed),
        Entry::Unsigned(record) => Line { unsigned: Some(record.clone()), ..Line::default() },
    };
    write_line(output, &line)
}

/// Without this, a bundle counts as cut short.
pub fn end(output: &mut impl Write, now: Timestamp) -> io::Result<()> {
    write_line(output, &Line { exported_at: Some(now), ..Line::default() })?;
    output.flush()
}

/// In ASCII, so that a tenant's text does nothing to a terminal.
fn write_line(output: &mut impl Write, line: &Line) -> io::Result<()> {
    let mut text = serde_json::to_string(line)?;
    if line.unsigned.is_some() || !text.is_ascii() {
        let spell = |unit| match u8::try_from(unit) {
            Ok(byte @ ..0x7F) => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        text = text.encode_utf16().map(spell).collect();
    }
    writeln!(output, "{text}")
}

/// Several bundles may follow one another.
pub fn read(mut input: impl BufRead, mut visit: impl FnMut(Entry)) -> io::Result<()> {
    let (mut text, mut has_ended) = (Vec::new(), false);
    for number in 1_u64.. {
        let invalid = |what: &str| io::Error::other(format!("line {number} {what}"));
        text.clear();
        match input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut text)? as u64 {
            0 => break,
            LONGEST_LINE => return Err(invalid("is longer than 4 MiB")),
            _ => {}
        }
        let line: Option<Line> = serde_json::from_slice(&text).ok();
        has_ended = line.as_ref().is_some_and(|line| {
            line.payload.is_empty() && line.unsigned.is_none() && line.exported_at.is_some()
        });
        if !has_ended {
            visit(
                line.and_then(entry_in)
                    .ok_or_else(|| invalid("is not from holystone records export"))?,
            );
        }
    }
    has_ended.then_some(()).ok_or_else(|| io::Error::other("it is cut short, or its export failed"))
}

fn entry_in(mut line: Line) -> Option<Entry> {
    if line.payload_type.is_empty() && line.payload.is_empty() {
        return line.unsigned.map(Entry::Unsigned);
    }
    let text = String::from_utf8(BASE64.decode(line.payload).ok()?).ok()?;
    let signed = Signed::new(text, line.signatures.pop()?.sig);
    match &*line.payload_type {
        RECORD => Some(Entry::Record(signed)),
        HEAD => Some(Entry::Head(signed)),
        _ => None,
    }
}
