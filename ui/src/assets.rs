//! The files of `web/`, which the binary carries.

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../web/", $name))),)*] };
}

const FILES: &[(&str, &str)] = files! {
    "icon.svg" "style.css" "api.js" "app.js" "charts.js" "code.js" "compare.js" "dom.js" "findings.js" "flame.js" "format.js"
    "heatmap.js" "instructions.js" "job.js" "overview.js" "route.js" "source.js" "sql.js" "table.js" "theme.js"
    "timeline/details.js" "timeline/draw.js" "timeline/input.js" "timeline/layout.js" "timeline/page.js"
    "timeline/totals.js" "timeline/view.js"
};

pub(crate) fn first_page(token: &str) -> Html<String> {
    Html(include_str!("../web/index.html").replace("TOKEN", token))
}

pub(crate) async fn file(Path(path): Path<String>) -> Response {
    let Some((name, text)) = FILES.iter().find(|file| file.0 == path) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, kind)], *text).into_response()
}
