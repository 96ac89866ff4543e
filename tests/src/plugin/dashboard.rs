//! The dashboard in headless Chromium. Screenshots are left beside the cluster's logs.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use anyhow::{Context, Result};
use berth_testbed::objects::{self, named};
use berth_testbed::{Browser, Cluster, Faults, Process, Release, aggregation, copy_name, crds, wait_for, wait_until};
use serde_json::{Value, json};

use super::dashboard_scene::{self as scene, MARKUP};
use super::plugin;
use crate::api_server;

const WIDE: [u32; 2] = [1360, 800];
const NARROW: [u32; 2] = [420, 800];

/// A running `kubectl berth dashboard`.
struct Dashboard {
    process: Process,
    /// Such as `127.0.0.1:8412`.
    host: String,
    token: String,
}

impl Dashboard {
    fn start(cluster: &Cluster, name: &str, kubeconfig: &Path) -> Result<Self> {
        let mut process = cluster.spawn(name, plugin(kubeconfig, &["dashboard", "--port", "0"])?)?;
        let (host, token) = wait_for("the dashboard's address", || {
            process.ensure_running()?;
            let log = process.log()?;
            let address = log.split_inclusive('\n').find_map(|line| line.strip_prefix("http://")?.strip_suffix('\n'));
            Ok(address.and_then(|it| it.split_once("/#token=")).map(|(host, token)| (host.into(), token.into())))
        })?;
        Ok(Self { process, host, token })
    }

    fn link(&self, fragment: &str) -> String {
        format!("http://{}/#{fragment}", self.host)
    }

    fn printed_address(&self) -> String {
        self.link(&format!("token={}", self.token))
    }

    /// The status and the whole text of the response to a request with these header lines.
    fn request(&self, method_and_path: &str, headers: &[&str]) -> Result<(u16, String)> {
        let (mut stream, mut response) = (TcpStream::connect(&self.host)?, String::new());
        let request = format!("{method_and_path} HTTP/1.1\r\n{}\r\nConnection: close\r\n\r\n", headers.join("\r\n"));
        stream.write_all(request.as_bytes())?;
        stream.read_to_string(&mut response)?;
        Ok((response.split(' ').nth(1).context("it has no status")?.parse()?, response))
    }

    fn get(&self, path: &str) -> Result<(u16, String)> {
        let headers = [&format!("Host: {}", self.host), &*format!("Authorization: Bearer {}", self.token)];
        self.request(&format!("GET {path}"), &headers)
    }
}

#[test]
fn an_administrator_sees_the_cluster_and_a_tenant_only_their_own_work() -> Result<()> {
    let cluster = Cluster::start("plugin-dashboard")?;
    scene::create_queues(&cluster.admin)?;
    let release = Release::install_with(&cluster, "berth-system", &["aggregateRoles=true"])?;
    let mut replica = release.start("berth-quota", &[])?;
    release.await_webhook("vision")?;
    aggregation::serve_from(&cluster, &mut replica)?;
    scene::submit_jobs(&cluster.admin)?;
    let browser = &mut Browser::start(&cluster)?;
    browser.set_screen(WIDE, "light")?;

    let whole = Dashboard::start(&cluster, "administrator", &cluster.kubeconfig())?;
    browser.open(&whole.printed_address())?;
    every_view_shows_the_cluster(browser)?;
    the_keyboard_reaches_a_job_and_its_link_opens_it(browser)?;
    markup_stays_text(browser, &whole)?;
    every_view_fits_both_themes_and_a_narrow_window(browser, &whole)?;
    let own = Dashboard::start(&cluster, "tenant", &scene::tenant(&cluster, "vision")?)?;
    a_tenant_sees_and_follows_their_own_work(browser, &own, &cluster)?;

    assert_eq!(browser.faults(), [] as [&Value; 0]);
    for request in browser.requests() {
        let url = request["url"].as_str().unwrap_or_default();
        let server = [&whole, &own].into_iter().find(|it| url.starts_with(&format!("http://{}/", it.host)));
        assert!(server.is_some_and(|it| !url.contains(&it.token)), "{request}");
        assert_eq!(request["headers"]["Referer"].as_str().unwrap_or_default(), "", "{request}");
    }
    Ok(())
}

fn every_view_shows_the_cluster(browser: &mut Browser) -> Result<()> {
    browser.await_text(".masthead", &["All namespaces", "Live"])?;
    browser.await_text("tr.cohort", &["company", "92 / 96"])?;
    browser.await_text("tr.queue", &["language", "48 / 32 borrows 16"])?;
    browser.await_text("a.row", &["vision 1 vision job/diffusion 24 gpu, 192 cpu", " in ", "ShortOfQuota"])?;
    browser.await_text("a.row", &["job/pretrain-70b", "NeverFits"])?;
    browser.click("tr.queue a", "speech")?;
    browser.await_text(".jobs .choices", &["Waiting2 Running2"])?;
    browser.click(".chip", "speech")?;

    browser.click("nav a", "Timeline")?;
    browser.await_text("a.row", &["job/pretrain-7b", "ends in"])?;
    browser.await_text("a.row", &["job/embed", "no time limit"])?;
    browser.await_text("a.row:has(.expected)", &["job/diffusion", "starts in"])?;
    let hours = "[...document.querySelectorAll('.stretch')].filter(it => it.parentNode.parentNode.innerText.includes('7b'))\
        .map(it => Math.round(12 * it.offsetWidth / it.parentNode.offsetWidth))";
    assert_eq!(browser.evaluate(hours)?, json!([5]), "a bar is as long as its job's limit");

    browser.click("nav a", "Topology")?;
    browser.await_text(".figures", &["h100 12 nodes", "4 of 96 nvidia.com/gpu free"])?;
    assert_eq!([browser.texts(".card")?.len(), browser.texts(".tile")?.len()], [6, 18]);

    browser.click("nav a", "Usage")?;
    browser.await_text(".totals", &["language", "vision", "search", "speech", "Total"])?;
    assert_eq!(browser.texts(".chart .day")?.len(), 30);
    browser.await_text(".budgets .card:has(polyline)", &["vision-gpus", "of 20,000 hours"])
}

fn the_keyboard_reaches_a_job_and_its_link_opens_it(browser: &mut Browser) -> Result<()> {
    browser.press(&["1"])?;
    browser.await_text("a.row", &["job/finetune"])?;
    browser.press(&["/", "v", "i", "s"])?;
    browser.await_text(".jobs .choices", &["Waiting2 Running2"])?;
    browser.press(&["ArrowDown", "j", "k", "Enter"])?;
    browser.await_text(
        "aside",
        &["job/diffusion", "ShortOfQuota", "Starts by", "search job/rerank 16 gpu", "What you can do"],
    )?;

    let link = browser.evaluate("location.href")?;
    let link = link.as_str().context("the page has no address")?;
    assert!(link.ends_with("search=vis&job=vision/job/diffusion") && !link.contains("token"), "{link}");
    browser.open("about:blank")?;
    browser.open(link)?;
    browser.await_text("aside .tree", &["Job diffusion", "Workload job-diffusion-"])?;
    browser.await_text(".jobs .choices", &["Waiting2 Running2"])?;
    browser.press(&["Escape"])?;
    wait_until("the job to close", || Ok(browser.texts("aside")?.is_empty()))
}

fn markup_stays_text(browser: &mut Browser, dashboard: &Dashboard) -> Result<()> {
    browser.open(&dashboard.link("/queues?stage=finished"))?;
    browser.click("a.row", MARKUP)?;
    browser.await_text("aside .tree", &[MARKUP])?;
    let in_link = MARKUP.replace('=', "%3D");
    browser.open(&dashboard.link(&format!("/queues?queue={in_link}&job=vision/job/{in_link}")))?;
    browser.await_text(".chip", &[MARKUP])?;
    browser.await_text("aside", &[MARKUP, "expected a name"])?;
    assert_eq!(browser.evaluate("[document.images.length, 'wasRun' in window]")?, json!([1, false]));
    Ok(())
}

fn every_view_fits_both_themes_and_a_narrow_window(browser: &mut Browser, dashboard: &Dashboard) -> Result<()> {
    const BRIGHTNESS: &str = r"Number(getComputedStyle(document.body).backgroundColor.match(/\d+/))";
    const OVERFLOWING: &str = "[...document.querySelectorAll('html, main, .panel, .work-list, aside')]\
        .filter(it => it.scrollWidth > it.clientWidth).map(it => `${it.tagName} ${it.className}`)";
    for (name, fragment, last_drawn) in [
        ("queues", "/queues", "main:has(.gauge) a.row"),
        ("job", "/queues?job=vision/job/diffusion", "body:has(.gauge):has(a.row) aside:has(dl) .object"),
        ("timeline", "/timeline", ".stretch"),
        ("topology", "/topology", ".tile"),
        ("usage", "/usage", "main:has(.chart) .curve"),
    ] {
        browser.open(&dashboard.link(fragment))?;
        browser.await_text(last_drawn, &[])?;
        for (variant, size, theme) in [("narrow", NARROW, "light"), ("dark", WIDE, "dark"), ("light", WIDE, "light")] {
            browser.set_screen(size, theme)?;
            browser.screenshot(&format!("{name}-{variant}"))?;
            assert_eq!(browser.evaluate(OVERFLOWING)?, json!([]), "{name} {variant}");
            assert_eq!(browser.evaluate(&format!("{BRIGHTNESS} < 128"))?, theme == "dark");
        }
    }
    browser.press(&["t"])?;
    assert_eq!(browser.evaluate(&format!("{BRIGHTNESS} < 128"))?, true);
    Ok(())
}

fn a_tenant_sees_and_follows_their_own_work(browser: &mut Browser, own: &Dashboard, cluster: &Cluster) -> Result<()> {
    browser.open(&own.printed_address())?;
    browser.await_text(".masthead", &["Namespace vision", "tenant", "Live"])?;
    browser.await_text(".jobs .choices", &["Waiting2 Running2 Finished1"])?;
    browser.click("a.row", "job/diffusion")?;
    browser.await_text("aside:has(dl)", &["Workload job-diffusion-", "Starts by", "in other namespaces", "Tree"])?;
    browser.await_text("tr.cohort", &["company", "92 / 96"])?;
    browser.screenshot("tenant")?;
    browser.press(&["3"])?;
    browser.await_text(".topology .notice", &["Forbidden"])?;
    browser.open(&own.link("/timeline?job=language/job/pretrain-7b"))?;
    browser.await_text("aside .why .notice", &["Forbidden"])?;
    browser.await_text("a.row", &["job/segment", "ends in"])?;

    let (job, rows) = ("job=vision/job/diffusion", "selection=timeline&offset=0&limit=99");
    for topic in ["quota", "topology", "usage", &format!("work?{rows}"), &format!("why?{job}"), &format!("tree?{job}")]
    {
        let is_worked_out = |(status, text): &(u16, String)| *status != 200 || !text.ends_with("\r\n{}");
        let (status, text) = wait_for(topic, || Ok(Some(own.get(&format!("/api/{topic}"))?).filter(is_worked_out)))?;
        let foreign = ["pretrain", "distil", "finetune", "rerank", "transcribe", "vocoder"];
        assert!(status == 200 && !foreign.iter().any(|name| text.contains(name)), "{text}");
    }

    scene::submit(&cluster.admin, ("vision", "latecomer", "h100", 1, 8, 10))?;
    browser.await_text("a.row", &["job/latecomer"])?;
    cluster.admin.handle(&named("batch/v1", "Job", "vision", "latecomer")).delete_in_foreground()?;
    wait_until("its row to go", || Ok(!browser.texts("a.row")?.concat().contains("latecomer")))
}

#[test]
fn the_page_says_what_it_lacks_and_draws_only_the_rows_in_view() -> Result<()> {
    let cluster = api_server("plugin-dashboard-states", &crds::under_test()?)?;
    let (kubeconfig, proxy) = cluster.kubeconfig_behind_proxy(Faults::default())?;
    let mut dashboard = Dashboard::start(&cluster, "dashboard", &kubeconfig)?;
    only_its_own_page_is_served(&dashboard)?;
    let browser = &mut Browser::start(&cluster)?;
    browser.set_screen(WIDE, "light")?;
    browser.open(&dashboard.link("/queues"))?;
    browser.await_text(".notice", &["needs the token"])?;
    browser.open(&dashboard.printed_address())?;
    for (key, phrases) in [
        ("4", &["No Budgets", "no UsageRecords yet"][..]),
        ("3", &["No flavor has a Topology"]),
        ("2", &["No job is running or waiting"]),
        ("1", &["No ClusterQueues", "No job is waiting"]),
    ] {
        browser.await_text(".masthead", &["Live"])?;
        browser.press(&[key])?;
        browser.await_text("main", phrases)?;
    }
    browser.screenshot("empty")?;

    proxy.set(Faults { cut_off: true, ..Faults::default() });
    browser.await_text(".outage", &["Disconnected", "cannot be watched"])?;
    let admin = &cluster.admin;
    admin.create(&objects::namespace("team"))?;
    admin.create(&objects::flavor("plain", json!({})))?;
    admin.create(&objects::cluster_queue("main", &[("plain", "1")]))?;
    admin.create(&objects::local_queue("team", "main", "main"))?;
    cluster.multiply(&admin.create_and_read(&objects::workload("team", &copy_name("sweep", 0), "2"))?, 1000)?;
    proxy.set(Faults::default());
    browser.await_text("body:not(:has(.outage))", &["Waiting1,000"])?;

    browser.evaluate("document.querySelector('.work-list').scrollTop = 1e6")?;
    browser.await_text("a.row", &[&copy_name("sweep", 999)])?;
    assert!(browser.texts("a.row")?.len() < 50);
    let lists = || proxy.reads().iter().filter(|read| read.uri.contains("/workloads")).count();
    let lists_before = lists();
    admin.create(&objects::workload("team", "tardy", "2"))?;
    browser.await_text(".jobs .choices", &["Waiting1,001"])?;
    assert_eq!(lists(), lists_before, "a change comes by a watch");

    dashboard.process.kill()?;
    browser.await_text(".outage", &["Disconnected", "does not answer"])?;
    browser.await_text("a.row", &[&copy_name("sweep", 999)])?;
    browser.screenshot("disconnected")?;
    assert_eq!(browser.faults(), [] as [&Value; 0]);
    Ok(())
}

fn only_its_own_page_is_served(dashboard: &Dashboard) -> Result<()> {
    let (host, token) = (&*format!("Host: {}", dashboard.host), &*format!("Authorization: Bearer {}", dashboard.token));
    for (request, headers, status) in [
        ("GET /api/status", &[host, token][..], 200),
        ("GET /api/status", &[host], 401),
        ("GET /api/status", &[host, "Authorization: Bearer guess"], 401),
        ("GET /api/status", &["Host: example.com", token], 403),
        ("GET /", &["Host: example.com"], 403),
        ("GET /api/status", &[host, token, "Origin: http://example.com"], 403),
        ("POST /api/status", &[host, token], 405),
        ("GET /api/why?job=team/job/a,b", &[host, token], 400),
        ("GET /../Cargo.toml", &[host], 404),
    ] {
        let (found, text) = dashboard.request(request, headers)?;
        assert!(found == status && text.contains("content-security-policy: default-src 'none'"), "{request}: {text}");
    }
    Ok(())
}
