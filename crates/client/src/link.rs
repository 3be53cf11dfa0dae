//! One address, and the HTTP/2 connection to it, which is made when first needed and after a break.

use std::time::Duration;

use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use crate::produce_stream::ProduceStream;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A node that hangs or is cut off is given up after these two together.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(4);

const FRAME_BYTES: u32 = 1 << 20;
const STREAM_WINDOW_BYTES: u32 = 16 << 20;
/// The most that HTTP/2 allows, so that streams nobody reads cannot block the others.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

#[derive(Debug)]
pub struct Link {
    pub address: String,
    pub produce_stream: ProduceStream,
    channel: Channel,
}

impl Link {
    pub fn new(address: &str) -> Result<Self, Error> {
        let address = address.strip_prefix("http://").unwrap_or(address);
        let is_host_and_port =
            |endpoint: &Endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/";
        let endpoint = Endpoint::from_shared(format!("http://{address}")).ok();
        let Some(endpoint) = endpoint.filter(is_host_and_port) else {
            let message = format!("{address:?} is not an address: write it as host:port");
            return Err(Error::new(ErrorReason::InvalidArgument, message));
        };
        let channel = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .connect_lazy();
        Ok(Self {
            address: address.to_owned(),
            produce_stream: ProduceStream::new(channel.clone()),
            channel,
        })
    }

    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }
}

/// Whether the connection failed, rather than the node answering with an error of its own.
pub fn is_broken_connection(status: &Status) -> bool {
    status.details().is_empty() && Error::from(status.clone()).is_retry_safe()
}
