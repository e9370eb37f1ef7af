//! Runs the shell blocks of the README and the docs, against the application that they speak of.

use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};
use meshscale_testbed::application::Service;
use meshscale_testbed::operator::Operator;
use meshscale_testbed::tools;

/// These build, need a registry or Istio, or act on a release of the chart, which has tests of its own.
const NOT_RUN: [&str; 9] = [
    "make ",
    "cargo ",
    "skopeo ",
    "helm install",
    "helm upgrade",
    "helm uninstall",
    "helm push",
    "configmap meshscale-sidecar",
    "meshscale agent",
];
/// These may still be running after this many seconds, by when they have taken their flags and files.
const CUT_SHORT: [(&str, u32); 5] = [
    ("meshscale run", 1),
    ("meshscale dashboard", 1),
    ("--watch", 1),
    ("meshscale bench", 1),
    ("meshscale simulate", 2),
];
const TIMED_OUT: &str = "124 ";

pub async fn every_quick_command_runs(operator: &Operator) -> Result<()> {
    let (repository, folder) = (tools::repository(), operator.folder());
    for name in ["dist", "shop/templates", ".local/bin"] {
        std::fs::create_dir_all(folder.join(name))?;
    }
    symlink(repository.join("scenarios"), folder.join("scenarios"))?;
    symlink(tools::built("meshscale")?, folder.join("dist/meshscale"))?;
    let manifest =
        Service::new("cart", 1.0, 1).annotated("slo", "p90 < 250ms").deployment("cart").to_string();
    std::fs::write(folder.join("shop.yaml"), &manifest)?;
    std::fs::write(folder.join("shop/templates/cart.yaml"), manifest)?;
    std::fs::write(folder.join("shop/Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}")?;
    operator.runs("meshscale export -n shop > mine.yaml").await?;

    let mut pages: Vec<_> =
        std::fs::read_dir(repository.join("docs"))?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.sort();
    let mut count = 0;
    for page in pages.into_iter().chain([repository.join("README.md")]) {
        for line in commands_in(&std::fs::read_to_string(&page)?) {
            if !NOT_RUN.iter().any(|text| line.contains(text)) {
                run(operator, &line).await.map_err(|error| error.context(page.display().to_string()))?;
                count += 1;
            }
        }
    }
    println!("ran {count} commands of the docs");
    ensure!(count >= 25, "only {count} commands were found");
    Ok(())
}

async fn run(operator: &Operator, line: &str) -> Result<()> {
    let Some((_, seconds)) = CUT_SHORT.iter().find(|(text, _)| line.contains(text)) else {
        let outcome = operator.tries(line).await?;
        let has_found_faults =
            line.contains("doctor") && outcome.starts_with("1 ") && !outcome.contains("the scaler:");
        ensure!(outcome.starts_with("0 ") || has_found_faults, "`{line}` gave {outcome}");
        return Ok(());
    };
    // The default ports may belong to something else, and the default Lease belongs to the test's scaler.
    let apart = "meshscale run --state-namespace=kube-public --reports-address=127.0.0.1:0 --http-address=127.0.0.1:0";
    let outcome =
        operator.tries(&format!("timeout {seconds} {}", line.replace("meshscale run", apart))).await?;
    ensure!(outcome.starts_with("0 ") || outcome.starts_with(TIMED_OUT), "`{line}` gave {outcome}");
    Ok(())
}

fn commands_in(page: &str) -> Vec<String> {
    let joined = page.replace("\\\n", " ");
    let blocks = joined.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let lines = blocks.flat_map(|(language, text)| {
        text.lines().filter_map(move |line| match language {
            "sh" => Some(line),
            "console" => line.strip_prefix("$ "),
            _ => None,
        })
    });
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect()
}
