//! Pieces of messages.

/// `word` as a shell takes it, for commands that a person will paste.
pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Such as `1.5Ti`. Rounded down, so that free space never looks larger than it is.
pub fn size(bytes: u64) -> String {
    let steps = bytes.checked_ilog2().unwrap_or(0) as usize / 10;
    let unit = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][steps];
    let tenths = (u128::from(bytes) * 10) >> (10 * steps);
    match (tenths / 10, tenths % 10) {
        (whole @ 100.., _) | (whole, 0) => format!("{whole}{unit}"),
        (whole, tenth) => format!("{whole}.{tenth}{unit}"),
    }
}

/// `1 disk`, `2 disks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few, and how many more there are.
pub fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(4).map(|name| name.as_ref().to_owned()).collect();
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_down() {
        let sizes = [0, 1023, 1536, (1 << 30) - 1, 5 << 30, u64::MAX].map(size);
        assert_eq!(sizes, ["0", "1023", "1.5Ki", "1023Mi", "5Gi", "15.9Ei"]);
    }
}
