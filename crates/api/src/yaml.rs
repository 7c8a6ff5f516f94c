//! What holds for every YAML file that an admin writes for Holystone.

/// A ConfigMap holds no more than this in all.
pub const LARGEST_FILE: u64 = 1 << 20;
pub const DEEPEST_NESTING: usize = 32;
/// These two are counted with aliases expanded.
pub const MOST_VALUES: usize = 100_000;
pub const MOST_TEXT: usize = 4 << 20;

/// What to add to a syntax error whose likely cause cannot be seen. Text from a web page often has one.
pub fn unseen_cause(text: &str) -> String {
    let line = text.lines().position(|line| line.contains('\u{a0}'));
    line.map_or(String::new(), |index| {
        format!("; line {} has a no-break space, which YAML does not take for a space", index + 1)
    })
}
