//! The part of Go's templates that a class's `pathPattern` and its like are written in: fields, and `index`.

use holystone_api::Meta;

const KNOWN: &str = r#".PVName, .PVC.Name, .PVC.Namespace, .PVC.UID, .PVC.Labels.KEY, .PVC.Annotations.KEY, and index with one of those two maps and a "key""#;

pub fn fill(pattern: &str, volume: &str, claim: &Meta) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), pattern);
    while let Some((text, after)) = rest.split_once("{{") {
        let (mut action, after) = after.split_once("}}").ok_or("a {{ has no }}")?;
        rest = after;
        match action.strip_prefix("- ") {
            Some(trimmed) => (action, filled) = (trimmed, filled + text.trim_end()),
            None => filled += text,
        }
        if let Some(trimmed) = action.strip_suffix(" -") {
            (action, rest) = (trimmed, rest.trim_start());
        }
        filled += value(action.trim(), volume, claim)?;
    }
    Ok(filled + rest)
}

fn value<'a>(action: &str, volume: &'a str, claim: &'a Meta) -> Result<&'a str, String> {
    let unknown = || format!("{{{{ {action} }}}} is not supported; these are: {KNOWN}");
    let (map, key) = match action.split_whitespace().collect::<Vec<_>>()[..] {
        [".PVName"] => return Ok(volume),
        [".PVC.Name"] => return Ok(&claim.name),
        [".PVC.Namespace"] => return Ok(&claim.namespace),
        [".PVC.UID"] => return Ok(&claim.uid),
        ["index", map, key] => {
            let unquoted = |quote| key.strip_prefix(quote)?.strip_suffix(quote);
            (map, unquoted('"').or(unquoted('`')).ok_or_else(unknown)?)
        }
        [field] => field.rsplit_once('.').ok_or_else(unknown)?,
        _ => return Err(unknown()),
    };
    // Go would put "<no value>" or nothing there, so that all such claims got one folder.
    match map {
        ".PVC.Labels" => claim.label(key).ok_or(format!("the claim lacks the label {key}")),
        ".PVC.Annotations" => {
            claim.annotation(key).ok_or(format!("the claim lacks the annotation {key}"))
        }
        _ => Err(unknown()),
    }
}
