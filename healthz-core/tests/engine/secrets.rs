//! Secrets in the text of an error reach neither the log nor an answer.

use healthz_core::{ConfigError, Failure};

fn detail(text: &str) -> String {
    Failure::new("ERROR").detail(text).private_detail().unwrap().to_owned()
}

#[test]
fn a_secret_is_blanked_and_the_host_and_the_cause_stay() {
    #[rustfmt::skip]
    let table = [
        ("error sending request for url (https://pay.test/v1?api_key=abc&x=1): refused", "error sending request for url (https://pay.test/v1?***): refused"),
        ("postgres://app:p@ss/w#rd@db:5432/shop is down", "postgres://***@db:5432/shop is down"),
        ("redis://:hunter2@[::1]:6379", "redis://***@[::1]:6379"),
        ("https://t0ken@git.test/a?who=me@home", "https://***@git.test/a?***"),
        ("bad DSN app:hunter2@tcp(db)/shop", "bad DSN ***@tcp(db)/shop"),
        ("GET /v1/pay?sig=abc failed", "GET /v1/pay?*** failed"),
        ("host=db password=a&b;c user=app", "host=db password=*** user=app"),
        (r"password='it\'s two words' host=db", "password='***' host=db"),
        ("Pwd=one;Token=two;Server=db", "Pwd=***;Token=***;Server=db"),
        (r#"{"client_secret":"a b","error":"denied"}"#, r#"{"client_secret":"***","error":"denied"}"#),
        (r#"Url { password: Some("pw"), host: "db", query: Some("sig=1") }"#, r#"Url { password: Some("***"), host: "db", query: Some("***") }"#),
        ("Authorization: Basic YTpi= was refused", "Authorization: Basic *** was refused"),
        ("sent Bearer eyJh.bGc, got 401", "sent Bearer ***, got 401"),
        ("X-Api-Key: k3y, password: swordfish", "X-Api-Key: ***, password: ***"),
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
        "Access denied for user 'app'@'10.0.0.7' (using password: YES)",
        "password authentication failed for user \"app\"",
        "invalid token: expired",
        "cannot read secret: permission denied",
        "auth::token::Error: is it running? no",
        "POST /oauth/token: 12 requests",
        "https://chat.test:8443/users/@me gave 500",
        "Bearer token missing",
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
