//! An HTTP client that sends exactly what it is given, on a new connection each time.

use std::error::Error;
use std::fmt::Debug;
use std::net::SocketAddr;

use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Body;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

impl Reply {
    pub(crate) async fn read<B: Body<Error: Debug>>(response: Response<B>) -> Self {
        Self::try_read(response).await.unwrap()
    }

    async fn try_read<B: Body>(response: Response<B>) -> Result<Self, B::Error> {
        let (head, body) = response.into_parts();
        let body = String::from_utf8(body.collect().await?.to_bytes().into()).unwrap();
        Ok(Self { status: head.status.as_u16(), headers: head.headers, body })
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub(crate) fn parts(&self) -> (u16, &str) {
        (self.status, &self.body)
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// The reason in etcd's format.
    pub(crate) fn reason(&self) -> String {
        self.json()["reason"].as_str().unwrap().to_owned()
    }
}

/// From `METHOD target`, with a `name: value` on each further line and the body after an empty one.
pub(crate) fn request(text: &str) -> Request<String> {
    let (head, body) = text.split_once("\n\n").unwrap_or((text, ""));
    let mut lines = head.lines();
    let (method, target) = lines.next().unwrap().split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(target).header("host", "test");
    let headers = lines.map(|line| line.split_once(": ").unwrap());
    headers
        .fold(request, |request, (name, value)| request.header(name, value))
        .body(body.into())
        .unwrap()
}

pub(crate) async fn try_send(
    address: SocketAddr,
    text: &str,
) -> Result<Reply, Box<dyn Error + Send + Sync>> {
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(TcpStream::connect(address).await?)).await?;
    tokio::spawn(connection);
    Ok(Reply::try_read(sender.send_request(request(text)).await?).await?)
}

pub(crate) async fn send(address: SocketAddr, text: &str) -> Reply {
    try_send(address, text).await.unwrap()
}

pub(crate) async fn get(address: SocketAddr, target: &str) -> Reply {
    send(address, &format!("GET {target}")).await
}

pub(crate) async fn send_http2(address: SocketAddr, text: &str) -> Reply {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (mut sender, connection) =
        http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    let request = request(&text.replacen(" /", " http://test/", 1));
    Reply::read(sender.send_request(request).await.unwrap()).await
}
