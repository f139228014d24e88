//! What every view has around it, blind spots included: none may pass for the whole truth.

use maud::{DOCTYPE, Markup, html};

use super::parts::text;
use super::{Scene, View};
use crate::coverage::Coverage;

const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E\
                    %3Cpath d='M0 4h5v8H0z' fill='%23d33'/%3E%3Cpath d='M6 4h10v8H6z' fill='%23e90'/%3E%3C/svg%3E";

pub fn around(scene: &Scene, View { title, body }: View) -> Markup {
    let (admin, sight) = (&scene.page.admin, &scene.sight);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (text(&title)) " · offsetwatch" }
                link rel="icon" href=(ICON);
                link rel="stylesheet" href="page.css";
                script src="page.js" defer {}
                noscript { meta http-equiv="refresh" content="10"; }
            }
            body {
                header {
                    a.brand href="./" { img src=(ICON) alt="" width="18" height="18"; "offsetwatch" }
                    span.instance { (text(&admin.instance)) }
                    span.clock.warning[!sight.is_clear()].unknown[sight.heard_at.is_none()] {
                        span #age { @match sight.data_age(scene.now) { Some(age) => { "data " (age) " old" }, None => "no data yet" } }
                        span.wide { " at " (scene.now.strftime("%H:%M:%S UTC")) }
                    }
                }
                p #stale role="alert" data-time=(scene.now.strftime("%H:%M:%S UTC")) hidden {}
                main { div { (sight.banner(scene.now)) } (body) }
                footer {
                    div {
                        "Watching since " (admin.coverage.since.strftime("%Y-%m-%d %H:%M:%S UTC")) ". " (probe(&admin.coverage))
                        (sight.ended(&admin.coverage))
                    }
                    nav aria-label="Data" {
                        a href="?doc=getting-started#the-page" { "docs" }
                        @for name in ["incidents", "positions", "coverage"] { a href={ "api/v1/" (name) } { (name) } }
                        a href="metrics" { "metrics" }
                        span { "v" (env!("CARGO_PKG_VERSION")) }
                    }
                }
            }
        }
    }
}

fn probe(coverage: &Coverage) -> Markup {
    html! {
        @if let Some(why) = coverage.probe().reason { "The probe is off, so the ends of logs may be stale: " (why) "." }
    }
}
