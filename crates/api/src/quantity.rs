//! Kubernetes quantities as whole bytes. No floating point, so large sizes stay exact.

const BINARY_UNITS: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_UNITS: [(&str, i32); 10] = [
    ("n", -9),
    ("u", -6),
    ("m", -3),
    ("", 0),
    ("k", 3),
    ("M", 6),
    ("G", 9),
    ("T", 12),
    ("P", 15),
    ("E", 18),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a size such as 20Gi, 500M or 1.5Ti")]
pub struct InvalidQuantity(String);

/// Parses a quantity that is not negative, rounding up to a whole byte as Kubernetes does.
pub fn parse(text: &str) -> Result<u64, InvalidQuantity> {
    bytes(text).ok_or_else(|| InvalidQuantity(text.to_owned()))
}

fn bytes(text: &str) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut value: u128 = format!("{whole}{fraction}").parse().ok()?;
    let mut exponent = -i32::try_from(fraction.len()).ok()?;
    if let Some(index) = BINARY_UNITS.iter().position(|known| *known == unit) {
        value = value.checked_mul(1 << (10 * (index + 1)))?;
    } else if let Some((_, power)) = DECIMAL_UNITS.iter().find(|(known, _)| *known == unit) {
        exponent += power;
    } else {
        exponent = exponent.checked_add(unit.strip_prefix(['e', 'E'])?.parse().ok()?)?;
    }
    let scale = 10u128.checked_pow(exponent.unsigned_abs())?;
    let value = if exponent < 0 { value.div_ceil(scale) } else { value.checked_mul(scale)? };
    u64::try_from(value).ok()
}

/// The canonical binary form: the largest unit that divides `bytes`.
pub fn format(bytes: u64) -> String {
    match (bytes.trailing_zeros() as usize / 10).min(BINARY_UNITS.len()) {
        steps if steps == 0 || bytes == 0 => bytes.to_string(),
        steps => format!("{}{}", bytes >> (10 * steps), BINARY_UNITS[steps - 1]),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_notation_is_read() {
        let cases = [
            ("1Gi", 1 << 30),
            ("1024Mi", 1 << 30),
            ("1.5Ki", 1536),
            ("500M", 500_000_000),
            ("12e3", 12_000),
        ];
        let more = [
            ("1E", 10u64.pow(18)),
            ("1500m", 2),
            ("+7", 7),
            (".5k", 500),
            ("0", 0),
            ("5.", 5),
            ("1e-1", 1),
        ];
        for (text, expected) in cases.into_iter().chain(more) {
            assert_eq!(parse(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in
            ["", "Gi", "-1Gi", "1 Gi", "1GB", "1gi", "1K", "1.2.3", "16Ei", "1e99", "1e", ".", "１"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_largest_exact_unit_is_written() {
        let written = [0, 1023, 102_400, 10_485_759, 5 << 30, 1 << 40].map(format);
        assert_eq!(written, ["0", "1023", "100Ki", "10485759", "5Gi", "1Ti"]);
    }

    proptest! {
        #[test]
        fn what_is_written_reads_back(bytes: u64, shift in 0u32..64) {
            prop_assert_eq!(parse(&format(bytes << shift)), Ok(bytes << shift));
        }

        #[test]
        fn no_text_panics(text in "[0-9.eE+\\-KMGimé]{0,50}") {
            let _ = parse(&text);
        }
    }
}
