//! The manual's reference pages are made from the code, and its links lead somewhere.
//!
//! `UPDATE_MANUAL=1 cargo test --workspace --test manual` writes the pages.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: &str) -> Result<String> {
    fs::read_to_string(Path::new(ROOT).join(path)).with_context(|| format!("reading {path}"))
}

fn keep_current(name: &str, title: &str, source: &str, body: &str) -> Result<()> {
    let path = format!("docs/reference/{name}.md");
    let page =
        format!("# {title}\n\n<!-- tests/manual.rs makes this page from {source}. -->\n{body}");
    if std::env::var_os("UPDATE_MANUAL").is_some() {
        fs::write(Path::new(ROOT).join(&path), &page)?;
    }
    ensure!(read(&path)? == page, "{path} is out of date; run this test with UPDATE_MANUAL=1");
    Ok(())
}

/// The lines of code in `source`, each with its doc comment.
fn documented(source: &str) -> Vec<(&str, String)> {
    let (mut items, mut comment) = (Vec::new(), Vec::new());
    for line in source.lines().map(str::trim).filter(|line| !line.starts_with("#[")) {
        match line.strip_prefix("/// ") {
            Some(words) => comment.push(words),
            None => items.push((line, std::mem::take(&mut comment).join(" ").replace('|', "\\|"))),
        }
    }
    items
}

fn help(words: &[&str], page: &mut String) -> Result<()> {
    let output =
        Command::new(env!("CARGO_BIN_EXE_holystone")).args(words).arg("-h").env_clear().output()?;
    let text = String::from_utf8(output.stdout)?;
    // All commands that use a cluster have these, which docs/commands.md lists once.
    let shared =
        ["--kubeconfig", "--context", "--as-user", "--as-group", "--request-timeout", "-h, --help"];
    let (mut lines, mut is_shared) = (Vec::new(), false);
    for line in text.lines() {
        if !line.starts_with("        ") {
            is_shared = shared.iter().any(|flag| line.trim_start().starts_with(flag));
        }
        lines.extend((!is_shared).then_some(line.trim_end()));
    }
    let name = [&["holystone"], words].concat().join(" ");
    *page += &format!("\n## {name}\n\n```text\n{}\n```\n", lines.join("\n").trim_end());
    let listed = text.lines().skip_while(|line| *line != "Commands:").skip(1);
    for command in
        listed.map_while(|line| line.split_whitespace().next()).filter(|it| *it != "help")
    {
        help(&[words, &[command]].concat(), page)?;
    }
    Ok(())
}

#[test]
fn commands() -> Result<()> {
    let mut body = "\n[Using the command line](../commands.md) has the flags that choose a cluster, and the exit codes.\n".to_owned();
    help(&[], &mut body)?;
    keep_current("commands", "Commands and flags", "the commands' help", &body)
}

#[test]
fn annotations() -> Result<()> {
    let (source, mut body) = (read("crates/api/src/names.rs")?, String::new());
    let (policy, state) =
        source.split_once("// State, written by Holystone.").context("no such line")?;
    for (heading, part) in [("What you set", policy), ("What Holystone sets", state)] {
        body += &format!("\n## {heading}\n\n| Key | Meaning |\n|---|---|\n");
        for (line, comment) in
            documented(part).iter().filter(|(line, _)| line.starts_with("pub const"))
        {
            if let Some(key) =
                line.split('"').nth(1).filter(|key| key.starts_with("holystone.dev/"))
            {
                ensure!(!comment.is_empty(), "{key} has no comment");
                body += &format!(
                    "| `{key}` | {} |\n",
                    comment.replace("[`", "`").replace("`]", "`").replace("crate::", "")
                );
            }
        }
    }
    keep_current(
        "annotations",
        "Annotations, labels and finalizers",
        "crates/api/src/names.rs",
        &body,
    )
}

#[test]
fn reasons() -> Result<()> {
    let mut rows = Vec::new();
    for (file, start) in [
        ("crates/api/src/reason.rs", "pub enum Reason {"),
        ("crates/admin/src/why/code.rs", "pub enum Code {"),
    ] {
        let source = read(file)?;
        let variants = source
            .split_once(start)
            .and_then(|(_, rest)| rest.split("\n}").next())
            .context(start)?;
        for (line, comment) in documented(variants) {
            let is_name = |name: &&str| name.chars().all(char::is_alphanumeric) && *name != "Other";
            let Some(name) = line.strip_suffix(',').filter(is_name) else { continue };
            let (meaning, remedy) =
                comment.split_once(" Remedy: ").with_context(|| format!("{name} has no remedy"))?;
            rows.push(format!("| `{name}` | {meaning} | {remedy} |\n"));
        }
    }
    rows.sort();
    let start = "\nThese show in `status`, in `why`, in events and on `LocalDisk`s. `holystone why` prints the commands for the object at \
                 hand.\nA pod's own reasons, such as `CrashLoopBackOff`, are Kubernetes', and a disk that does not wait shows its \
                 [state](../disks.md). [Growth](../growth.md) and [the StatefulSet controller](../statefulset.md) list their own.\n\n| Reason | Meaning | Remedy |\n|---|---|---|\n";
    keep_current(
        "reasons",
        "Reasons",
        "the comments of Reason and Code",
        &(start.to_owned() + &rows.concat()),
    )
}

#[test]
fn links() -> Result<()> {
    let (mut pages, mut broken) = (vec![Path::new(ROOT).join("README.md")], Vec::new());
    for folder in ["docs", "docs/reference"] {
        for file in fs::read_dir(Path::new(ROOT).join(folder))? {
            pages.extend(Some(file?.path()).filter(|path| path.is_file()));
        }
    }
    let anchor_of = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for page in pages.iter().filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let text = fs::read_to_string(page)?;
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|it| !it.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = |text: String| {
                text.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor)
            };
            if !target.exists()
                || !(anchor.is_empty() || fs::read_to_string(target).is_ok_and(has_anchor))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    ensure!(broken.is_empty(), "{broken:#?}");
    Ok(())
}
