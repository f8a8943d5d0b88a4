use healthz::Endpoints;
use healthz::adapter::{Request, Responder};
use warp::filters::{BoxedFilter, path::FullPath};
use warp::http::{HeaderMap, Method, Response};
use warp::{Filter, Reply};

/// Put it first: `routes(health).or(app)`.
pub fn routes(endpoints: impl Into<Endpoints>) -> BoxedFilter<(impl Reply,)> {
    let responder = Responder::new(endpoints);
    let query = warp::query::raw().or(warp::any().map(String::new)).unify();
    let request = warp::method().and(query).and(warp::header::headers_cloned());
    let request = request.map(|method, query, headers| Incoming { method, query, headers });

    let answer = move |path: FullPath, request: Incoming| {
        let answer = responder.route(path.as_str()).map(|route| route.answer(&request));
        async move {
            let Some(answer) = answer else { return Err(warp::reject::not_found()) };
            let reply = answer.await;
            let mut response = Response::builder().status(reply.status());
            for (name, value) in reply.headers() {
                response = response.header(name, value);
            }
            Ok(response.body(reply.into_body()))
        }
    };
    warp::path::full().and(request).and_then(answer).boxed()
}

struct Incoming {
    method: Method,
    query: String,
    headers: HeaderMap,
}

impl Request for Incoming {
    fn method(&self) -> &str {
        self.method.as_str()
    }

    fn query(&self) -> Option<&str> {
        Some(self.query.as_str()).filter(|query| !query.is_empty())
    }

    fn headers(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.headers.get_all(name).into_iter().map(|value| value.as_bytes())
    }
}
