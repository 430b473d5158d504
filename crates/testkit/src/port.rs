//! Loopback ports that no other test, in this process or another, will be given.
//!
//! A TCP port is reserved by holding the UDP port of the same number. The kernel settles races,
//! frees the reservation however the process ends, and leaves the TCP port free to be bound again
//! after a restart.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use crate::wait::wait_for;

/// Below the ephemeral range. All have five digits, so a link can swap one for another inside a
/// reply without changing its length.
const PORTS: Range<u16> = 10_000..20_000;
/// A cluster node also listens this far above its own port.
const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// A port that is ours until this is dropped.
#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        wait_for("a free port", || {
            let number = fastrand::u16(PORTS);
            let _reservation = UdpSocket::bind(loopback(number)).ok()?;
            (is_free(number) && is_free(number + CLUSTER_BUS_OFFSET)).then_some(Self {
                number,
                _reservation,
            })
        })
    }

    pub(crate) fn listen(&self) -> TcpListener {
        // A child process that is being spawned holds a copy of the last listener for a moment.
        wait_for("a reserved port to bind", || {
            TcpListener::bind(loopback(self.number)).ok()
        })
    }
}

/// Binds without listening, so a copy of the socket in a half-spawned child blocks nobody.
fn is_free(port: u16) -> bool {
    let socket = tokio::net::TcpSocket::new_v4().expect("open a socket");
    socket.set_reuseaddr(true).expect("set SO_REUSEADDR");
    socket.bind(loopback(port)).is_ok()
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// A loopback port on which nothing listens, reserved until this process ends.
pub fn free_port() -> u16 {
    Box::leak(Box::new(Port::reserve())).number
}

/// A port that takes connections and never answers, until it is dropped.
#[derive(Debug)]
pub struct SilentListener {
    _listener: TcpListener,
    port: Port,
}

impl SilentListener {
    /// The loopback port.
    pub fn port(&self) -> u16 {
        self.port.number
    }
}

/// Opens a port that takes connections and never answers.
pub fn silent_listener() -> SilentListener {
    let port = Port::reserve();
    SilentListener {
        _listener: port.listen(),
        port,
    }
}
