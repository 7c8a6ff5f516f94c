//! `-o csv`, for a spreadsheet.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::terminal::printable;

/// Fields of the JSON output. Add new ones at the end.
pub const RECORDS: [&str; 25] = [
    "name",
    "outcome",
    "level",
    "startedAt",
    "finishedAt",
    "claim.namespace",
    "claim.name",
    "claim.uid",
    "persistentVolume",
    "volumeUID",
    "node",
    "disk",
    "path",
    "identity",
    "model",
    "serial",
    "method",
    "check",
    "dataMayRemain",
    "bytes",
    "files",
    "cause",
    "requestedBy",
    "toolVersion",
    "message",
];
pub const PLACES: [&str; 11] = [
    "claim.namespace",
    "claim.name",
    "claim.uid",
    "state",
    "node",
    "path",
    "volume",
    "disk",
    "record",
    "level",
    "message",
];

pub fn of(columns: &[&str], rows: &[impl Serialize]) -> Result<String> {
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    writer.write_record(columns)?;
    for row in rows {
        let row = serde_json::to_value(row)?;
        writer.write_record(
            columns.iter().map(|path| cell(path.split('.').fold(&row, |it, field| &it[field]))),
        )?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => return String::new(),
        Value::String(text) => printable(text),
        other => return other.to_string(),
    };
    // A spreadsheet would run these as a formula. Where semicolons divide its cells, one may start after each.
    let is_formula = |part: &str| {
        part.trim_start_matches([' ', '"'])
            .trim_start()
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let parts = text
        .split(';')
        .map(|part| if is_formula(part) { format!("'{part}") } else { part.to_owned() });
    parts.collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tenants_text_stays_text() {
        let rows = ["=1+1", " @x", "\t-2", "a;+b", "say \"x\",\n=y"]
            .map(|text| json!({ "a": { "b": text }, "n": 7 }));
        let expected = r#""a.b","n","none"
"'=1+1","7",""
"' @x","7",""
"\t-2","7",""
"a;'+b","7",""
"say ""x"",\n=y","7",""
"#;
        assert_eq!(of(&["a.b", "n", "none"], &rows).unwrap(), expected);
    }
}
