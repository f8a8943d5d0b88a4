use super::driver::{Executor, MySql};
use super::{
    assert_another_pool_proves_nothing, assert_only_a_leak_is_proven, assert_reasons, ping, pool,
    writable,
};
use crate::servers::Server;
use crate::support::{eventually, reason};

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn failures_have_their_reasons() {
    let server = Server::mariadb().await;
    let address = server.address;
    let setup = [
        "CREATE USER app IDENTIFIED BY 'pw'",
        "CREATE USER tiny IDENTIFIED BY 'pw' WITH MAX_USER_CONNECTIONS 2",
        "CREATE DATABASE private",
    ];
    let url = |user: &str, database: &str| format!("mysql://{user}@{address}/{database}");
    assert_reasons::<MySql>(server, url, "root", "information_schema", &setup).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_read_only_server_or_session_is_not_writable_until_that_ends() {
    let mut server = Server::mariadb().await;
    server.start().await;
    let admin = pool::<MySql>(&format!("mysql://root@{}", server.address));
    admin.execute("CREATE USER app IDENTIFIED BY 'pw'").await.unwrap();
    let app = pool::<MySql>(&format!("mysql://app:pw@{}", server.address));
    let source = writable(app.clone());
    eventually("", async || reason(&source).await).await;

    admin.execute("SET GLOBAL read_only = ON").await.unwrap();
    assert_eq!(reason(&source).await, "READ_ONLY");
    eventually("", async || reason(&ping(app.clone())).await).await;
    admin.execute("SET GLOBAL read_only = OFF").await.unwrap();
    eventually("", async || reason(&source).await).await;

    // This lasts as long as the connection, so the check has to close it.
    app.execute("SET SESSION TRANSACTION READ ONLY").await.unwrap();
    eventually(1, async || app.num_idle()).await;
    assert_eq!(reason(&source).await, "READ_ONLY");
    assert_eq!(reason(&source).await, "");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_user_without_privileges_can_prove_a_leak() {
    let mut server = Server::mariadb().await;
    server.start().await;
    let admin = pool::<MySql>(&format!("mysql://root@{}", server.address));
    admin.execute("CREATE USER app IDENTIFIED BY 'pw'").await.unwrap();
    let url = format!("mysql://app:pw@{}", server.address);
    assert_only_a_leak_is_proven::<MySql>(&url, "SELECT SLEEP(60)").await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn the_sessions_of_another_replica_neither_prove_a_leak_nor_hide_one() {
    let mut server = Server::mariadb().await;
    server.start().await;
    let admin = pool::<MySql>(&format!("mysql://root@{}", server.address));
    admin.execute("CREATE USER app IDENTIFIED BY 'pw'").await.unwrap();
    let url = format!("mysql://app:pw@{}", server.address);
    assert_another_pool_proves_nothing::<MySql>(&url, server.address).await;
}
