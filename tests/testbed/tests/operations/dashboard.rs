//! The dashboard in Chromium. Each run leaves its screenshots in `target/screenshots`.

use anyhow::{Context, Result};
use meshscale_testbed::application::Service;
use meshscale_testbed::browser::Browser;
use meshscale_testbed::operator::Operator;
use meshscale_testbed::process::{Process, free_port};
use meshscale_testbed::{Scaler, crowd, eventually};
use rand::{RngExt, SeedableRng};

const MARKUP: &str = "<img src=x onerror=alert(1)>";
/// The least contrast of any text on the page, by WCAG's formula.
const LEAST_CONTRAST: &str = r#"(() => {
  const luminance = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((part) => part / 255)
    .map((part) => part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4)
    .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
  const behind = (it) => {
    const box = it.closest("svg a")?.querySelector("rect"), colour = getComputedStyle(it).backgroundColor;
    return box ? getComputedStyle(box).fill : colour == "rgba(0, 0, 0, 0)" ? behind(it.parentElement) : colour;
  };
  const hasText = (it) => it.checkVisibility() && [...it.childNodes].some((node) => node.data?.trim());
  return Math.min(...[...document.body.querySelectorAll("*")].filter(hasText).map((it) => {
    const ratio = luminance(getComputedStyle(it)[it.closest("svg") ? "fill" : "color"]) / luminance(behind(it));
    return Math.max(ratio, 1 / ratio);
  }));
})()"#;

/// A browser, and the `meshscale dashboard` that it reads through.
pub struct Session {
    browser: Browser,
    port: u16,
    _tunnel: Process,
}

async fn is_readable_in_light_and_dark(browser: &mut Browser, name: &str) -> Result<()> {
    let mut backgrounds = Vec::new();
    for scheme in ["dark", "light"] {
        browser.prefer(scheme).await?;
        browser.screenshot(&format!("{name}-{scheme}")).await?;
        let contrast = browser.evaluate(LEAST_CONTRAST).await?.as_f64().context("no text")?;
        assert!(contrast >= 4.5, "{name} has a contrast of {contrast} in {scheme}");
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor").await?);
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
    browser.resize(420, 900).await?;
    browser.screenshot(&format!("{name}-narrow")).await?;
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth").await?, true, "{name}");
    browser.resize(1440, 900).await
}

async fn shows_markup_as_text(browser: &mut Browser, text: &str) -> Result<()> {
    browser.wait_for_text(text).await?;
    assert_eq!(browser.evaluate("document.images.length").await?, 0);
    Ok(())
}

async fn wait_for_a_refresh(browser: &mut Browser) -> Result<()> {
    browser.evaluate("document.querySelector('main').dataset.old = 1").await?;
    browser.wait_until("!document.querySelector('main').dataset.old").await
}

pub async fn a_live_application_can_be_read_and_walked(operator: &Operator) -> Result<Session> {
    let port = free_port()?;
    let mut command = operator.shell(&format!("exec meshscale dashboard --port {port}"))?;
    let tunnel = Process::start("dashboard", operator.folder(), &mut command)?;
    let mut browser = Browser::start().await?;
    eventually("its address", async || Ok(tunnel.log().find(&format!("http://127.0.0.1:{port}/")))).await?;
    browser.open(port, "/").await?;
    assert_eq!((browser.count("[data-node]").await?, browser.count(".call").await?), (3, 2));
    browser.wait_for_text("Estimate: the advice would free").await?;

    // It changes with no reload, and a keyboard keeps its place.
    eventually("the keyboard to reach cart", async || {
        browser.press("Tab").await?;
        Ok((browser.evaluate("document.activeElement.id").await? == "node/Deployment/shop/cart")
            .then_some(()))
    })
    .await?;
    operator
        .runs(&format!("kubectl -n shop annotate deployment cart 'meshscale.dev/priority={MARKUP}'"))
        .await?;
    shows_markup_as_text(&mut browser, MARKUP).await?;
    assert_eq!(browser.count(".graph a.bad[href$='/cart']:focus").await?, 1);
    is_readable_in_light_and_dark(&mut browser, "overview").await?;
    operator.runs("kubectl -n shop annotate deployment cart meshscale.dev/priority-").await?;

    browser.press("Enter").await?;
    browser.wait_for_text("Would scale from 3 to 2").await?;
    let patch = r#"'{"spec": {"replicas": 2}}'"#;
    operator
        .runs(&format!("kubectl -n shop patch deployment cart --field-manager='{MARKUP}' --patch {patch}"))
        .await?;
    shows_markup_as_text(&mut browser, &format!("Set from 3 to 2 by {MARKUP}")).await?;

    browser.open(port, "/workloads/shop/frontend").await?;
    browser.wait_for_text("1 → 2 scaled").await?;
    let drawn = "[...document.querySelectorAll('.chart path:not(.rule)')].filter(it => it.getTotalLength() > 50).length";
    assert_eq!(
        browser.evaluate(drawn).await?,
        7,
        "latency and the SLO, load and its forecast, two counts and the curve"
    );
    is_readable_in_light_and_dark(&mut browser, "workload").await?;
    wait_for_a_refresh(&mut browser).await?;
    assert_eq!(browser.console, [""; 0]);
    // Or it would go on asking while other things are tested.
    browser.evaluate("document.getElementById('live').click()").await?;
    Ok(Session { browser, port, _tunnel: tunnel })
}

pub async fn an_outage_is_shown(
    Session { browser, port, .. }: &mut Session,
    kill: impl FnOnce() -> Result<()>,
) -> Result<()> {
    browser.open(*port, "/").await?;
    kill()?;
    browser.wait_for_text("Not live: this is how it was at").await?;
    assert_eq!(browser.count("[data-node]").await?, 3);
    assert!(browser.console.iter().any(|entry| entry.contains("502")), "the console is not being heard");
    Ok(())
}

/// One tangled application of 200 services, and twenty chains of five.
fn three_hundred_services() -> Vec<Service> {
    let mut random = rand_pcg::Pcg64::seed_from_u64(1);
    let name =
        |index: usize| format!("{}-{index}", ["cart", "search", "recommendation-engine", "auth"][index % 4]);
    let mut services: Vec<_> = (0..200).map(|index| Service::new(&name(index), 1.0, 1)).collect();
    for callee in 1..200 {
        for _ in 0..=usize::from(callee % 3 == 0) {
            services[random.random_range(callee / 6..=callee / 2)].calls.push(vec![name(callee)]);
        }
    }
    services[0] = services[0].clone().annotated("slo", "p90 < 1s").calling(&[MARKUP]);
    services[77] = services[77].clone().annotated("slo", "p90 < 250");
    services.into_iter().chain((0..100).map(|index| crowd::link_of_chain(index, 5))).collect()
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn three_hundred_services_can_be_read_filtered_and_traced() -> Result<()> {
    let (cluster, services) = (crowd::control_plane().await?, three_hundred_services());
    crowd::create_all(&cluster, "default", &services).await?;
    let scaler = Scaler::start(&cluster.kubeconfig(), free_port()?, &[]).await?;
    let _reports = crowd::report(scaler.reports_port, "default", &services);
    let mut browser = Browser::start().await?;
    scaler.wait_for_a_round().await?;
    browser.open(scaler.http_port, "/").await?;
    browser.wait_until("document.querySelectorAll('[data-node]').length == 300").await?;
    browser.wait_until("document.querySelectorAll('.graph a.blue').length > 250").await?;
    assert_eq!((browser.count(".graph").await?, browser.count(".numbers tbody tr").await?), (21, 300));
    let overflowing = "[...document.querySelectorAll('[data-node]')].filter(node =>
        node.querySelector('text').getBoundingClientRect().right > node.querySelector('rect').getBoundingClientRect().right).length
        + [...document.querySelectorAll('.scroll')].filter(part => part.scrollWidth > part.clientWidth).length";
    assert_eq!(browser.evaluate(overflowing).await?, 0);
    is_readable_in_light_and_dark(&mut browser, "crowd").await?;

    browser.evaluate("document.getElementById('node/Deployment/default/search-9').focus()").await?;
    let calls = services.iter().flat_map(|it| it.calls.iter().map(|step| [&it.name, &step[0]]));
    let near: std::collections::BTreeSet<_> =
        calls.filter(|ends| ends.iter().any(|end| *end == "search-9")).collect();
    assert_eq!(browser.count(".call.traced").await?, near.len() as u64);
    browser.screenshot("crowd-traced").await?;

    browser
        .evaluate("document.activeElement.blur(); document.getElementById('table').scrollIntoView()")
        .await?;
    wait_for_a_refresh(&mut browser).await?;
    let place = browser.evaluate("scrollBy(0, 4000); scrollY").await?;
    wait_for_a_refresh(&mut browser).await?;
    assert_eq!(browser.evaluate("scrollY").await?, place, "a refresh moved the page");

    for key in "/badann".chars() {
        browser.press(&key.to_string()).await?;
    }
    wait_for_a_refresh(&mut browser).await?;
    assert_eq!((browser.count(".graph").await?, browser.count(".numbers tbody tr").await?), (1, 1));

    browser.open(scaler.http_port, "/workloads/default/cart-0").await?;
    shows_markup_as_text(&mut browser, &format!("{MARKUP}.default")).await?;
    assert_eq!(browser.console, [""; 0]);
    Ok(())
}
