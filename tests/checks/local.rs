//! TCP, DNS, disk and memory.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use healthz::{disk, dns, memory, tcp};

use crate::measured;
use crate::support::process::run;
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
    assert!(config_error(tcp::connect("db:3306")).contains("MySQL bans"));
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
    assert_eq!(reason(&space(1).writable()).await, "");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(reason(&disk::free_space(file.path(), 1).writable()).await, "");
    assert_eq!(reason(&space(u64::MAX)).await, "NOSPACE");
    assert_eq!(reason(&disk::free_space(directory.path().join("gone"), 1)).await, "NOT_FOUND");
    assert!(config_error(space(2).warn_below(1)).contains("never warn"));
}

#[tokio::test]
#[ignore = "needs user namespaces, to mount a small file system"]
async fn a_disk_is_full_without_inodes_or_blocks_and_read_only_fails_only_on_request() {
    const VOLUME: &str = "HEALTHZ_TEST_VOLUME";
    let Some(volume) = std::env::var_os(VOLUME) else {
        // The test runs again, with mounts of its own.
        let (directory, thread) = (tempfile::tempdir().unwrap(), std::thread::current());
        let mut again = Command::new("unshare");
        again.arg("-rm").arg(std::env::current_exe().unwrap()).env(VOLUME, directory.path());
        let (passed, output) =
            run(again.args(["--ignored", "--exact", thread.name().unwrap()])).await;
        return assert!(passed && output.contains("1 passed"), "{output}");
    };
    let volume = Path::new(&volume);
    let mount = async |options: &str| {
        let mut mount = Command::new("mount");
        let (passed, output) =
            run(mount.args(["-t", "tmpfs", "-o", options, "none"]).arg(volume)).await;
        assert!(passed, "{output}");
    };
    let space = || disk::free_space(volume, 0);
    let both = async || [reason(&space()).await, reason(&space().writable()).await];
    let values = |inodes| vec![("available", 1048576.0), ("free_inodes", inodes)];

    // Its root takes one inode.
    mount("size=1m,nr_inodes=2").await;
    assert_eq!(both().await, ["", ""]);
    assert_eq!(measured(space()).await, (String::new(), values(1.0)));
    fs::write(volume.join("last"), "").unwrap();
    assert_eq!(measured(space()).await, ("it: NOSPACE".into(), values(0.0)));
    fs::remove_file(volume.join("last")).unwrap();
    assert_eq!(both().await, ["", ""]);

    // Only the write finds this, since no minimum is set.
    mount("size=1m").await;
    fs::write(volume.join("large"), vec![1; 1 << 20]).unwrap();
    assert_eq!(both().await, ["NOSPACE", "NOSPACE"]);

    mount("size=1m,nr_inodes=1,ro").await;
    assert_eq!(both().await, ["", "READ_ONLY"]);
}

fn write(directory: &Path, files: [&str; 3], texts: [&str; 3]) {
    fs::create_dir_all(directory).unwrap();
    for (file, text) in files.into_iter().zip(texts) {
        fs::write(directory.join(file), format!("{text}\n")).unwrap();
    }
}

#[tokio::test]
async fn memory_is_usage_less_all_file_cache_against_the_tightest_limit() {
    let v2 = (
        ["memory.current", "memory.max", "memory.stat"],
        "max",
        "file 500\ninactive_file 10\nactive_file 90",
    );
    let v1_files = ["memory.usage_in_bytes", "memory.limit_in_bytes", "memory.stat"];
    let v1 = (
        v1_files,
        "9223372036854771712",
        "active_file 1\ntotal_inactive_file 10\ntotal_active_file 90",
    );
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
        write(pod.path(), files, ["1500", unlimited, stat]);
        assert_eq!(measured(source.clone()).await, (String::new(), vec![("used", 900.0)]));
        write(pod.path(), files, ["2000", "2000", stat]);
        let values = vec![("used", 1900.0), ("limit", 2000.0), ("usage", 95.0)];
        assert_eq!(measured(source).await, ("it: EXHAUSTED".into(), values));

        fs::create_dir(pod.path().join("empty")).unwrap();
        for name in ["missing", "empty"] {
            let below_a_real_one = memory::usage_below(100).cgroup(pod.path().join(name));
            assert_eq!(reason(&below_a_real_one).await, "NO_CGROUP");
        }
    }
    assert!(config_error(memory::usage_below(101)).contains("not 101"));
    assert!(config_error(memory::usage_below(80).warn_above(90)).contains("not 90"));
}

#[tokio::test]
async fn memory_leaves_out_the_kernel_s_caches_of_names_and_inodes() {
    let (v1, v2) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for (own, caches, expected) in [(100, 850, ""), (900, 50, "EXHAUSTED")] {
        let files =
            ["memory.usage_in_bytes", "memory.limit_in_bytes", "memory.kmem.usage_in_bytes"];
        write(v1.path(), files, ["950", "1000", &caches.to_string()]);
        let stat = format!("slab_reclaimable {caches}\nslab_unreclaimable {own}\nslab 950");
        write(v2.path(), ["memory.current", "memory.max", "memory.stat"], ["950", "1000", &stat]);
        for cgroup in [&v1, &v2] {
            assert_eq!(reason(&memory::usage_below(90).cgroup(cgroup.path())).await, expected);
        }
    }
}

#[tokio::test]
async fn memory_with_v1_knows_the_limit_of_a_parent_that_it_cannot_see() {
    let container = tempfile::tempdir().unwrap();
    let files = ["memory.usage_in_bytes", "memory.limit_in_bytes", "memory.stat"];
    for (used, expected) in [("990", "EXHAUSTED"), ("490", "")] {
        let texts = [used, "9223372036854771712", "hierarchical_memory_limit 1000"];
        write(container.path(), files, texts);
        assert_eq!(reason(&memory::usage_below(50).cgroup(container.path())).await, expected);
    }
}

#[tokio::test]
async fn memory_finds_the_cgroup_of_this_process_if_there_is_one() {
    let is_there = ["memory.current", "memory/memory.usage_in_bytes"]
        .map(|file| Path::new("/sys/fs/cgroup").join(file).exists());
    let found = reason(&memory::usage_below(100)).await;
    assert!(found.is_empty() || (found == "~NO_CGROUP" && is_there == [false; 2]), "{found}");
}
