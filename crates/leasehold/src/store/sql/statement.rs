//! Builds the statements for leasehold's own tables.
//!
//! Prepared statements belong to a session, which a pooler in transaction mode swaps between the
//! preparing and the running. So values are written into the text. That is safe by construction:
//! the SQL comes only from `&'static str`, and a value becomes only decimal or hex digits.

use super::Dialect;

#[derive(Clone, Copy)]
pub(super) enum Param<'a> {
    Null,
    Int(i64),
    Bytes(&'a [u8]),
}

impl From<i64> for Param<'_> {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<u64> for Param<'_> {
    fn from(number: u64) -> Self {
        Self::Int(i64::try_from(number).unwrap_or(i64::MAX))
    }
}

impl<'a> From<&'a [u8]> for Param<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes)
    }
}

/// Text is stored as its UTF-8 bytes, so no collation or encoding can make two names equal.
impl<'a> From<&'a str> for Param<'a> {
    fn from(text: &'a str) -> Self {
        Self::Bytes(text.as_bytes())
    }
}

impl<'a, T: Into<Param<'a>>> From<Option<T>> for Param<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// One statement, or several with `;` between them.
pub(super) struct Statement {
    dialect: Dialect,
    text: String,
}

impl Statement {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            text: String::new(),
        }
    }

    /// Appends `sql`, with a value for each `?` and the dialect's phrase for each `{word}`.
    #[must_use]
    pub fn push(mut self, sql: &'static str, values: &[Param]) -> Self {
        debug_assert_eq!(sql.matches('?').count(), values.len(), "{sql}");
        let mut values = values.iter();
        for (index, piece) in sql.split(['{', '}']).enumerate() {
            if index % 2 == 1 {
                self.text += self.dialect.phrase(piece).unwrap_or(piece);
                continue;
            }
            for (index, text) in piece.split('?').enumerate() {
                if index > 0 {
                    self.write(*values.next().unwrap_or(&Param::Null));
                }
                self.text += text;
            }
        }
        self
    }

    /// Appends `sql` once for each row of values, with commas between.
    #[must_use]
    pub fn push_each<'a, const N: usize>(
        mut self,
        sql: &'static str,
        rows: impl IntoIterator<Item = [Param<'a>; N]>,
    ) -> Self {
        for (index, row) in rows.into_iter().enumerate() {
            self = self
                .push(if index > 0 { ", " } else { "" }, &[])
                .push(sql, &row);
        }
        self
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub fn into_text(self) -> String {
        self.text
    }

    fn write(&mut self, value: Param) {
        match value {
            Param::Null => self.text += "NULL",
            // The space keeps a minus sign from joining another into a comment.
            Param::Int(number) => self.text += &format!(" {number}"),
            Param::Bytes(bytes) => {
                let (open, close) = self.dialect.hex_literal();
                self.text.extend([open, &hex::encode(bytes), close]);
            }
        }
    }
}
