//! The server's read buffer for a connection grows to fit its largest HTTP/2 frame, and stays so.
//! Small frames keep a fleet's buffers at their first size.

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tonic::body::Body;

const FRAME_BYTES: usize = 4096;

/// For a gRPC request, which has no trailers.
pub fn cut(body: Body) -> Body {
    let frames = |whole: Bytes| {
        let pieces = whole.chunks(FRAME_BYTES).map(|piece| Frame::data(whole.slice_ref(piece)));
        stream::iter(Vec::from_iter(pieces.map(Ok::<_, tonic::Status>)))
    };
    Body::new(StreamBody::new(body.into_data_stream().map_ok(frames).try_flatten()))
}

#[cfg(test)]
mod tests {
    use http_body_util::Full;

    use super::*;

    #[tokio::test]
    async fn a_long_message_goes_whole_in_small_frames() {
        let message = Bytes::from_iter((0..10_000).map(|at| (at % 251) as u8));
        let body = cut(Body::new(Full::new(message.clone())));
        let frames: Vec<_> = body.into_data_stream().try_collect().await.unwrap();
        assert_eq!(Vec::from_iter(frames.iter().map(Bytes::len)), [4096, 4096, 1808]);
        assert_eq!(frames.concat(), message);
    }
}
