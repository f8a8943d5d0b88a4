//! Secrets in the text of an error reach neither the log nor an answer.

use healthz_core::{ConfigError, Failure};

fn detail(text: &str) -> String {
    Failure::new("ERROR").detail(text).private_detail().unwrap().to_owned()
}

#[test]
fn a_secret_is_blanked_and_the_host_and_the_cause_stay() {
    #[rustfmt::skip]
    let table = [
        ("error sending request for url (https://pay.test/v1?api_key=abc&x=1): refused", "error sending request for url (https://pay.test/***): refused"),
        ("postgres://app:p@ss/w#rd@db:5432/shop is down", "postgres://***@db:5432/*** is down"),
        ("redis://:hunter2@[::1]:6379", "redis://***@[::1]:6379"),
        ("https://t0ken@git.test/a?who=me@home", "https://***@git.test/***"),
        ("bad DSN app:hunter2@tcp(db)/shop", "bad DSN ***@tcp(db)/shop"),
        ("GET /v1/pay?sig=abc failed", "GET /v1/pay?*** failed"),
        ("host=db password=a&b;c user=app", "host=db password=*** user=app"),
        (r"password='it\'s two words' host=db", "password='***' host=db"),
        ("Pwd=one;Token=two;Server=db", "Pwd=***;Token=***;Server=db"),
        (r#"{"client_secret":"a b","error":"denied"}"#, r#"{"client_secret":"***","error":"denied"}"#),
        (r#"Url { password: Some("pw"), host: "db", query: Some("sig=1") }"#, r#"Url { password: Some("***"), host: "db", query: Some("***") }"#),
        ("Authorization: Basic YTpi= was refused", "Authorization: Basic *** was refused"),
        ("sent Bearer eyJh.bGc, got 401", "sent Bearer ***, got 401"),
        ("Url {\n username: \"t0k\",\n password: Some(\n \"pw\",\n ),\n query: Some(\n \"a=1\",", "Url {\n username: \"***\",\n password: Some(\n \"***\",\n ),\n query: Some(\n \"***\","),
        ("postgres://app:#pw@db/shop and amqp://app:42/pw@mq:5672/%2f", "postgres://***@db/*** and amqp://***@mq:5672/***"),
        ("jdbc:postgresql://db:5432/x?user=app@eu&ssl=1 refused", "jdbc:postgresql://db:5432/*** refused"),
        ("invalid DSN `app:pw@tcp(db)/shop`", "invalid DSN `***@tcp(db)/shop`"),
        ("Password=my pw;User Id=sa;password={a b} password='it''s'", "Password=***;User Id=sa;password={***} password='***'"),
        (r#"body "{\"password\":\"my pw\"}" refused"#, r#"body "{\"password\":\"***\"}" refused"#),
        ("DB_PASS: word, client_secret: word, SECRET_KEY_BASE=x dbPass=y", "DB_PASS: ***, client_secret: ***, SECRET_KEY_BASE=*** dbPass=***"),
        ("Authorization: ApiKey a1== and Cookie: session=x", "Authorization: ApiKey *** and Cookie: ***"),
        ("unknown command 'HELLO', with args beginning with: '3' 'AUTH' 'app' 'pw'", "unknown command 'HELLO', with args beginning with: '3' 'AUTH' ***"),
        ("bad -----BEGIN PRIVATE KEY-----\nMIIE\n-----END", "bad -----BEGIN PRIVATE KEY-----***-----END"),
        ("X-Api-Key: k3y, password: swordfish", "X-Api-Key: ***, password: ***"),
        ("error for url (https://chat.test/bot123:SECRET/getMe): refused", "error for url (https://chat.test/***): refused"),
        ("POST https://hooks.test:8443/services/T0/B0/xyz gave 500.", "POST https://hooks.test:8443/*** gave 500."),
        ("wss://chat.test#t0k, https://chat.test/users/@me", "wss://chat.test#***, https://chat.test/***"),
        ("http://[::1]:8080/users/bob@x.test", "http://[::1]:8080/***"),
        ("https://app:pw@chat.test/hook/@xyz", "https://***"),
        ("cannot parse postgres://app:hunter2", "cannot parse postgres://***"),
        ("jdbc:sqlserver://db:1433;user=sa;password=pw", "jdbc:sqlserver://db:1433;***"),
        ("(http://auth-token:8080/health): refused", "(http://auth-token:8080/***): refused"),
        (r#"Url { port: None, path: "/bot1:x/getMe", fragment: Some("y") }"#, r#"Url { port: None, path: "***", fragment: Some("***") }"#),
        ("https://app:pw]/x@db.test and password=;a=b", "https://*** and password=***"),
        ("token: abcdefghijklmnop rejected", "token: *** rejected"),
        ("bad secret: correcthorse", "bad secret: ***"),
        ("bad api key: 123, sent Bearer abcdef", "bad api key: ***, sent Bearer ***"),
        ("credentials: vault.test:8200 refused", "credentials: *** refused"),
        ("invalid token: expired", "invalid token: ***"),
    ];
    for (text, expected) in table {
        assert_eq!(detail(text), expected);
        assert_eq!(Failure::new(text).reason(), expected);
        assert_eq!(ConfigError::new(text).to_string(), expected);
    }
}

#[test]
fn text_without_a_secret_stays_as_it_is() {
    for text in [
        "Access denied for user 'app'@'10.0.0.7'",
        "password authentication failed for user \"app\"",
        "auth::token::Error: is it running? no",
        "cannot run the query: duplicate key: 7",
        r#"Io { path: "/var/lib/app", kind: NotFound }"#,
        "https://chat.test:8443/ and redis://[::1]:6379, then mongodb://a:1,b:2: refused",
        "the URL must start with http:// or https://",
        r#"{"url":"https://api.test","error":"quota_exceeded","contact":"ops@api.test"}"#,
        "registry.test:5000/app@sha256:abcd",
    ] {
        assert_eq!(detail(text), text);
    }
}

#[test]
fn no_part_of_a_random_secret_is_left_wherever_the_text_is_cut() {
    let mut rng = fastrand::Rng::with_seed(23);
    // Only secrets have these letters.
    let alphabet = Vec::from_iter("QXZ09é%+/=@#!$*._-".chars());
    for _ in 0..500 {
        let mut secret = String::from("Z");
        secret.extend((0..rng.usize(..12)).flat_map(|_| rng.choice(&alphabet)));
        secret.push('Q');
        let forms = [
            format!("postgres://app:{secret}@db.test/shop"),
            format!("(https://db.test/a?b=c&anything={secret})"),
            format!("\"amqp://app:{secret}@db.test:5672?heartbeat={secret}\","),
            format!("app:{secret}@db.test"),
            format!("<https://db.test:8443/bot1:{secret}/getMe>"),
            format!("db.test says bad secret: {secret}"),
            format!("host=db.test password={secret}"),
            format!("DB_PASSWORD = '{secret} {secret}' at db.test"),
            format!("{{\"accessToken\": \"{secret}\", \"host\": \"db.test\"}}"),
            format!("db.test got authorization: Bearer 1{secret}"),
        ];
        let form = rng.choice(forms).unwrap();
        let text = format!("cannot use {form} connection refused");
        let blanked = detail(&text);
        assert!(!blanked.contains(['Q', 'X', 'Z']), "{text} gave {blanked}");
        assert!(blanked.contains("db.test") && blanked.ends_with(" refused"), "{blanked}");
        assert_eq!(detail(&blanked), blanked);

        let long = format!("{} {form} and so on", "a".repeat(250 - rng.usize(..form.len())));
        let failure = Failure::new(long);
        assert!(!failure.reason().contains(['Q', 'X', 'Z']), "{failure}");
    }
}

#[test]
fn no_mix_of_marks_causes_a_panic() {
    let parts =
        "https:// db:// : / @ ? # = ; \" \\ ' { } ... é 。 1 a token bearer 'auth' Some( \n";
    let (mut rng, parts) =
        (fastrand::Rng::with_seed(5), Vec::from_iter(parts.split(' ').chain([" "])));
    for _ in 0..20_000 {
        detail(&String::from_iter((0..rng.usize(..12)).map(|_| parts[rng.usize(..parts.len())])));
    }
}
