//! The page links to the code that these tests run.

#[test]
fn the_page_links_to_each_recipe() {
    let page = include_str!("../../../docs/recipes.md");
    for file in std::fs::read_dir("src").unwrap() {
        let path = file.unwrap().path();
        let is_linked = page.contains(&format!("(../recipes/{})", path.display()));
        assert!(is_linked || path.ends_with("lib.rs"), "{}", path.display());
    }
}
