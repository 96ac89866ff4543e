//! The links between the project's Markdown files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use berth_testbed::workspace;

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() -> Result<()> {
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages(&workspace())? {
        let prose = prose(&page)?.join("\n");
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://") && !link.starts_with("mailto:")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name("").join(path) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target)?.iter().any(|it| it == anchor)) {
                broken.push(format!("{}: {link}", page.strip_prefix(workspace())?.display()));
            }
            checked += 1;
        }
    }
    assert!(checked > 0, "no link was found");
    assert!(broken.is_empty(), "broken links: {broken:#?}");
    Ok(())
}

/// The Markdown files below a directory, other than Git's and those that a build makes.
fn pages(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() && ![".git", "target"].iter().any(|name| path.ends_with(name)) {
            found.extend(pages(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "md") {
            found.push(path);
        }
    }
    Ok(found)
}

/// The lines of a page that are outside its code blocks.
fn prose(page: &Path) -> Result<Vec<String>> {
    Ok(fs::read_to_string(page)?.split("```").step_by(2).flat_map(str::lines).map(String::from).collect())
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Result<Vec<String>> {
    let anchor = |heading: &String| {
        let text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        text.chars().filter(|it| it.is_alphanumeric() || ['-', '_'].contains(it)).collect()
    };
    Ok(prose(page)?.iter().filter(|line| line.starts_with('#')).map(anchor).collect())
}
