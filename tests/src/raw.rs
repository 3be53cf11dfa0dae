//! Calls any gRPC method with bytes, which need not be what a generated stub would send.

use bytes::{Buf, BufMut, Bytes};
use futures_util::Stream;
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};

pub type Replies = Streaming<Bytes>;

/// Calls the method at `path`, with `token` unless that is empty. It returns once the reply begins.
pub async fn call(
    channel: Channel,
    path: &str,
    token: &str,
    requests: impl Stream<Item = Bytes> + Send + 'static,
) -> Result<Replies, Status> {
    let mut request = Request::new(requests);
    if !token.is_empty() {
        let bearer = format!("Bearer {token}").parse().expect("a token is ASCII");
        request.metadata_mut().insert("authorization", bearer);
    }
    let mut grpc = Grpc::new(channel);
    (grpc.ready().await).map_err(|error| Status::from_error(error.into()))?;
    let replies = grpc.streaming(request, path.parse().expect("a path"), AsItIs);
    Ok(replies.await?.into_inner())
}

struct AsItIs;

impl Codec for AsItIs {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = AsItIs;
    type Decoder = AsItIs;

    fn encoder(&mut self) -> AsItIs {
        AsItIs
    }

    fn decoder(&mut self) -> AsItIs {
        AsItIs
    }
}

impl Encoder for AsItIs {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, to: &mut EncodeBuf<'_>) -> Result<(), Status> {
        to.put(message);
        Ok(())
    }
}

impl Decoder for AsItIs {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining())))
    }
}
