//! Notes the error with which a call is refused, or a stream is ended.

use std::error::Error as _;

use axum::{body::Body, extract::Request, response::Response};
use http_body_util::BodyExt;
use tonic::Status;

use crate::{api::HttpClient, model::Error, proto::error_from_status};

pub(super) async fn note<F: Future<Output = Result<Response, Status>>>(
    request: Request,
    next: impl FnOnce(Request) -> F,
) -> Response {
    let http = HttpClient::of(request.extensions()).clone();
    let response = next(request).await.unwrap_or_else(Status::into_http);
    let Some(status) = response.extensions().get::<Status>() else {
        return response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                let failed = frame.trailers_ref().filter(|it| it.contains_key(Status::GRPC_STATUS_DETAILS));
                let error = failed.and_then(Status::from_header_map).as_ref().and_then(error_from_status);
                error.inspect(|error| http.client.cut_off(error));
                frame
            }))
        });
    };
    // A status with a source is the transport's, whose client has gone.
    let undecodable = || status.source().is_none().then(|| Error::BadRequest(status.message().into()));
    error_from_status(status).or_else(undecodable).inspect(|error| http.client.refused(error));
    response
}
