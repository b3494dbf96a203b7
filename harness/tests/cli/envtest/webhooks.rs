//! Webhooks over TLS.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};

use super::{
    CONFIG_MAPS,
    plane::{Authority, Client, Pair, Plane},
};

/// Refuses every review, and gives the request's line as the cause. It hangs up after two.
struct Webhook {
    port: u16,
    connections: Arc<AtomicUsize>,
}

impl Webhook {
    fn start((certificate, key): &Pair) -> Self {
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
        #[expect(deprecated, reason = "there is only one provider to choose from")]
        let tls = Arc::new(ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let webhook = Self { port: listener.local_addr().unwrap().port(), connections: Arc::default() };
        let connections = webhook.connections.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                connections.fetch_add(1, SeqCst);
                let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket));
                std::thread::spawn(move || (0..2).try_for_each(|_| refuse(&mut stream)));
            }
        });
        webhook
    }
}

fn refuse(stream: &mut BufReader<impl Read + Write>) -> io::Result<()> {
    let head: Vec<String> = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut review: Value = serde_json::from_reader(stream.take(length.unwrap_or(0)))?;
    review["response"] = json!({"uid": review["request"]["uid"], "allowed": false, "status": {"message": head[0]}});
    let body = review.to_string();
    write!(stream.get_mut(), "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

/// What a write is told when a webhook is reached this way.
async fn outcome(admin: &Client, mut client_config: Value, bundle: &str) -> String {
    const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    client_config["caBundle"] = BASE64_STANDARD.encode(bundle).into();
    let webhook = json!({
        "name": "gate.example.com", "clientConfig": client_config, "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}],
    });
    admin.create(CONFIGURATIONS, json!({"metadata": {"name": "gate"}, "webhooks": [webhook]})).await;
    let reply = admin.send("POST", CONFIG_MAPS, json!({"metadata": {"name": "a"}})).await;
    admin.send("DELETE", CONFIGURATIONS, Value::Null).await;
    reply.body["message"].as_str().unwrap().to_owned()
}

const REACHED: &str = "denied the request: POST /validate?timeout=10s HTTP/1.1";

#[tokio::test]
async fn a_webhooks_certificate_is_verified_as_go_verifies_it() {
    let plane = Plane::start(&[], "", &[]);
    let (admin, authority) = (plane.admin().await, Authority::new());
    let (leaf, root) = (authority.server("127.0.0.1", 4000), authority.pair());
    let (expired, misnamed) = (authority.server("127.0.0.1", 2020), authority.server("other.test", 4000));
    let sibling = authority.server("127.0.0.1", 4000);
    for (served, bundle, expected) in [
        (&leaf, &leaf, REACHED),
        (&leaf, &root, REACHED),
        (&root, &root, REACHED),
        (&leaf, &sibling, "x509: certificate signed by unknown authority"),
        (&leaf, &Authority::new().pair(), "x509: certificate signed by unknown authority"),
        (&expired, &expired, "x509: certificate has expired or is not yet valid"),
        (&misnamed, &misnamed, "x509: certificate not valid for name"),
    ] {
        let url = format!("https://127.0.0.1:{}//validate", Webhook::start(served).port);
        let message = outcome(&admin, json!({"url": url}), &bundle.0).await;
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn a_routed_service_is_called_on_its_local_port_over_a_kept_connection() {
    let pair = Authority::new().server("hooks.system.svc", 4000);
    let webhook = Webhook::start(&pair);
    let cluster =
        format!("serviceRoutes: [{{namespace: system, name: hooks, port: 443, localPort: {}}}]", webhook.port);
    let plane = Plane::start(&[], "cluster.yaml,none", &[("cluster.yaml", &cluster)]);
    let admin = plane.admin().await;
    for (namespace, port, expected) in [
        ("system", 443, REACHED),
        ("system", 443, REACHED),
        ("system", 443, REACHED),
        ("system", 9443, r#"service "hooks" not found"#),
        ("other", 443, r#"service "hooks" not found"#),
    ] {
        let service = json!({"namespace": namespace, "name": "hooks", "port": port, "path": "/validate"});
        let message = outcome(&admin, json!({"service": service}), &pair.0).await;
        assert!(message.ends_with(expected), "{message}");
    }
    assert_eq!(webhook.connections.load(SeqCst), 2);
}
