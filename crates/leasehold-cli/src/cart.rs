//! Quantities and cart lines as people type them.

/// A SKU and its quantity.
pub type Line = (String, u64);

/// Reads a whole number. The library checks its range.
pub fn quantity(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        // 1,000 and 1.000 each mean one in some countries and a thousand in others.
        Err("a quantity is a whole number in plain digits, such as 1000".into())
    } else if text.starts_with('-') {
        Err("a quantity cannot be negative".into())
    } else {
        let too_large = |_| "that quantity is too large".into();
        digits.parse().map_err(too_large)
    }
}

/// Reads `SKU=QTY`. The last `=` counts, so a SKU may hold one too.
pub fn line(text: &str) -> Result<Line, String> {
    let (sku, count) = text
        .rsplit_once('=')
        .ok_or("write it as SKU=QTY, such as tv=100")?;
    let ends_a_line = |after_equals: &str| {
        let end = after_equals.trim().split_once([',', ';', ' ']);
        end.is_some_and(|(count, _)| quantity(count).is_ok())
    };
    if sku.split('=').skip(1).any(ends_a_line) {
        return Err("give each SKU=QTY as an argument of its own, such as tv=1 radio=2".into());
    }
    Ok((name(sku)?, quantity(count)?))
}

/// Reads `SKU=QTY`, or a bare `SKU` as one of it.
pub fn line_or_one(text: &str) -> Result<Line, String> {
    match text.contains('=') {
        true => line(text),
        false => Ok((name(text)?, 1)),
    }
}

fn name(sku: &str) -> Result<String, String> {
    match sku.trim() {
        "" => Err("the SKU is missing".into()),
        sku => Ok(sku.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_is_unclear_is_refused_with_the_remedy() {
        for (text, words) in [
            ("tv", "SKU=QTY"),
            ("=5", "SKU is missing"),
            ("tv=", "plain digits"),
            ("tv=1,000", "plain digits"),
            ("tv=1.5", "plain digits"),
            ("tv=1e3", "plain digits"),
            ("tv=-5", "negative"),
            ("tv=99999999999999999999", "too large"),
            ("tv=1,radio=2", "of its own"),
            ("tv=1 radio=2", "of its own"),
        ] {
            let error = line(text).unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
        assert_eq!(line("size=42=3"), Ok(("size=42".into(), 3)));
        assert_eq!(line_or_one(" tv\r"), Ok(("tv".into(), 1)));
    }

    proptest! {
        #[test]
        fn a_line_reads_the_same_however_it_is_padded(
            sku in r"[^\s=]([^=]{0,12}[^\s=])?",
            count: u64,
            pads in prop::array::uniform4("[ \t\r\n\u{a0}]{0,2}"),
            lead in r"\+?0{0,2}",
        ) {
            let [a, b, c, d] = pads;
            let typed = format!("{a}{sku}{b}={c}{lead}{count}{d}");
            prop_assert_eq!(line(&typed), Ok((sku.clone(), count)));
            prop_assert_eq!(line_or_one(&typed), Ok((sku, count)));
        }

        #[test]
        fn whatever_is_accepted_reads_the_same_when_written_cleanly(text in "[a夜=0-9 ,+-]{0,8}") {
            if let Ok((sku, count)) = line_or_one(&text) {
                prop_assert_eq!(line(&format!("{sku}={count}")), Ok((sku, count)));
            }
        }
    }
}
