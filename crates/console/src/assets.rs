//! The files of `assets/`, inside the binary. They hold no data, so they need no token.

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("/", $name), include_str!(concat!("../assets/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "style.css",
    "api.js",
    "app.js",
    "chart.js",
    "dialog.js",
    "dom.js",
    "format.js",
    "record.js",
    "table.js",
    "pages/browse.js",
    "pages/dead-letters.js",
    "pages/exchanges.js",
    "pages/find.js",
    "pages/groups.js",
    "pages/overview.js",
    "pages/timers.js",
    "pages/topics.js",
    "pages/transactions.js",
];

/// The media type and the content at `path`.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let path = if path == "/" { "/index.html" } else { path };
    let (_, content) = FILES.iter().find(|(name, _)| *name == path)?;
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((kind, content))
}
