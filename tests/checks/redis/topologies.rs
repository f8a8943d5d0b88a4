//! The sources on a cluster, and with Sentinel.

use std::sync::Arc;

use healthz::redis::{ping, writable};
use redis::AsyncTypedCommands;
use redis::cluster::ClusterClient;
use redis::sentinel::{SentinelClient, SentinelNodeConnectionInfo, SentinelServerType};
use tokio::sync::Mutex;

use super::{ADMIN, client, connect, send};
use crate::servers::Server;
use crate::support::{eventually, free_address, ms, reason};

async fn started_with(options: &str) -> Server {
    let mut server = Server::redis();
    server.add_arguments("--masterauth hunter2 --repl-diskless-sync-delay 0");
    server.add_arguments(options);
    server.start().await;
    server
}

async fn tell(server: &Server, line: &str) {
    eventually(Ok(()), async || send(&mut connect(server, ADMIN), line).await).await;
}

async fn says(server: &Server, line: &str, text: &str) {
    let command = redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).clone();
    let ask = async || command.query_async::<redis::Value>(&mut connect(server, ADMIN)).await;
    eventually(true, async || ask().await.is_ok_and(|answer| format!("{answer:?}").contains(text)))
        .await;
}

/// Two shards, and a replica of the second. Only the test makes it fail over.
async fn cluster() -> [Server; 3] {
    let buses = [(); 3].map(|()| free_address().port());
    let node = async |bus| {
        let options = "--cluster-enabled yes --cluster-node-timeout 600000 --cluster-port";
        let node = started_with(&format!("{options} {bus}")).await;
        tell(&node, "ACL SETUSER shop on >pw ~shop:* +@all").await;
        node
    };
    let nodes = [node(buses[0]).await, node(buses[1]).await, node(buses[2]).await];
    tell(&nodes[0], "CLUSTER ADDSLOTSRANGE 0 8191").await;
    tell(&nodes[1], "CLUSTER ADDSLOTSRANGE 8192 16383").await;
    for (from, to) in [(0, 1), (0, 2), (1, 2)] {
        let (port, bus) = (nodes[to].address.port(), buses[to]);
        tell(&nodes[from], &format!("CLUSTER MEET 127.0.0.1 {port} {bus}")).await;
    }
    let mut second = connect(&nodes[1], ADMIN);
    let id: String = redis::cmd("CLUSTER").arg("MYID").query_async(&mut second).await.unwrap();
    tell(&nodes[2], &format!("CLUSTER REPLICATE {id}")).await;
    for node in &nodes {
        says(node, "CLUSTER INFO", "cluster_state:ok").await;
        says(node, "CLUSTER NODES", &format!("slave {id}")).await;
    }
    // A replica that has replicated nothing is left out of the map of slots.
    says(&nodes[2], "INFO replication", "master_link_status:up").await;
    tell(&nodes[1], "SET {a} 1").await;
    says(&nodes[2], "CLUSTER SLOTS", &format!("int({})", nodes[2].address.port())).await;
    nodes
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn in_a_cluster_each_source_speaks_for_its_shard_and_sees_that_the_cluster_is_down() {
    let [mut first, mut second, mut replica] = cluster().await;
    let connect = |login: &str, node: &Server| {
        let client = ClusterClient::builder([format!("redis://{login}{}", node.address)]);
        let client = client.retries(1).min_retry_wait(1).max_retry_wait(10);
        let client = client.response_timeout(ms(2000)).build().unwrap();
        move || async move { client.get_async_connection().await }
    };
    let (own, app) = (connect(ADMIN, &first), connect(ADMIN, &first)().await.unwrap());
    // The tags `{b}` and `{a}` belong to the first shard and to the second.
    let works = async |key| app.clone().set(key, 1).await.is_ok();
    let on_shard = async |tag| {
        let reads = reason(&ping(app.clone()).prefix(tag)).await;
        [reads, reason(&writable(own.clone()).prefix(tag)).await].map(|reason| reason.is_empty())
    };
    let passes = async || [on_shard("{b}").await, on_shard("{a}").await];
    assert!(works("{b}").await && works("{a}").await);
    assert_eq!(passes().await, [[true; 2]; 2]);
    assert_eq!(reason(&writable(own.clone())).await, "");

    for node in [&first, &second] {
        assert_eq!(reason(&ping(super::connect(node, ADMIN))).await, "");
    }

    // For this user it sends `HELLO`, which goes to any node.
    let own_keys_only = writable(connect("shop:pw@", &replica));
    for _ in 0..40 {
        assert_eq!(reason(&own_keys_only).await, "");
    }

    second.stop().await;
    assert!(works("{b}").await && !works("{a}").await);
    assert_eq!(passes().await, [[true; 2], [false; 2]]);
    tell(&replica, "CLUSTER FAILOVER TAKEOVER").await;
    eventually([[true; 2]; 2], passes).await;
    assert!(works("{b}").await && works("{a}").await);

    for node in [&first, &replica] {
        tell(node, "CLUSTER DELSLOTS 0").await;
        says(node, "CLUSTER INFO", "cluster_state:fail").await;
    }
    assert!(!works("{b}").await && !works("{a}").await);
    assert_eq!(reason(&writable(own.clone())).await, "UNAVAILABLE");
    assert_eq!(reason(&ping(app.clone())).await, "UNAVAILABLE");

    first.stop().await;
    replica.stop().await;
    for _ in 0..3 {
        assert_eq!(passes().await, [[false; 2]; 2]);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn writable_follows_sentinel_through_a_closure() {
    let mut old = started_with("--replica-priority 0").await;
    let new = started_with(&format!("--replicaof 127.0.0.1 {}", old.address.port())).await;
    says(&new, "INFO replication", "master_link_status:up").await;
    let mut watcher = Server::sentinel_of(&old);
    watcher.start().await;

    let login = redis::RedisConnectionInfo::default().set_password("hunter2");
    let login = SentinelNodeConnectionInfo::default().set_redis_connection_info(login);
    let urls = vec![format!("redis://{}", watcher.address)];
    let sentinel =
        SentinelClient::build(urls, "main".into(), Some(login), SentinelServerType::Master);
    let sentinel = Arc::new(Mutex::new(sentinel.unwrap()));
    let source =
        writable(move || async move { sentinel.lock().await.get_async_connection().await });
    let fixed = writable(client(&old, ADMIN));
    assert_eq!([reason(&source).await, reason(&fixed).await], [""; 2]);

    let mut watcher = connect(&watcher, "");
    let replicas = redis::cmd("SENTINEL").arg("REPLICAS").arg("main").clone();
    let mut count = async || replicas.query_async::<Vec<redis::Value>>(&mut watcher).await;
    eventually(Ok(1), async || count().await.map(|replicas| replicas.len())).await;
    old.stop().await;
    assert_ne!(reason(&source).await, "");
    eventually(Ok(()), async || send(&mut watcher, "SENTINEL FAILOVER main").await).await;
    eventually("", async || reason(&source).await).await;
    assert_eq!(reason(&fixed).await, "REFUSED");
}
