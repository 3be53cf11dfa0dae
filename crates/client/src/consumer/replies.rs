//! A `Subscribe` stream whose batches stay in the buffers that they arrived in. tonic's decoder
//! would first copy each reply.

use std::sync::Arc;

use bytes_utils::SegmentedBuf;
use parking_lot::Mutex;
use prost::Message;
use stratalog_api::v1::group_service_client::GroupServiceClient;
use stratalog_api::v1::{SubscribeRequest, SubscribeResponse};
use stratalog_compress::framing::{Messages, PLAIN};
use tonic::body::Body;
use tonic::codegen::http::{Response, StatusCode};
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::link::Channel;

pub struct Replies(Messages<Body>);

impl Replies {
    pub async fn open(channel: Channel, request: SubscribeRequest) -> Result<Replies, Status> {
        let body = Arc::new(Mutex::new(None));
        let taken = body.clone();
        let channel = channel.map_response(move |mut response: Response<Body>| {
            let is_ok = response.status() == StatusCode::OK;
            *taken.lock() = is_ok.then(|| std::mem::take(response.body_mut()));
            response
        });
        let mut stream = GroupServiceClient::new(channel).subscribe(request).await?;
        let body = body.lock().take();
        match body {
            Some(body) => Ok(Replies(Messages::new(body, ended))),
            // tonic knows what a proxy's refusal means.
            None => Err((stream.get_mut().message().await.err()).unwrap_or_else(ended)),
        }
    }

    pub async fn next(&mut self) -> Result<SubscribeResponse, Status> {
        let Some(header) = self.0.header(usize::MAX).await? else {
            let status = Status::from_header_map(&self.0.take_trailers().unwrap_or_default());
            return Err((status.filter(|it| it.code() != Code::Ok)).unwrap_or_else(ended));
        };
        if header.flag != PLAIN {
            return Err(Status::internal(
                "a reply is compressed, and names no codec",
            ));
        }
        let reply = SubscribeResponse::decode(SegmentedBuf::from(self.0.parts(header).await?));
        reply.map_err(|cause| Status::internal(format!("a reply is malformed: {cause}")))
    }
}

fn ended() -> Status {
    Status::unavailable("the broker ended the stream")
}
