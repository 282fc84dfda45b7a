//! The bill: hours by day as a chart, and by project, cluster and SKU as a table.

use std::sync::Arc;

use axum::{Router, extract::Query, http::header, response::IntoResponse, routing::get};
use maud::{Markup, html};
use muster_model::{time::Moment, units::DAY_MILLIS};
use muster_proto::v1::{GetUsageRequest, Usage, UsageKey, UsageRow};
use serde::Deserialize;

use super::{
    Console,
    view::{self, Icon, Page, Section, fields::Field, parts},
    visit::{Answer, Visit},
};
use crate::operations::usage;

const BREAKDOWNS: [(&str, &[UsageKey]); 5] = [
    ("SKU", &[UsageKey::Project, UsageKey::Cluster, UsageKey::Sku]),
    ("project", &[UsageKey::Project]),
    ("day", &[UsageKey::Day, UsageKey::Project, UsageKey::Cluster, UsageKey::Sku]),
    ("account", &[UsageKey::Cluster, UsageKey::Account]),
    ("user", &[UsageKey::Cluster, UsageKey::Account, UsageKey::User]),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Filter {
    since: String,
    until: String,
    project: String,
    by: String,
    page: usize,
}

impl Filter {
    fn request(&self, by: &[UsageKey]) -> GetUsageRequest {
        GetUsageRequest {
            since: self.since.clone(),
            until: self.until.clone(),
            project: self.project.trim().to_owned(),
            cluster: String::new(),
            by: by.iter().map(|key| (*key).into()).collect(),
        }
    }

    fn breakdown(&self) -> &'static [UsageKey] {
        BREAKDOWNS.iter().find(|(name, _)| *name == self.by).unwrap_or(&BREAKDOWNS[0]).1
    }

    fn link(&self, path: &str, page: usize) -> String {
        let Self { since, until, project, by, .. } = self;
        let page = page.to_string();
        let query =
            [("since", since), ("until", until), ("project", project), ("by", by), ("page", &page)];
        view::link(path, &query.map(|(key, value)| (key, value.as_str())))
    }
}

pub(super) fn routes() -> Router<Arc<Console>> {
    Router::new().route("/usage", get(show)).route("/usage.csv", get(download))
}

async fn download(visit: Visit, Query(filter): Query<Filter>) -> Answer {
    let usage = visit.ask(filter.request(filter.breakdown())).await?;
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"usage.csv\""),
    ];
    Ok((headers, usage::csv(&usage)).into_response())
}

async fn show(visit: Visit, Query(filter): Query<Filter>) -> Answer {
    let asked = async {
        let days = visit.ask(filter.request(&[UsageKey::Day])).await?;
        Ok((days, visit.ask(filter.request(filter.breakdown())).await?))
    };
    let asked: crate::error::Result<_> = asked.await;
    let field = |name, label, value| Field { name, label, value, ..Field::default() };
    let body = html! {
        .stack {
            form.filters action="/usage" {
                (field("since", "From (UTC)", &filter.since).line("date"))
                (field("until", "Before", &filter.until).line("date"))
                @if visit.caller.sees_all() { (field("project", "Project", &filter.project).line("text")) }
                (field("by", "By", &filter.by).choice(&BREAKDOWNS.map(|(name, _)| name)))
                button { "Show" }
            }
            @match &asked {
                Ok((days, _)) if days.rows.is_empty() => (parts::empty(Icon::Chart, "No cluster held a machine in that time", html! {})),
                Ok((days, usage)) => {
                    (chart(days, "GPU-hours", |row| row.gpu_hours))
                    (chart(days, "Node-hours", |row| row.node_hours.unwrap_or_default()))
                    (table(&filter, usage))
                },
                Err(_) => {},
            }
        }
    };
    let csv = html! { a.button href=(filter.link("/usage.csv", 1)) { (Icon::Download) "CSV" } };
    let lead = "The hours that clusters held machines, this month unless you give dates.";
    Page::new(Section::Usage, "Usage")
        .lead(lead)
        .actions(csv)
        .refused(asked.err())
        .show(&visit, body)
}

/// Nothing, if no day has any.
fn chart(days: &Usage, what: &str, hours: fn(&UsageRow) -> f64) -> Markup {
    let number = |day: &str| {
        let midnight = format!("{:.10}T00:00:00Z", day).parse();
        midnight.map_or(0, |Moment(time)| time.0 / DAY_MILLIS)
    };
    let (first, last) = (number(&days.since), number(&days.until));
    let most = days.rows.iter().map(hours).fold(0.0, f64::max);
    let total: f64 = days.rows.iter().map(hours).sum();
    let aside =
        html! { span.muted { (format!("{total:.1} in all, and at most {most:.1} a day")) } };
    let bars = html! {
        svg.chart viewBox={ "0 0 " (last - first + 1) " 1" } preserveAspectRatio="none" role="img" aria-label={ (what) " by day" } {
            @for row in &days.rows {
                @let height = hours(row) / most;
                rect x={ (number(row.day()).saturating_sub(first)) ".1" } width="0.8" y=(1.0 - height) height=(height) {
                    title { (row.day()) ": " (format!("{:.1}", hours(row))) }
                }
            }
        }
        .chart-ends.hint { span { (format!("{:.10}", days.since)) } span { (format!("{:.10}", days.until)) } }
    };
    html! { @if most > 0.0 { (parts::card(&format!("{what} by day"), aside, bars)) } }
}

fn table(filter: &Filter, usage: &Usage) -> Markup {
    let (headings, rows) = usage::cells(usage, 2);
    let headings = Vec::from_iter(headings.iter().map(|heading| match heading.split_once('_') {
        Some(("gpu", "kwh")) => "GPU kWh".to_owned(),
        Some(("job", _)) => "In jobs".to_owned(),
        Some(("busy", _)) => "Busy".to_owned(),
        Some((unit @ ("cpu" | "gpu"), _)) => format!("{}-hours", unit.to_uppercase()),
        Some(_) => "Node-hours".to_owned(),
        None => parts::sentence(heading).replace("Sku", "SKU"),
    }));
    let (rows, pager) = parts::paged(&rows, filter.page, |page| filter.link("/usage", page));
    let rows = html! {
        @for row in rows { tr { @for cell in row { td { (parts::or_dash(Some(cell).filter(|it| !it.is_empty()))) } } } }
    };
    html! { .card.flush { (parts::table(&Vec::from_iter(headings.iter().map(String::as_str)), rows)) } (pager) }
}
