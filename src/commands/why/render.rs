//! A finding as text: the chain of causes, and under each link what can be done about it.

use holystone_admin::why::{Finding, Verdict};
use holystone_api::duration;
use jiff::Timestamp;

use crate::output::{Ink, Style, span};
use crate::terminal::printable;

pub fn render(finding: &Finding, style: Style, now: Timestamp) -> String {
    let mut lines = Vec::new();
    add(&mut lines, finding, "", 0, style, now);
    lines.join("\n") + "\n"
}

fn add(
    lines: &mut Vec<String>,
    finding: &Finding,
    namespace_above: &str,
    depth: usize,
    style: Style,
    now: Timestamp,
) {
    let (ink, verdict) = match finding.verdict {
        Verdict::Fine => (Ink::Green, "fine"),
        Verdict::Kept => (Ink::Yellow, "kept on purpose"),
        Verdict::Waiting => (Ink::Yellow, "goes on by itself"),
        Verdict::Unknown => (Ink::Yellow, "cannot tell"),
        Verdict::NeedsPerson => (Ink::Red, "needs a person"),
    };
    let mut name = finding.short_name();
    if !["", namespace_above].contains(&&*finding.namespace) {
        name += &format!(" -n {}", finding.namespace);
    }
    let age = finding.since.map(|since| format!(" for {}", span(duration::between(since, now))));
    let indent = "   ".repeat(depth);
    lines.push(format!(
        "{}{}: {}{}{}",
        if depth == 0 { String::new() } else { format!("{}-> ", "   ".repeat(depth - 1)) },
        style.paint(Ink::Bold, &name),
        style.paint(ink, &finding.reason.to_string()),
        age.unwrap_or_default(),
        if depth == 0 { format!(" ({verdict})") } else { String::new() },
    ));
    let indent = if depth == 0 { "  ".to_owned() } else { indent + "  " };
    lines.push(format!("{indent}{}", printable(&finding.message)));
    for remedy in &finding.remedies {
        let risk = remedy.risks_data.then(|| format!(" {}", style.paint(Ink::Red, "[risks data]")));
        lines.push(format!("{indent}{}{}:", printable(&remedy.purpose), risk.unwrap_or_default()));
        lines.push(format!("{indent}  {}", printable(&remedy.command)));
    }
    let is_healthy = |cause: &Finding| cause.chain().iter().all(|link| link.is_fine());
    for cause in finding.causes.iter().filter(|cause| style.wide || !is_healthy(cause)) {
        add(lines, cause, &finding.namespace, depth + 1, style, now);
    }
}
