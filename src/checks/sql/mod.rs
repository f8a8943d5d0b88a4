//! What differs between the SQL databases. `source.rs`, beside this file, is compiled once for each
//! version of sqlx.

use std::path::Path;

use super::reason::{
    CORRUPT, EXHAUSTED, FORBIDDEN, NOT_FOUND, READ_ONLY, UNAUTHORIZED, UNAVAILABLE, of_sqlstate,
};

/// Gives the path of SQLite's journal, unless that is in memory or off.
pub(super) const JOURNAL_QUERY: &str = "\
    SELECT file || CASE journal_mode WHEN 'wal' THEN '-wal' ELSE '-journal' END \
    FROM pragma_database_list, pragma_journal_mode \
    WHERE name = 'main' AND file <> '' AND journal_mode NOT IN ('memory', 'off')";

/// Whether the process may not write to `file`, or may not create it if it does not exist. It blocks.
#[cfg(unix)]
pub(super) fn is_read_only(file: &Path) -> bool {
    use rustix::fs::{Access, access};
    use rustix::io::Errno;

    let mut answers = file.ancestors().take(2).map(|path| access(path, Access::WRITE_OK));
    let answer = answers.find(|answer| *answer != Err(Errno::NOENT));
    matches!(answer, Some(Err(Errno::ACCESS | Errno::PERM | Errno::ROFS)))
}

#[cfg(not(unix))]
pub(super) fn is_read_only(_: &Path) -> bool {
    false
}

/// Told from names and codes alone, since the drivers' own types may not be compiled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Postgres,
    MySql,
    Sqlite,
    Unknown,
}

impl Dialect {
    /// From the name of a driver, or the scheme of a URL.
    pub(super) fn named(name: &str) -> Self {
        match name.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => Self::Postgres,
            "mysql" | "mariadb" => Self::MySql,
            "sqlite" => Self::Sqlite,
            _ => Self::Unknown,
        }
    }

    pub(super) fn ping_query(self) -> &'static str {
        match self {
            // SQLite answers `SELECT 1` without its file, and in WAL mode it trusts its page cache.
            Self::Sqlite => "PRAGMA shrink_memory; SELECT 1 FROM sqlite_master LIMIT 1",
            _ => "SELECT 1",
        }
    }

    /// A query that gives a row if the session is set to read-only.
    pub(super) fn read_only_query(self) -> Option<&'static str> {
        Some(match self {
            // The comment makes Pgpool-II ask the primary, as it would for a write.
            Self::Postgres => {
                "/*NO LOAD BALANCE*/ SELECT 1 WHERE current_setting('transaction_read_only') = 'on'"
            }
            // Each server has only some of these, and `SELECT @@name` fails for the others.
            Self::MySql => {
                "SHOW VARIABLES WHERE Value NOT IN ('OFF', '0') AND Variable_name IN \
                 ('read_only', 'innodb_read_only', 'transaction_read_only', 'tx_read_only')"
            }
            Self::Sqlite => "SELECT 1 FROM pragma_query_only WHERE query_only",
            Self::Unknown => return None,
        })
    }

    /// A query that gives a row if no statement of this user has been running for `seconds`, and every
    /// session that could be the pool's has been idle for as long.
    ///
    /// The server does not know which pool a session belongs to, so another replica's idle sessions
    /// must not stand in for ours. If the query's own address has `sessions` of them, the pool's are
    /// taken to be there, and all of those must be idle. Otherwise all of the user's must be.
    pub(super) fn leak_query(self, seconds: u64, sessions: u32) -> Option<String> {
        match self {
            // A server that does not show even this query as active shows nothing. A session that
            // has just begun is not the pool's, and may be that of a second check.
            Self::Postgres => Some(format!(
                "/*NO LOAD BALANCE*/ SELECT 1 FROM ( \
                   SELECT state, pid = pg_backend_pid() AS is_this, state_change < since AS is_old, \
                     client_addr IS NOT DISTINCT FROM inet_client_addr() AND backend_start < since \
                       AND pid <> pg_backend_pid() AS is_near \
                   FROM pg_stat_activity, (SELECT now() - interval '{seconds} s' AS since) AS span \
                   WHERE usename = session_user \
                   AND datname = current_database() AND backend_type = 'client backend') AS own \
                 HAVING bool_or(is_this AND state = 'active') \
                 AND NOT bool_or(is_old AND state = 'active') \
                 AND bool_and(is_old OR NOT is_near) \
                 AND (count(*) FILTER (WHERE is_near) >= {sessions} OR bool_and(is_old OR is_this))"
            )),
            // `host` ends with the client's port, except on a Unix socket.
            Self::MySql => Some(format!(
                "SELECT 1 FROM ( \
                   SELECT command, id = CONNECTION_ID() AS is_this, time >= {seconds} AS is_old, \
                     CONCAT(host, ':') LIKE CONCAT(SUBSTRING_INDEX(USER(), '@', -1), ':%') \
                       AND id <> CONNECTION_ID() AS is_near \
                   FROM information_schema.processlist \
                   WHERE user = SUBSTRING_INDEX(USER(), '@', 1)) AS own \
                 HAVING NOT MAX(is_old AND command <> 'Sleep') \
                 AND MIN(is_old OR NOT is_near) \
                 AND (SUM(is_near) >= {sessions} OR MIN(is_old OR is_this))"
            )),
            Self::Sqlite | Self::Unknown => None,
        }
    }

    /// The reason for an error of the database, with this code and this text.
    pub(super) fn reason(self, code: Option<&str>, text: &str) -> Option<&'static str> {
        Some(match self {
            // MySQL's SQLSTATEs are too coarse. Its own number opens the text.
            Self::MySql => match text.split([' ', ':']).next()? {
                "1045" | "1130" | "1698" | "1820" | "1862" | "3118" | "4151" => UNAUTHORIZED,
                "1044" | "1129" => FORBIDDEN,
                "1040" | "1203" | "1226" => EXHAUSTED,
                "1047" | "1053" => UNAVAILABLE,
                "1049" => NOT_FOUND,
                _ => return of_sqlstate(code?),
            },
            // The low byte of an extended code is the primary one.
            Self::Sqlite => match code?.parse::<u32>().ok()? & 0xff {
                3 => FORBIDDEN,
                5 | 6 => UNAVAILABLE,
                7 | 13 => EXHAUSTED,
                8 => READ_ONLY,
                11 | 26 => CORRUPT,
                14 => NOT_FOUND,
                _ => return None,
            },
            Self::Postgres | Self::Unknown => return of_sqlstate(code?),
        })
    }
}
