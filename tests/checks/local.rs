//! TCP, DNS, disk and memory.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use healthz::{disk, dns, memory, tcp};

use crate::support::{config_error, free_address, reason};

/// Not a legal name, so the resolver refuses it without asking a name server.
const UNRESOLVABLE: &str = "no..name";

#[tokio::test]
async fn tcp_tells_an_open_port_from_a_closed_one_and_from_an_unknown_name() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    assert_eq!(reason(&tcp::connect(address)).await, "");
    assert_eq!(reason(&tcp::connect(format!("localhost:{}", address.port()))).await, "");
    assert_eq!(reason(&tcp::connect(free_address())).await, "REFUSED");
    assert_eq!(reason(&tcp::connect(format!("{UNRESOLVABLE}:80"))).await, "UNRESOLVED");
    for address in ["db", ":80", "db:http", "tcp://db:80"] {
        assert!(config_error(tcp::connect(address)).contains("`host:port`"));
    }
}

#[tokio::test]
async fn dns_passes_for_a_name_that_resolves() {
    assert_eq!(reason(&dns::lookup("localhost")).await, "");
    assert_eq!(reason(&dns::lookup(UNRESOLVABLE)).await, "UNRESOLVED");
    assert!(config_error(dns::lookup("db:5432")).contains("bare host name"));
}

#[tokio::test]
async fn disk_space_has_a_warning_level_and_a_minimum() {
    let directory = tempfile::tempdir().unwrap();
    let space = |minimum| disk::free_space(directory.path(), minimum);
    assert_eq!(reason(&space(1).warn_below(2)).await, "");
    assert_eq!(reason(&space(1).warn_below(u64::MAX)).await, "~LOW_SPACE");
    assert_eq!(reason(&space(u64::MAX)).await, "NOSPACE");
    assert_eq!(reason(&disk::free_space(directory.path().join("gone"), 1)).await, "NOT_FOUND");
    assert!(config_error(space(2).warn_below(1)).contains("never warn"));
}

fn write(directory: &Path, files: [&str; 3], texts: [&str; 3]) {
    fs::create_dir_all(directory).unwrap();
    for (file, text) in files.into_iter().zip(texts) {
        fs::write(directory.join(file), format!("{text}\n")).unwrap();
    }
}

#[tokio::test]
async fn memory_is_the_working_set_against_the_tightest_limit() {
    let v2 = (["memory.current", "memory.max", "memory.stat"], "max", "anon 7\ninactive_file 100");
    let v1_files = ["memory.usage_in_bytes", "memory.limit_in_bytes", "memory.stat"];
    let v1 = (v1_files, "9223372036854771712", "inactive_file 1\ntotal_inactive_file 100");
    for (files, unlimited, stat) in [v2, v1] {
        let pod = tempfile::tempdir().unwrap();
        let container = pod.path().join("container");
        let source = memory::usage_below(90).warn_above(80).cgroup(&container);
        assert_eq!(reason(&source).await, "NO_CGROUP");
        for (used, limit, expected) in [
            ("899", "1000", ""),
            ("900", "1000", "~LOW_MEMORY"),
            ("1000", "1000", "EXHAUSTED"),
            ("much", "1000", "ERROR"),
            ("1000", unlimited, ""),
        ] {
            write(&container, files, [used, limit, stat]);
            assert_eq!(reason(&source).await, expected, "{used} of {limit}");
        }
        write(pod.path(), files, ["2000", "2000", stat]);
        assert_eq!(reason(&source).await, "EXHAUSTED");
    }
    assert!(config_error(memory::usage_below(101)).contains("not 101"));
    assert!(config_error(memory::usage_below(80).warn_above(90)).contains("not 90"));
}

#[tokio::test]
async fn memory_finds_the_cgroup_of_this_process_if_there_is_one() {
    let is_there = ["memory.current", "memory/memory.usage_in_bytes"]
        .map(|file| Path::new("/sys/fs/cgroup").join(file).exists());
    let found = reason(&memory::usage_below(100)).await;
    assert!(found.is_empty() || (found == "~NO_CGROUP" && is_there == [false; 2]), "{found}");
}
