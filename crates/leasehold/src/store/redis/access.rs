//! Addresses, credentials and TLS: all that it takes to open a connection.

use std::fmt;
use std::time::Duration;

use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{
    AsyncConnectionConfig, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, ProtocolVersion,
};
use redis::{RedisConnectionInfo, TlsCertificates};
use tokio::time::{Instant, timeout_at};

use super::fault;
use crate::store::url::{StoreUrl, bad};
use crate::{Error, Result};

const KEEPALIVE: Duration = Duration::from_secs(15);
/// How many requests may queue for one connection's socket, and so share a write.
const PIPELINE_DEPTH: usize = 512;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(in crate::store) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// The `host[:port]` list of a URL.
    pub fn list(url: &StoreUrl, default_port: u16) -> Result<Vec<Self>> {
        let parse = |text: &str| {
            let (host, port) = match text.rsplit_once(':') {
                Some((host, port)) if !port.ends_with(']') => {
                    (host, port.parse().ok().filter(|port| *port != 0))
                }
                _ => (text, Some(default_port)),
            };
            let port = port.ok_or_else(|| bad("a port is not a number from 1 to 65535"))?;
            let host = match url::Host::parse(host) {
                Ok(url::Host::Ipv6(address)) => address.to_string(),
                Ok(host) => host.to_string(),
                Err(cause) => return Err(bad(format!("a host name is wrong: {cause}"))),
            };
            Ok(Self { host, port })
        };
        url.hosts.split(',').map(str::trim).map(parse).collect()
    }

    /// An address as a server announces it.
    pub fn announced(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Self {
            host: host.trim_matches(['[', ']']).to_owned(),
            port: port.parse().ok()?,
        })
    }

    /// A cluster node that does not know its own host leaves it out.
    pub fn or_host_of(self, announcer: &Self) -> Self {
        if self.host.is_empty() {
            Self {
                host: announcer.host.clone(),
                ..self
            }
        } else {
            self
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[derive(Clone)]
pub(in crate::store) struct Access {
    user: Option<String>,
    password: Option<String>,
    database: u32,
    tls: Option<TlsCertificates>,
}

impl Access {
    /// Takes the login and the TLS options of a URL. `database` is the last part of its path.
    pub fn new(url: &mut StoreUrl, database: &str) -> Result<Self> {
        let (user, password) = url.login()?;
        if user.is_some()
            && !url
                .credentials
                .as_ref()
                .is_some_and(|text| text.contains(':'))
        {
            return Err(bad(
                "one word before the @ could be a user or a password; write :PASSWORD@ or USER:PASSWORD@",
            ));
        }
        let database = match database.trim_matches('/') {
            "" => 0,
            number => number
                .parse()
                .map_err(|_| bad("the path must be the number of a database, as in /0"))?,
        };
        Ok(Self {
            user,
            password,
            database,
            tls: tls(url)?,
        })
    }

    pub fn database(&self) -> u32 {
        self.database
    }

    /// The same TLS settings with another login, for sentinels.
    pub fn with_login(&self, user: Option<String>, password: Option<String>) -> Self {
        Self {
            user,
            password,
            database: 0,
            tls: self.tls.clone(),
        }
    }

    pub async fn connect(
        &self,
        address: &Address,
        until: Instant,
    ) -> Result<MultiplexedConnection> {
        self.open(address, ProtocolVersion::RESP2, config(), until)
            .await
    }

    /// A connection that can subscribe, and tells `pushes` of messages and of its own end.
    pub async fn connect_for_pushes(
        &self,
        address: &Address,
        pushes: impl AsyncPushSender,
        until: Instant,
    ) -> Result<MultiplexedConnection> {
        self.open(
            address,
            ProtocolVersion::RESP3,
            config().set_push_sender(pushes),
            until,
        )
        .await
    }

    async fn open(
        &self,
        address: &Address,
        protocol: ProtocolVersion,
        config: AsyncConnectionConfig,
        until: Instant,
    ) -> Result<MultiplexedConnection> {
        let client = self
            .client(address, protocol)
            .map_err(|error| bad(format!("its TLS files cannot be used: {error}")))?;
        let connecting = async {
            let mut connection = client
                .get_multiplexed_async_connection_with_config(&config)
                .await?;
            if self.tls.is_some() {
                // TLS 1.3 refuses a client's certificate after the handshake. If that met a real
                // request, it could not be told from an alert that came after the request ran.
                connection.send_packed_command(&redis::cmd("PING")).await?;
            }
            Ok(connection)
        };
        match timeout_at(until, connecting).await {
            Ok(connection) => connection.map_err(|error| fault::at_connect(address, &error)),
            Err(_) => Err(Error::unavailable(format!(
                "Redis at {address} does not answer"
            ))),
        }
    }

    fn client(
        &self,
        address: &Address,
        protocol: ProtocolVersion,
    ) -> redis::RedisResult<redis::Client> {
        let mut login = RedisConnectionInfo::default()
            .set_protocol(protocol)
            .set_db(self.database.into())
            .set_skip_set_lib_name();
        if let Some(user) = &self.user {
            // A user with `nopass` takes any password, but must be named in an AUTH.
            login = login.set_username(user).set_password("");
        }
        if let Some(password) = &self.password {
            login = login.set_password(password);
        }
        let Address { host, port } = address.clone();
        let target = match self.tls {
            Some(_) => ConnectionAddr::TcpTls {
                host,
                port,
                insecure: false,
                tls_params: None,
            },
            None => ConnectionAddr::Tcp(host, port),
        };
        let socket = TcpSettings::default()
            .set_nodelay(true)
            .set_keepalive(TcpKeepalive::new().with_time(KEEPALIVE));
        let info = target
            .into_connection_info()?
            .set_redis_settings(login)
            .set_tcp_settings(socket);
        match &self.tls {
            Some(certificates) => redis::Client::build_with_tls(info, certificates.clone()),
            None => redis::Client::open(info),
        }
    }
}

/// Every call brings its own deadline.
fn config() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_pipeline_buffer_size(PIPELINE_DEPTH)
}

fn tls(url: &mut StoreUrl) -> Result<Option<TlsCertificates>> {
    let is_tls = url.is_tls();
    let mut read = |option: &str| match url.take(option) {
        None => Ok(None),
        Some(_) if !is_tls => Err(bad(format!(
            "{option} needs TLS; begin the URL with rediss"
        ))),
        Some(path) => std::fs::read(&path)
            .map(Some)
            .map_err(|error| bad(format!("{option}: cannot read {path:?}: {error}"))),
    };
    let root_cert = read("tls_ca")?;
    let client_tls = match (read("tls_cert")?, read("tls_key")?) {
        (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig {
            client_cert,
            client_key,
        }),
        (None, None) => None,
        _ => return Err(bad("tls_cert and tls_key go together")),
    };
    if is_tls {
        // This fails if the program has chosen a provider itself, which is then used. rustls
        // deprecates ring for its lack of post-quantum key exchange, but it builds everywhere.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
    }
    Ok(is_tls.then_some(TlsCertificates {
        client_tls,
        root_cert,
    }))
}
