//! Claims of the manual that its doc tests do not cover.

#[test]
fn the_full_service_takes_at_most_25_lines_of_health_code() {
    let page = include_str!("../../docs/ready-made.md");
    let code =
        page.split_once("// Health begins.\n").unwrap().1.split_once("// Health ends.").unwrap().0;
    assert_eq!(code.matches(".check(Check::").count(), 10);
    assert!(code.trim().lines().count() <= 25 && code.lines().all(|line| line.len() <= 100));
}
