//! An API server in memory that holds one Lease, fails when told to, and notes each request.

use std::collections::VecDeque;
use std::sync::Arc;

use http::{Method, Request, Response, StatusCode, Uri};
use kube::client::Body;
use kube::{Client, Config};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::support::serve;

/// In a script, a request that does not reach the server.
pub(crate) const CUT: u16 = 0;
/// In a script, a request that is served as usual.
pub(crate) const SERVE: u16 = 200;

#[derive(Clone, Default)]
pub(crate) struct Mock(Arc<Mutex<State>>);

#[derive(Default)]
pub(crate) struct State {
    pub(crate) lease: Option<Value>,
    pub(crate) has_node: bool,
    pub(crate) throttles_nodes: bool,
    /// The statuses of the next requests.
    pub(crate) script: VecDeque<u16>,
    pub(crate) last_path: String,
    requests: Vec<String>,
    version: u64,
}

impl Mock {
    pub(crate) fn client(&self) -> Client {
        let mock = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let mock = mock.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
                let (status, body) =
                    mock.state().answer(head.method.as_str(), head.uri.path(), body);
                if status == CUT {
                    return Err::<_, tower::BoxError>("the path is cut".into());
                }
                Ok(Response::builder()
                    .status(status)
                    .body(Body::from(body.to_string().into_bytes()))?)
            }
        });
        Client::new(service, "default")
    }

    /// A client as an app makes it, which reaches this over loopback.
    pub(crate) async fn real_client(&self, configure: impl FnOnce(&mut Config)) -> Client {
        let mock = self.clone();
        let app =
            axum::Router::new().fallback(async move |method: Method, uri: Uri, body: String| {
                let body = serde_json::from_str(&body).unwrap_or_default();
                let (status, body) = mock.state().answer(method.as_str(), uri.path(), body);
                (StatusCode::from_u16(status).unwrap(), body.to_string())
            });
        let mut config = Config::new(format!("http://{}", serve(app).await).parse().unwrap());
        configure(&mut config);
        config.try_into().unwrap()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub(crate) fn lease(&self) -> Value {
        self.state().lease.clone().unwrap()
    }

    /// Writes as someone else would.
    pub(crate) fn edit(&self, edit: impl FnOnce(&mut Value)) {
        let mut state = self.state();
        let mut lease = state.lease.take().unwrap_or(json!({ "metadata": { "name": "node-1" } }));
        edit(&mut lease);
        state.store(lease);
    }

    /// The methods used since the last call; `NODE` is a read of the Node.
    pub(crate) fn requests(&self) -> String {
        std::mem::take(&mut self.state().requests).join(" ")
    }
}

impl State {
    fn answer(&mut self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let method = if path == "/api/v1/nodes/node-1" { "NODE" } else { method };
        self.requests.push(method.into());
        self.last_path = path.into();
        let version = |lease: &Value| lease["metadata"]["resourceVersion"].clone();
        match (self.script.pop_front().unwrap_or(SERVE), method, &self.lease) {
            (SERVE, _, _) if path == "/readyz" => (200, json!("ok")),
            (SERVE, "NODE", _) if self.throttles_nodes => refusal(429),
            (SERVE, "NODE", _) if self.has_node => {
                (200, json!({ "metadata": { "name": "node-1", "uid": "u-1" } }))
            }
            (SERVE, "NODE", _) | (SERVE, "GET" | "PUT", None) => refusal(404),
            (SERVE, "GET", Some(lease)) => (200, lease.clone()),
            (SERVE, "PUT", Some(lease)) if version(lease) == version(&body) => {
                (200, self.store(body))
            }
            (SERVE, "POST", None) => (201, self.store(body)),
            (SERVE, _, _) => refusal(409),
            (status, _, _) => refusal(status),
        }
    }

    fn store(&mut self, mut lease: Value) -> Value {
        self.version += 1;
        lease["metadata"]["resourceVersion"] = self.version.to_string().into();
        self.lease.insert(lease).clone()
    }
}

fn refusal(code: u16) -> (u16, Value) {
    let reason = if code == 404 { "NotFound" } else { "Other" };
    (
        code,
        json!({ "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "no" }),
    )
}
