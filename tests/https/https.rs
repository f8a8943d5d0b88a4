//! The HTTP check over TLS, against local servers.

use std::sync::Arc;

use healthz::Source;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

type Authority = CertifiedIssuer<'static, KeyPair>;

#[allow(deprecated, reason = "ring builds much faster than the default, and no secret is at stake")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn authority(name: &str) -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// The URL of a server whose certificate is for `host`, and ends in `year`.
async fn serve(authority: &Authority, host: &str, year: i32) -> String {
    let (mut params, key) =
        (CertificateParams::new([host.to_owned()]).unwrap(), KeyPair::generate().unwrap());
    params.not_after = rcgen::date_time_ymd(year, 1, 1);
    let chain = vec![params.signed_by(&key, authority).unwrap().der().clone()];
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key);
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(socket).await else { continue };
            let mut lines = BufReader::new(stream).lines();
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            let stream = lines.get_mut();
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").await.unwrap();
            stream.flush().await.unwrap();
        }
    });
    url
}

#[tokio::test]
async fn a_good_certificate_passes_and_a_bad_one_fails_with_its_cause() {
    CryptoProvider::clone(&provider()).install_default().unwrap();
    let (trusted, unknown) = (authority("trusted"), authority("unknown"));
    let get = |url| {
        let root = reqwest::Certificate::from_der(trusted.der()).unwrap();
        healthz::http::get(url).client(move |client| client.tls_certs_only([root.clone()]))
    };
    let good = get(serve(&trusted, "127.0.0.1", 2999).await).expect_body("ok");
    assert_eq!(good.check().await, Ok(()));

    for (authority, host, year, cause) in [
        (&trusted, "127.0.0.1", 2020, "expired"),
        (&trusted, "other.example", 2999, "not valid for name"),
        (&unknown, "127.0.0.1", 2999, "UnknownIssuer"),
    ] {
        let failure = get(serve(authority, host, year).await).check().await.unwrap_err();
        assert_eq!(failure.reason(), "UNREACHABLE");
        assert!(failure.private_detail().unwrap().contains(cause), "{failure:?}");
    }
}
