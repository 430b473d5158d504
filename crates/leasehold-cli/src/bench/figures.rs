//! Numbers as people read them.

/// Three significant digits below 100, and a whole number with commas from there.
pub fn figure(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..0.9995 => format!("{value:.3}"),
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => whole(value),
    }
}

/// `1,234,567`
pub fn whole(value: f64) -> String {
    indicatif::HumanCount(value.round() as u64).to_string()
}

/// `1 key`, `2 keys`
pub fn counted(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", whole(count as f64))
}
