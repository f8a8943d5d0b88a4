//! The Redis sources, and the connection that the manual advises.

mod topologies;

use std::process::Command;

use healthz::redis::{ping, writable};
use redis::aio::{ConnectionLike, ConnectionManager, ConnectionManagerConfig};
use redis::io::tcp::TcpSettings;
use redis::{AsyncTypedCommands, Client, IntoConnectionInfo, RedisResult};
use tokio::time::timeout;

use crate::relay::Relay;
use crate::servers::Server;
use crate::support::process::{passed_in_own_process, run};
use crate::support::{eventually, free_address, ms, reason, secs};

const ADMIN: &str = ":hunter2@";

fn client(server: &Server, login: &str) -> Client {
    Client::open(format!("redis://{login}{}", server.address)).unwrap()
}

/// Without retries, so that it shows why it cannot connect.
fn connect(server: &Server, login: &str) -> ConnectionManager {
    let config = ConnectionManagerConfig::new().set_number_of_retries(0);
    ConnectionManager::new_lazy_with_config(client(server, login), config).unwrap()
}

/// The manager of the docs, with shorter times.
pub(crate) fn advised(url: String) -> ConnectionManager {
    let tcp = TcpSettings::default().set_user_timeout(secs(1));
    let client = Client::open(url.into_connection_info().unwrap().set_tcp_settings(tcp)).unwrap();
    let config = ConnectionManagerConfig::new().set_number_of_retries(usize::MAX);
    ConnectionManager::new_lazy_with_config(client, config.set_max_delay(ms(100))).unwrap()
}

async fn started() -> (Server, ConnectionManager) {
    let mut server = Server::redis();
    server.start().await;
    eventually("", async || reason(&ping(connect(&server, ADMIN))).await).await;
    let admin = connect(&server, ADMIN);
    (server, admin)
}

async fn denials(admin: &mut ConnectionManager) -> String {
    let log: Vec<redis::Value> = redis::cmd("ACL").arg("LOG").query_async(admin).await.unwrap();
    format!("{log:?}")
}

/// The command that makes a server a replica, of one that is not there.
fn demotion() -> String {
    format!("REPLICAOF 127.0.0.1 {}", free_address().port())
}

async fn send(connection: &mut impl ConnectionLike, line: &str) -> RedisResult<()> {
    redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).exec_async(connection).await
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn failures_have_their_reasons() {
    let mut server = Server::redis();
    let source = ping(connect(&server, ADMIN));
    let writes = writable(client(&server, ADMIN));
    assert_eq!([reason(&source).await, reason(&writes).await], ["REFUSED"; 2]);
    server.start().await;
    assert_eq!([reason(&source).await, reason(&writes).await], [""; 2]);
    server.stop().await;
    server.start().await;
    assert_eq!([reason(&source).await, reason(&writes).await], [""; 2]);

    assert_eq!(reason(&ping(connect(&server, ""))).await, "UNAUTHORIZED");
    assert_eq!(reason(&ping(connect(&server, ":wrong@"))).await, "UNAUTHORIZED");
    let nameless = Client::open("redis://no..name").unwrap();
    assert_eq!(reason(&writable(nameless)).await, "UNRESOLVED");
    let mut admin = connect(&server, ADMIN);
    send(&mut admin, "ACL SETUSER mute on >pw").await.unwrap();
    assert_eq!(reason(&ping(connect(&server, "mute:pw@"))).await, "FORBIDDEN");

    send(&mut admin, "CONFIG SET maxclients 1").await.unwrap();
    // The redis crate loses the server's last words if they come during its own handshake.
    eventually("DISCONNECTED", async || reason(&ping(connect(&server, ADMIN))).await).await;
    let plain = format!("redis://{}", server.address).parse::<redis::ConnectionInfo>().unwrap();
    let plain =
        plain.set_redis_settings(redis::RedisConnectionInfo::default().set_skip_set_lib_name());
    let full = writable(Client::open(plain).unwrap());
    eventually("EXHAUSTED", async || reason(&full).await).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn each_refusal_of_writes_has_its_reason_and_ends_by_itself() {
    let (server, mut admin) = started().await;
    let app = connect(&server, ADMIN);
    let (writes, demote) = (writable(client(&server, ADMIN)), demotion());
    for (cause, cure, expected) in [
        (&*demote, "REPLICAOF NO ONE", "READ_ONLY"),
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "EXHAUSTED"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "UNAVAILABLE"),
    ] {
        send(&mut admin, cause).await.unwrap();
        assert_eq!(reason(&writes).await, expected);
        assert_eq!(reason(&ping(app.clone())).await, "");
        send(&mut admin, cure).await.unwrap();
        assert_eq!(reason(&writes).await, "");
    }
    assert!(admin.keys("*").await.unwrap().is_empty());

    send(&mut admin, "ACL SETUSER reader on >pw ~* +@read +ping").await.unwrap();
    assert_eq!(reason(&writable(client(&server, "reader:pw@"))).await, "FORBIDDEN");
    send(&mut admin, "ACL SETUSER shop on >pw ~shop:* +set").await.unwrap();
    let own_keys_only = writable(client(&server, "shop:pw@"));
    assert_eq!(reason(&own_keys_only).await, "");
    send(&mut admin, &demote).await.unwrap();
    assert_eq!(reason(&own_keys_only).await, "READ_ONLY");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn with_a_prefix_a_user_of_some_keys_sees_every_refusal_and_is_denied_nothing() {
    let (server, mut admin) = started().await;
    send(&mut admin, "ACL SETUSER shop on >pw ~orders:* +set +ttl +client").await.unwrap();
    admin.set("orders:", "kept").await.unwrap();
    let with_prefix = |prefix| writable(client(&server, "shop:pw@")).prefix(prefix);
    let source = with_prefix("orders:");
    assert_eq!(reason(&source).await, "");
    send(&mut admin, "CONFIG SET maxmemory 1").await.unwrap();
    assert_eq!(reason(&source).await, "EXHAUSTED");

    assert_eq!(reason(&ping(connect(&server, "shop:pw@")).prefix("orders:")).await, "");
    assert_eq!(denials(&mut admin).await, "[]");
    assert_eq!(admin.keys("*").await.unwrap(), ["orders:"]);
    assert_eq!(admin.get("orders:").await.unwrap().unwrap(), "kept");
    assert_eq!(reason(&with_prefix("users:")).await, "FORBIDDEN");
    assert_eq!(reason(&ping(connect(&server, "shop:pw@")).prefix("users:")).await, "FORBIDDEN");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn ping_passes_wherever_reads_work() {
    let (server, mut admin) = started().await;
    let mut sources = Vec::new();
    for (user, rules) in [
        ("data", "~* +@read +@write"),
        ("shop", "~shop:* +@read +@write"),
        ("tiny", "~* +get +ping"),
        ("all", "~shop:* +@all"),
        ("cache", "~* +get +set"),
        ("shop-cache", "~shop:* +get +set"),
        ("hashes", "~* +hget +ping"),
    ] {
        send(&mut admin, &format!("ACL SETUSER {user} on >pw {rules}")).await.unwrap();
        sources.push(ping(connect(&server, &format!("{user}:pw@"))));
        assert_eq!(reason(sources.last().unwrap()).await, "", "{rules}");
    }
    send(&mut admin, "ACL LOG RESET").await.unwrap();
    for index in [2, 3, 4, 6] {
        assert_eq!(reason(&sources[index]).await, "");
    }
    assert_eq!(denials(&mut admin).await, "[]");

    // A directory in the way of its file makes each save fail.
    let [_, directory]: [String; 2] =
        redis::cmd("CONFIG").arg("GET").arg("dir").query_async(&mut admin).await.unwrap();
    std::fs::create_dir(format!("{directory}/dump.rdb")).unwrap();
    redis::cmd("CONFIG").arg(&["SET", "save", "3600 1"]).exec_async(&mut admin).await.unwrap();
    send(&mut admin, "BGSAVE").await.unwrap();
    eventually("UNAVAILABLE", async || reason(&writable(client(&server, ADMIN))).await).await;
    for source in sources[..6].iter().chain([&ping(admin.clone())]) {
        assert_eq!(reason(source).await, "");
    }
    redis::cmd("CONFIG").arg(&["SET", "save", ""]).exec_async(&mut admin).await.unwrap();

    send(&mut admin, "CONFIG SET replica-serve-stale-data no").await.unwrap();
    send(&mut admin, &demotion()).await.unwrap();
    for source in [&sources[0], &sources[2], &sources[3], &sources[4], &sources[6]] {
        assert_eq!(reason(source).await, "UNAVAILABLE");
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_user_who_may_only_get_and_set_passes_until_that_is_taken_away() {
    let (server, mut admin) = started().await;
    send(&mut admin, "ACL SETUSER cache on >pw ~shop:* +get +set").await.unwrap();
    let with_prefix = |prefix| ping(connect(&server, "cache:pw@")).prefix(prefix);
    let source = with_prefix("shop:");
    assert_eq!(reason(&source).await, "");
    assert_eq!(reason(&with_prefix("users:")).await, "FORBIDDEN");
    for (rule, expected) in [("-get", "FORBIDDEN"), ("+get", "")] {
        send(&mut admin, &format!("ACL SETUSER cache {rule}")).await.unwrap();
        assert_eq!(reason(&source).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_advised_manager_is_read_only_on_a_demoted_primary_until_that_hangs_up() {
    let ((old, mut admin), (new, _)) = (started().await, started().await);
    let relay = Relay::to(old.address).await;
    let mut app = advised(format!("redis://{ADMIN}{}", relay.address));
    let source = writable(app.clone());
    assert_eq!(reason(&source).await, "");

    relay.state().target = Some(new.address);
    send(&mut admin, &demotion()).await.unwrap();
    for _ in 0..3 {
        assert_eq!(app.set("key", 1).await.unwrap_err().code(), Some("READONLY"));
        assert_eq!(reason(&source).await, "READ_ONLY");
    }

    send(&mut admin, "CLIENT KILL TYPE normal").await.unwrap();
    eventually("", async || reason(&source).await).await;
    app.set("key", 1).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_advised_manager_recovers_after_the_password_is_changed_and_changed_back() {
    let (server, mut admin) = started().await;
    let patient = ping(advised(format!("redis://{ADMIN}{}", server.address)));
    let hasty = ping(connect(&server, ADMIN));
    assert_eq!([reason(&patient).await, reason(&hasty).await], [""; 2]);

    send(&mut admin, "CONFIG SET requirepass rotated").await.unwrap();
    send(&mut admin, "CLIENT KILL TYPE normal").await.unwrap();
    assert_eq!(reason(&hasty).await, "UNAUTHORIZED");
    assert!(timeout(secs(1), reason(&patient)).await.is_err());

    send(&mut admin, "CONFIG SET requirepass hunter2").await.unwrap();
    // The second is why the docs advise these settings.
    assert_eq!([reason(&patient).await, reason(&hasty).await], ["", "UNAUTHORIZED"]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_advised_manager_loses_no_command_but_the_first_in_a_short_restart() {
    let (mut server, _) = started().await;
    let mut app = advised(format!("redis://{ADMIN}{}", server.address));
    app.set("key", 0).await.unwrap();
    server.stop().await;
    let restart = async {
        tokio::time::sleep(ms(500)).await;
        server.start().await;
    };
    let commands = async {
        let _finds_the_connection_closed = app.get("key").await;
        for number in 1..=100 {
            assert_eq!(app.incr("count", 1).await.unwrap(), number);
        }
    };
    tokio::join!(restart, commands);
}

#[tokio::test]
#[ignore = "needs Redis, and user namespaces for a network of its own"]
async fn the_advised_manager_gives_up_a_connection_whose_packets_are_lost() {
    if passed_in_own_process(
        r#"set -- unshare --user --map-user=1000 --map-group=1000 --keep-caps --net "$@""#,
    )
    .await
    {
        return;
    }
    let link = async |state| {
        let (passed, output) = run(Command::new("ip").args(["link", "set", "lo", state])).await;
        assert!(passed, "{output}");
    };
    link("up").await;
    let (server, plain) = started().await;
    let app = advised(format!("redis://{ADMIN}{}", server.address));
    let id = async |manager: &ConnectionManager| manager.clone().client_id().await.ok();
    let before = (id(&app).await, id(&plain).await);

    link("down").await;
    let (source, other) = (ping(app.clone()), ping(plain.clone()));
    assert_eq!(tokio::join!(reason(&source), reason(&other)), ("TIMEOUT".into(), "TIMEOUT".into()));
    tokio::time::sleep(secs(3)).await;
    link("up").await;
    eventually("", async || reason(&source).await + &reason(&other).await).await;
    assert_ne!(id(&app).await, before.0);
    assert_eq!(id(&plain).await, before.1);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn writable_keeps_one_connection_and_follows_an_address_to_a_new_primary() {
    let ((old, mut admin), (new, _)) = (started().await, started().await);
    let relay = Relay::to(old.address).await;
    let source = writable(Client::open(format!("redis://{ADMIN}{}", relay.address)).unwrap());
    assert_eq!([reason(&source).await, reason(&source).await], [""; 2]);
    assert_eq!(relay.state().accepted, 1);

    relay.state().target = Some(new.address);
    send(&mut admin, &demotion()).await.unwrap();
    assert_eq!(reason(&source).await, "");

    relay.silence();
    assert!(timeout(ms(300), reason(&source)).await.is_err());
    assert_eq!(reason(&source).await, "");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_pause_of_writes_holds_up_writable_and_not_the_app() {
    let (server, mut admin) = started().await;
    let (mut app, source) = (connect(&server, ADMIN), writable(client(&server, ADMIN)));
    assert_eq!(reason(&source).await, "");
    send(&mut admin, "CLIENT PAUSE 60000 WRITE").await.unwrap();
    let (seen, read) = tokio::join!(biased; timeout(secs(1), reason(&source)), app.get("key"));
    assert_eq!((seen.ok(), read.unwrap()), (None, None));
    assert_eq!(reason(&ping(app.clone())).await, "");
    send(&mut admin, "CLIENT UNPAUSE").await.unwrap();
    assert_eq!(reason(&source).await, "");
}
