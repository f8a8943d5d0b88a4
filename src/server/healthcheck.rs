//! `app healthcheck`: the program asks its own running instance, for images without curl.

use std::error::Error;
use std::fmt::Debug;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::mpsc;
use std::time::Duration;

use http::header::{ALLOW, CONTENT_TYPE, HOST};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::text::one_line;

const TIME_LIMIT: Duration = Duration::from_secs(2);
/// Room for a verbose answer about many checks.
const BODY_LIMIT: usize = 4 * 1024 * 1024;

type BoxError = Box<dyn Error + Send + Sync>;

/// If the program's first argument is `healthcheck`, asks the running instance and **exits**.
/// Otherwise it returns at once. Call it at the top of `main`, with or without a runtime.
///
/// It sends `GET path` to `address`, which may be a [`HealthServer`](super::HealthServer) or the
/// app's own port; `0.0.0.0` means `127.0.0.1`, and `::` means `::1` or else `127.0.0.1`. Further
/// arguments replace the path, as in `app healthcheck /readyz`. The path may be a handler of the
/// app's own, but an answer in HTML counts as a fallback page, and is unhealthy. It prints the verdict and the reason,
/// and within 2 s exits with 0 if healthy and otherwise with 1, as Docker's `HEALTHCHECK` expects.
///
/// Ask `/livez` wherever a failed check restarts the container, as in Swarm and ECS. With `/readyz`,
/// an outage of the database would restart them all.
///
/// ```
/// // The first line of `main`:
/// healthz::server::healthcheck("0.0.0.0:9000", "/livez");
/// ```
pub fn healthcheck(address: impl ToSocketAddrs + Debug, path: &str) {
    if let Some(paths) = paths_if_asked(&[path]) {
        ask_and_exit(Ok(address), paths, Answers::AnyButHtml);
    }
}

/// Whose answer can be healthy.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Answers {
    AnyButHtml,
    #[cfg_attr(not(feature = "service"), expect(dead_code))]
    OnlyOurs,
}

/// The paths to ask, if the program's first argument is `healthcheck`.
pub(crate) fn paths_if_asked(default: &[&str]) -> Option<Vec<String>> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == "healthcheck")?;
    let given: Vec<_> = arguments.map(|path| path.to_string_lossy().into_owned()).collect();
    Some(if given.is_empty() { default.iter().map(|&path| path.into()).collect() } else { given })
}

/// It is healthy if each of `paths` is. The error of `address` says why there is none.
pub(crate) fn ask_and_exit(
    address: Result<impl ToSocketAddrs + Debug, &str>,
    paths: Vec<String>,
    answers: Answers,
) -> ! {
    let address = address.unwrap_or_else(|cause| exit(false, cause));
    let target = format!("{address:?}");
    // On a thread, so that the limit covers the name lookup too.
    let silent = format!("no answer from {target} in {TIME_LIMIT:?}");
    std::thread::spawn(move || {
        std::thread::sleep(TIME_LIMIT);
        exit(false, &silent);
    });
    match ask_all(address, paths, answers) {
        Ok((is_healthy, reason)) => exit(is_healthy, &reason),
        Err(error) => exit(false, &format!("cannot ask {target}: {error}")),
    }
}

/// Whether it is healthy, and the reason.
type Finding = (bool, String);

fn ask_all(
    address: impl ToSocketAddrs,
    paths: Vec<String>,
    answers: Answers,
) -> Result<Finding, BoxError> {
    let addresses: Vec<_> = address.to_socket_addrs()?.flat_map(reachable).collect();
    let (sender, verdict) = mpsc::channel();
    let ask_in_turn = async move {
        let mut last = (false, String::new());
        for path in paths {
            last = ask(&addresses, &path, answers).await?;
            if !last.0 {
                break;
            }
        }
        Ok(last)
    };
    let task = async move { drop(sender.send(ask_in_turn.await)) };
    healthz_core::adapter::spawn_with_runtime("healthz-healthcheck", || Ok(((), task)))?;
    verdict.recv()?
}

/// Reads either format.
async fn ask(addresses: &[SocketAddr], path: &str, answers: Answers) -> Result<Finding, BoxError> {
    let (head, text) = send(addresses, Method::GET, path).await?.into_parts();
    let json = serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default();
    if let (Some(health), Some(reason)) = (json["health"].as_str(), json["reason"].as_str()) {
        return Ok((head.status.is_success() && health == "true", reason.into()));
    }
    let failed: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("[-]")).collect();
    if !head.status.is_success() {
        let status = format!("HTTP {}", head.status);
        return Ok((false, if failed.is_empty() { status } else { failed.join("; ") }));
    }
    let is_health_route = match answers {
        Answers::AnyButHtml => {
            let content_type = head.headers.get(CONTENT_TYPE).map(|value| value.as_bytes());
            !content_type.is_some_and(|value| value.starts_with(b"text/html"))
                && !text.trim_start().to_ascii_lowercase().starts_with("<!doctype html")
        }
        // The body of a `route_with` can be anything, but each of our routes answers this alike.
        Answers::OnlyOurs => {
            let options = send(addresses, Method::OPTIONS, path).await?;
            options.headers().get(ALLOW).is_some_and(|methods| methods == "GET, HEAD, OPTIONS")
        }
    };
    let cause = format!("{path} is no health route: something else answers it");
    Ok((is_health_route, if is_health_route { String::new() } else { cause }))
}

fn exit(is_healthy: bool, reason: &str) -> ! {
    let verdict = if is_healthy { "healthy" } else { "unhealthy" };
    let separator = if reason.is_empty() { "" } else { ": " };
    // Not `println`, whose panic on a closed pipe would change the exit code.
    let mut stdout = std::io::stdout().lock();
    let _ = writeln!(stdout, "{verdict}{separator}{}", one_line(reason));
    std::process::exit(i32::from(!is_healthy))
}

fn reachable(address: SocketAddr) -> Vec<SocketAddr> {
    let v4 = (Ipv4Addr::LOCALHOST, address.port()).into();
    let v6 = (Ipv6Addr::LOCALHOST, address.port()).into();
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => vec![v4],
        // A container can often listen on `::` although it has no IPv6 loopback.
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => vec![v6, v4],
        _ => vec![address],
    }
}

async fn send(
    addresses: &[SocketAddr],
    method: Method,
    path: &str,
) -> Result<Response<String>, BoxError> {
    let stream = TcpStream::connect(addresses).await?;
    let request =
        Request::builder().method(method).uri(format!("/{}", path.trim_start_matches('/')));
    let request = request.header(HOST, stream.peer_addr()?.to_string()).body(String::new())?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, BODY_LIMIT).collect().await?.to_bytes();
    Ok(Response::from_parts(head, String::from_utf8_lossy(&body).into_owned()))
}
