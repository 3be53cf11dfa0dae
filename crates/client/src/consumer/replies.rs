//! A `Subscribe` stream whose batches stay in the buffers that they arrived in. tonic's decoder
//! would first copy each reply.

use std::sync::Arc;

use bytes_utils::SegmentedBuf;
use parking_lot::Mutex;
use prost::Message;
use stratalog_api::v1::group_service_client::GroupServiceClient;
use stratalog_api::v1::{SubscribeRequest, SubscribeResponse};
use stratalog_compress::framing::Messages;
use tonic::body::Body;
use tonic::codegen::http::Response;
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::link::Channel;

pub struct Replies(Messages<Body>);

impl Replies {
    pub async fn open(channel: Channel, request: SubscribeRequest) -> Result<Replies, Status> {
        let body = Arc::new(Mutex::new(Body::empty()));
        let taken = body.clone();
        let channel = channel.map_response(move |mut response: Response<Body>| {
            std::mem::swap(response.body_mut(), &mut taken.lock());
            response
        });
        GroupServiceClient::new(channel).subscribe(request).await?;
        let body = std::mem::take(&mut *body.lock());
        Ok(Replies(Messages::new(body, ended)))
    }

    pub async fn next(&mut self) -> Result<SubscribeResponse, Status> {
        let Some(header) = self.0.header(usize::MAX).await? else {
            let status = Status::from_header_map(&self.0.take_trailers().unwrap_or_default());
            return Err((status.filter(|it| it.code() != Code::Ok)).unwrap_or_else(ended));
        };
        let reply = SubscribeResponse::decode(SegmentedBuf::from(self.0.parts(header).await?));
        reply.map_err(|cause| Status::internal(format!("a reply is malformed: {cause}")))
    }
}

fn ended() -> Status {
    Status::unavailable("the broker ended the stream")
}
