//! The files of the page, which are embedded in the program.

/// Pairs each name with the text of that file.
macro_rules! embedded {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embedded![
    "app.js",
    "budgets.js",
    "dom.js",
    "feeds.js",
    "format.js",
    "frame.css",
    "icon.svg",
    "index.html",
    "job.js",
    "jobs.js",
    "keyboard.js",
    "quota.js",
    "route.js",
    "theme.js",
    "timeline.js",
    "token.js",
    "topology.js",
    "usage.js",
    "views.css",
    "widgets.js",
    "work-list.js"
];

/// The media type and the text of the file at a path.
pub(super) fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let asked = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let (name, text) = FILES.iter().find(|(name, _)| *name == asked)?;
    let media_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((media_type, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_file_makes_markup_of_text_or_names_another_server() {
        for (name, text) in FILES {
            let text = text.replace("http://www.w3.org/2000/svg", "");
            for banned in ["innerHTML", "outerHTML", "insertAdjacentHTML", "document.write", "eval(", "://"] {
                assert!(!text.contains(banned), "{name} has {banned}");
            }
        }
    }
}
