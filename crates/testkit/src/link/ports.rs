//! Which port of a link leads to which server, and rewriting addresses to match.

/// What stands before a port in a URL, a redirection, or a reply of Sentinel or Cluster. A bare
/// number is left alone: it may be a count or a time.
const BEFORE_A_PORT: &[&[u8]] = &[
    b"127.0.0.1:",
    b"127.0.0.1 ",
    b"127.0.0.1\r\n:",
    b"127.0.0.1\r\n$5\r\n",
    b"\r\nport\r\n:",
    b"\r\nport\r\n$5\r\n",
];

/// Pairs of a server's port and the link's entrance to it.
#[derive(Clone, Debug)]
pub(super) struct PortMap(pub(super) Vec<(u16, u16)>);

impl PortMap {
    pub(super) fn has(&self, server: u16) -> bool {
        self.0.iter().any(|pair| pair.0 == server)
    }

    pub(super) fn only(&self, server: u16) -> Self {
        assert!(self.has(server), "this link does not lead to port {server}");
        Self(
            self.0
                .iter()
                .copied()
                .filter(|pair| pair.0 == server)
                .collect(),
        )
    }

    pub(super) fn first_entrance(&self) -> u16 {
        self.0[0].1
    }

    /// Replaces servers' ports by their entrances. The kit's ports all have five digits.
    pub(super) fn rewrite(&self, bytes: &mut [u8]) {
        for at in 1..bytes.len() {
            let (before, rest) = bytes.split_at_mut(at);
            // Every port starts with 1, which rules out nearly all places cheaply.
            if rest[0] != b'1' || !BEFORE_A_PORT.iter().any(|mark| before.ends_with(mark)) {
                continue;
            }
            let Some(digits) = rest.first_chunk_mut::<5>() else {
                return;
            };
            let port = str::from_utf8(digits)
                .ok()
                .and_then(|text| text.parse().ok());
            if let Some((_, entrance)) = self.0.iter().find(|pair| Some(pair.0) == port) {
                digits.copy_from_slice(entrance.to_string().as_bytes());
            }
        }
    }
}
