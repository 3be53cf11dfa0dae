//! A client of this node for each token that browsers are using.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stratalog_client::{Client, ClientOptions, Error, Token};
use stratalog_tls::Trust;

const KEPT: usize = 64;
const IDLE: Duration = Duration::from_secs(60);

/// A token, and how long its client goes on trying.
type Key = (Option<Token>, Duration);

pub struct Clients {
    address: String,
    trust: Option<Trust>,
    /// Each with when it was last used.
    open: Mutex<HashMap<Key, (Client, Instant)>>,
}

impl Clients {
    pub fn new(mut address: SocketAddr, trust: Option<Trust>) -> Clients {
        if address.ip().is_unspecified() {
            address.set_ip(match address {
                SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            });
        }
        Clients {
            address: address.to_string(),
            trust,
            open: Mutex::default(),
        }
    }

    pub async fn get(&self, secret: Option<&str>, timeout: Duration) -> Result<Client, Error> {
        let key: Key = (secret.map(str::parse).transpose()?, timeout);
        if let Some((client, used)) = self.open.lock().get_mut(&key) {
            *used = Instant::now();
            return Ok(client.clone());
        }
        let options = ClientOptions {
            timeout,
            trust: self.trust.clone(),
            token: key.0.clone(),
            compression: None,
        };
        let client = Client::connect_with([self.address.clone()], options).await?;
        let mut open = self.open.lock();
        if open.len() < KEPT {
            open.insert(key, (client.clone(), Instant::now()));
        }
        Ok(client)
    }

    pub fn close_idle(&self) {
        (self.open.lock()).retain(|_, (_, used)| used.elapsed() < IDLE);
    }
}
