//! What every page has: its head, its menu, its sections, its scripts and their licences.

use std::io::{self, Write};

use cupti_analysis::ShortPaths;

use super::labels::Labels;
use super::packing::{Parts, pack};
use super::words::{escaped, text};

const MAX_BYTES: usize = (5 << 20) - 1;
/// The page may load nothing, so not even a flaw in it could send a trace's names anywhere.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

macro_rules! files {
    ($($path:literal),+ $(,)?) => { [$(include_str!(concat!("../../../page/", $path))),+] };
}

const STYLES: &[&str] = &files![
    "style/page.css",
    "style/controls.css",
    "style/tables.css",
    "style/charts.css",
    "style/small-screens.css",
];

/// The modules become one script, so each comes after those whose constants it uses.
const MODULES: &[&str] = &files![
    "src/units.js",
    "src/data.js",
    "src/navigation.js",
    "src/controls.js",
    "src/histogram.js",
    "src/table-model.js",
    "src/evidence.js",
    "src/table-row.js",
    "src/table.js",
    "src/source.js",
    "src/flame-model.js",
    "src/flame.js",
    "src/time-axis.js",
    "src/overview.js",
    "src/window-model.js",
    "src/window-chart.js",
    "src/event-panel.js",
    "src/timeline.js",
    "src/main.js",
];

pub(super) struct Section {
    pub id: String,
    pub title: &'static str,
    /// Its HTML. The scripts replace its element of the class `live` with a view of the data part
    /// that has the section's id.
    pub body: String,
}

impl Section {
    /// A section that only the scripts can show.
    pub fn live(id: &str, title: &'static str) -> Self {
        let body = "<div class=live><p class=about>This part needs scripts. Save the page, and \
                    open it in a browser.</p></div>\n";
        Self { id: id.into(), title, body: body.into() }
    }
}

/// Writes the page. `top` is the HTML under the title, and `add` adds the data of the sections.
pub(super) fn write(
    (title, top, sections): (&str, &str, &[Section]),
    names: (&mut Labels, &ShortPaths),
    add: impl Fn(&mut Parts),
    out: &mut dyn Write,
) -> io::Result<()> {
    let [libraries, licences] = files!["libraries/libraries.min.js", "libraries/LICENSES.txt"];
    let style = STYLES.concat();
    let (title, licences) = (text(title), escaped(licences.into()));
    let links = String::from_iter(
        sections.iter().map(|it| format!("<a href=\"#{}\">{}</a>\n", it.id, it.title)),
    );
    let sections = String::from_iter(sections.iter().map(|Section { id, title, body }| {
        format!("<section id={id}>\n<h2 tabindex=-1>{title}</h2>\n{body}</section>\n")
    }));
    let before = format!(
        r##"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<title>{title} · cuscope</title>
<style>{style}</style>
<a class=skip href="#top">Skip the menu</a>
<nav><b>cuscope</b><button hidden aria-expanded=false aria-controls=menu>Menu</button>
<div id=menu><a href="#top">Summary</a>
{links}</div></nav>
<main>
<header id=top><h1 tabindex=-1>{title}</h1>
{top}</header>
{sections}<details class=licences><summary>Libraries in this page</summary><pre>{licences}</pre></details>
</main>
<script type=application/octet-stream id=data>"##
    );
    let modules = String::from_iter(MODULES.iter().map(|module| without_imports(module)));
    let after =
        format!("</script>\n<script type=module>\n{libraries}{modules}</script>\n</html>\n");
    let data = pack(MAX_BYTES.saturating_sub(before.len() + after.len()), names, add)?;
    [before, data, after].iter().try_for_each(|piece| out.write_all(piece.as_bytes()))
}

/// Removes a module's `import` statements, which have to be consecutive.
fn without_imports(module: &str) -> String {
    let Some((before, mut rest)) = module.split_once("\nimport ") else { return module.into() };
    while let Some((_, after)) = rest.split_once(".js\";\n") {
        rest = after;
        if !rest.starts_with("import ") {
            break;
        }
    }
    format!("{before}{rest}")
}
