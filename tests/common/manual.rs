//! The commands in the manual's pages.

use anyhow::{Context, Result};

/// The text of each fenced block of this language, in the section that starts with `heading`.
pub fn blocks(page: &str, heading: &str, language: &str) -> Result<Vec<String>> {
    let text = std::fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR")))?;
    let (_, section) = text
        .split_once(&format!("{heading}\n"))
        .with_context(|| format!("{page} lacks {heading}"))?;
    let level = heading.split(' ').next().unwrap_or_default();
    let mut blocks = Vec::new();
    for (position, part) in section.split("```").enumerate() {
        if position % 2 == 1 {
            blocks.extend(part.strip_prefix(&format!("{language}\n")).map(String::from));
        } else if part.contains(&format!("\n{level} ")) {
            break;
        }
    }
    anyhow::ensure!(!blocks.is_empty(), "{heading} of {page} has no {language}");
    Ok(blocks)
}
