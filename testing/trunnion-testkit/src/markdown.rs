//! Extracts code examples from the documentation.

/// Returns the first line number and the text of each Rust code block in a Markdown page.
///
/// ```
/// let page = "```sh\nls\n```\n```rust\nlet a = 1;\n```\n";
/// assert!(trunnion_testkit::rust_blocks(page).eq([(5, "let a = 1;\n".into())]));
/// ```
pub fn rust_blocks(page: &str) -> impl Iterator<Item = (usize, String)> {
    let mut lines = page.lines().zip(1..);
    std::iter::from_fn(move || {
        let (_, fence) = lines.find(|(line, _)| line.trim() == "```rust")?;
        let code = lines.by_ref().take_while(|(line, _)| line.trim() != "```");
        Some((fence + 1, code.flat_map(|(line, _)| [line, "\n"]).collect()))
    })
}
