//! Proxies on loopback, through which links can be cut, slowed and reset.
//!
//! A proxy stands before one listener, and tells who is calling by the source address.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// Stands for all clients where a node's id is expected.
pub const CLIENTS: u32 = 0;

/// What becomes of bytes that travel one way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Open,
    /// They wait, as in a sender that retransmits, and arrive if the link opens again.
    Held,
    /// They take this much longer, or up to twice that.
    Slow(Duration),
}

/// The connections that one host dials to another.
#[derive(Clone, Copy, Default)]
struct Link {
    out: Flow,
    back: Flow,
    resets: u64,
}

type Links = BTreeMap<(u32, u32), Link>;

#[derive(Default)]
pub struct Network(watch::Sender<Links>);

impl Network {
    /// The address that the connections of `node` must come from.
    pub(crate) fn source_of(node: u32) -> Ipv4Addr {
        Ipv4Addr::new(127, 0, 1, node as u8)
    }

    /// The address of a new proxy for `target`, a listener of `node`. It runs as long as the runtime.
    pub(crate) async fn proxy(&self, node: u32, target: String) -> String {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        let listener = listener.expect("a free port");
        let address = listener.local_addr().expect("the socket is bound");
        let links = self.0.subscribe();
        tokio::spawn(async move {
            loop {
                let (caller, source) = listener.accept().await.expect("room for a connection");
                let route = Route {
                    ends: (host_at(source), node),
                    links: links.clone(),
                };
                tokio::spawn(route.carry(caller, target.clone()));
            }
        });
        address.to_string()
    }

    /// Sets the flow of all bytes from one host to another, whichever of them dialled.
    pub fn set_flow(&self, from: u32, to: u32, flow: Flow) {
        self.change((from, to), |link| link.out = flow);
        self.change((to, from), |link| link.back = flow);
    }

    /// Nothing passes between two hosts.
    pub fn cut(&self, one: u32, other: u32) {
        self.block_dialling(one, other);
        self.block_dialling(other, one);
    }

    /// As a firewall would: the connections that `from` dials are dead, and those that `to` dials work.
    pub fn block_dialling(&self, from: u32, to: u32) {
        self.change((from, to), |link| {
            (link.out, link.back) = (Flow::Held, Flow::Held);
        });
    }

    /// Closes the connections that `from` has dialled to `to`, and drops what they hold.
    pub fn reset(&self, from: u32, to: u32) {
        self.change((from, to), |link| link.resets += 1);
    }

    /// Opens every link.
    pub fn heal(&self) {
        self.0.send_modify(|links| {
            for link in links.values_mut() {
                (link.out, link.back) = (Flow::Open, Flow::Open);
            }
        });
    }

    fn change(&self, ends: (u32, u32), change: impl FnOnce(&mut Link)) {
        (self.0).send_modify(|links| change(links.entry(ends).or_default()));
    }
}

fn host_at(source: SocketAddr) -> u32 {
    match source.ip() {
        IpAddr::V4(ip) if ip != Ipv4Addr::LOCALHOST => ip.octets()[3].into(),
        _ => CLIENTS,
    }
}

/// One connection's view of its link.
struct Route {
    ends: (u32, u32),
    links: watch::Receiver<Links>,
}

impl Route {
    fn link(&self, links: &Links) -> Link {
        links.get(&self.ends).copied().unwrap_or_default()
    }

    async fn when(&self, condition: impl Fn(Link) -> bool) -> io::Result<Link> {
        let mut links = self.links.clone();
        let links = links.wait_for(|links| condition(self.link(links))).await;
        Ok(self.link(&*links.map_err(io::Error::other)?))
    }

    async fn carry(self, mut caller: TcpStream, target: String) -> io::Result<()> {
        let resets = self.link(&self.links.borrow()).resets;
        // No handshake crosses a cut, so the target never hears of a caller that gives up during one.
        let mut early = Vec::new();
        loop {
            tokio::select! {
                biased;
                _ = self.when(|link| link.out != Flow::Held && link.back != Flow::Held) => break,
                read = caller.read_buf(&mut early) => if read? == 0 { return Ok(()) },
            }
        }
        let mut callee = TcpStream::connect(target).await?;
        caller.set_nodelay(true)?;
        callee.set_nodelay(true)?;
        callee.write_all(&early).await?;
        let ((from_caller, to_caller), (from_callee, to_callee)) = (caller.split(), callee.split());
        tokio::select! {
            biased;
            _ = self.when(|link| link.resets != resets) => Ok(()),
            ended = self.pump(from_caller, to_callee, |link| link.out) => ended,
            ended = self.pump(from_callee, to_caller, |link| link.back) => ended,
        }
    }

    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        flow: fn(Link) -> Flow,
    ) -> io::Result<()> {
        let mut bytes = vec![0; 64 << 10];
        loop {
            let length = from.read(&mut bytes).await.unwrap_or(0);
            // The news that the sender has gone travels like any other.
            if let Flow::Slow(delay) = flow(self.when(|link| flow(link) != Flow::Held).await?) {
                tokio::time::sleep(delay).await;
            }
            if length == 0 {
                return Ok(());
            }
            to.write_all(&bytes[..length]).await?;
        }
    }
}
