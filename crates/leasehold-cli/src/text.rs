//! Makes text fit to show. Names, hosts and labels come from anybody who can reach the store.

/// Whether a terminal would obey this character instead of showing it.
fn is_command(character: char) -> bool {
    let breaks_or_reorders_lines = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    character.is_control() || breaks_or_reorders_lines
}

fn escape_commands(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_command(character) {
            safe.push_str(&escape(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// The text on one line, with control characters spelled out.
pub fn printable(text: &str) -> String {
    escape_commands(text, |character| character.escape_default().to_string())
}

/// The same value in compact JSON, with the control characters that JSON allows escaped too.
pub fn printable_json(json: &str) -> String {
    escape_commands(json, |character| format!("\\u{:04x}", u32::from(character)))
}

/// Hides the user, password and options of any URL in the text. A password typed without
/// percent-encoding may hold any character, so this hides too much rather than too little.
pub fn without_passwords(text: &str) -> String {
    let hide = |line: &str| {
        let Some((before, rest)) = line.split_once("://") else {
            return line.to_owned();
        };
        let (user, rest) = rest
            .rsplit_once('@')
            .map_or(("", rest), |(_, host)| ("***@", host));
        let has_options = line.contains("password=");
        let rest = if has_options { "***" } else { rest };
        format!("{before}://{user}{rest}")
    };
    text.split('\n').map(hide).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ordinary_text_is_unchanged_and_controls_are_spelled_out() {
        assert_eq!(printable(r#"naïve "在庫" \ *"#), r#"naïve "在庫" \ *"#);
        assert_eq!(
            printable("a\x1b[2J\n\u{9b}\u{202e}"),
            r"a\u{1b}[2J\n\u{9b}\u{202e}"
        );
    }

    #[test]
    fn passwords_are_hidden_wherever_a_url_holds_them() {
        assert_eq!(
            without_passwords("'redis://u:p@ /s@h:1' x\ny"),
            "'redis://***@h:1' x\ny"
        );
        assert_eq!(
            without_passwords("postgres://h/db?password=a@b"),
            "postgres://***@***"
        );
        assert_eq!(without_passwords("redis://h:1"), "redis://h:1");
    }

    proptest! {
        #[test]
        fn printable_json_keeps_its_value(characters: Vec<char>) {
            let value = String::from_iter(characters);
            let json = printable_json(&serde_json::to_string(&value).unwrap());
            prop_assert!(!json.contains(is_command));
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), value);
        }
    }
}
