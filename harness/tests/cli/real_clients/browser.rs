//! The HTML report in Chromium. A script is added to the page, uses it as a reader would, and says what it saw.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    compare::{lab, output},
    support::{Finished, finish, towtank},
};

const MARKUP: &str = "</script><!--<img src=x onerror=document.title='run'>";

/// `pointAt` gives the tip for the middle of a lane at a time.
const READER: &str = r#"
const pointAt = (lane, time) => {
  const box = lanes.canvas.getBoundingClientRect();
  const [x, y] = [lanes.xOf(time), lanes.groups[0].top + (lane + 0.5) * lanes.pitch];
  lanes.canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: box.left + x, clientY: box.top + y }));
  // Read from a copy, as Chromium warns of repeated reads from one canvas.
  const copy = new OffscreenCanvas(1, 1).getContext("2d");
  copy.drawImage(lanes.canvas, -Math.floor(x), -Math.floor(y));
  const pixel = [...copy.getImageData(0, 0, 1, 1).data.slice(0, 3)].map((part) => part.toString(16)).join("");
  return { pixel, tip: byId("tip").hidden ? null : [...byId("tip").children].map((line) => line.textContent) };
};
const choose = (id, value) => {
  byId(id).value = value;
  byId(id).dispatchEvent(new Event("input"));
  return byId("count").textContent;
};
const seen = (value) => document.documentElement.replaceChildren(`SEEN${encodeURIComponent(JSON.stringify(value))}SEEN`);
"#;

fn report(folder: &TempDir) -> String {
    let arguments = ["run", "preempting.yaml", "--load", "load.yaml", "--report", "run.html"];
    let Finished { code, stderr, .. } = finish(towtank().current_dir(folder).args(arguments));
    assert_eq!(code, Some(0), "{stderr}");
    fs::read_to_string(folder.path().join("run.html")).unwrap()
}

/// The value of a JavaScript expression, once the page has been drawn.
fn evaluate(folder: &TempDir, page: &str, expression: &str) -> Value {
    let file = folder.path().join("read.html");
    fs::write(&file, format!("{page}<script>{READER}seen({expression});</script>")).unwrap();
    let flags = "--headless --no-sandbox --disable-gpu --disable-dev-shm-usage --disable-background-networking \
                 --no-proxy-server --enable-logging=stderr --window-size=1300,900 --dump-dom";
    let mut chromium = Command::new("chromium");
    chromium.args(flags.split_whitespace()).arg("--host-resolver-rules=MAP * ~NOTFOUND").arg(&file);
    let output = chromium.env("HOME", folder.path()).env_remove("XDG_CONFIG_HOME").output();
    let output = output.unwrap_or_else(|error| panic!("this test needs chromium on PATH: {error}"));
    let (dom, log) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(!log.contains(":CONSOLE"), "the page has complained:\n{log}");
    let seen = dom.split("SEEN").nth(1).unwrap_or_else(|| panic!("the page was not read:\n{log}"));
    serde_json::from_str(&form_urlencoded::parse(seen.as_bytes()).next().unwrap().0).unwrap()
}

#[test]
#[ignore = "needs chromium"]
fn pointing_at_a_bar_gives_its_reason_and_markup_stays_text() {
    let folder = lab();
    let trace = format!("name,arrival,duration,priority,{MARKUP}\n{MARKUP},0,1h,low,\nurgent,10m,20m,high,\n");
    fs::write(folder.path().join("jobs.csv"), trace).unwrap();
    let expression = "{
        evicted: pointAt(0, 1200), running: pointAt(1, 1700), nothing: pointAt(1, 4000),
        warning: byId('warnings').textContent, images: document.images.length, title: document.title,
        charts: [...document.querySelectorAll('h3')].map((title) => title.textContent).slice(0, 5),
        found: choose('fate', 'evicted'),
    }";
    let seen = evaluate(&folder, &report(&folder), expression);

    let evicted: Vec<&str> = seen["evicted"]["tip"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
    assert_eq!(evicted[1], "evicted for 20m 2s, from 10m");
    assert!(evicted[2].contains("insufficient unused quota for nvidia.com/gpu"), "{evicted:?}");
    assert!(evicted[3].starts_with("At 10m: preempted by Job default/urgent"), "{evicted:?}");
    assert_eq!(evicted[6], format!("towtank/trace-name: {MARKUP}"));
    assert_eq!([&seen["evicted"]["pixel"], &seen["running"]["pixel"]], ["d9463e", "3478c9"]);
    assert_eq!((&seen["running"]["tip"][0], &seen["nothing"]["tip"]), (&json!("Job default/urgent"), &Value::Null));
    assert!(seen["warning"].as_str().unwrap().contains(MARKUP));
    assert_eq!((&seen["images"], &seen["title"]), (&json!(0), &json!("preempting.yaml · towtank")));
    assert_eq!(seen["charts"], json!(["Jobs in each phase", "ClusterQueue lab", "Nodes", "GPUs", "Spent so far"]));
    assert_eq!(seen["found"], "1 of 2");
}

/// The jobs are copies of a real one, as a debug build would take minutes to run so many.
#[test]
#[ignore = "needs chromium"]
fn one_job_among_twenty_thousand_can_be_found_and_pointed_at() {
    let folder = lab();
    let page = report(&folder);
    let written = page.split_once("application/json\">").and_then(|(_, rest)| rest.split_once("</script>")).unwrap().0;
    let mut data: Value = serde_json::from_str(written).unwrap();
    let copy = |number: u32| {
        let (mut job, at) = (data["jobs"][1].clone(), number * 30);
        (job["title"], job["arrived"]) = (json!(format!("Job default/copy-{number}")), json!(at));
        (job["spans"][0][0], job["end"][0]) = (json!(at), json!(at + 3600));
        job
    };
    (data["jobs"], data["length"]) = ((0..20_000).map(copy).collect(), json!(7 * 86_400));
    let expression = "[lanes.groups[0].lanes.length, pointAt(60, 300000).tip[0],
                       choose('search', 'copy-12345'), pointAt(0, 12345 * 30 + 1800).tip[0]]";
    let seen = evaluate(&folder, &page.replace(written, &data.to_string()), expression);
    assert_eq!(seen, json!([121, "Job default/copy-9982", "1 of 20,000", "Job default/copy-12345"]));
}

/// `marks` gives each point's standing and place, and `tipOf` what pointing at one shows.
const OF_A_CHART: &str = r##"(() => {
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((it) => it.textContent);
const marks = () => all("#plot circle").map((it) => [it.parentNode.classList[0], it.cx.baseVal.value, it.cy.baseVal.value]);
const tipOf = (index) => (all("#plot circle").at(index).dispatchEvent(new PointerEvent("pointerenter")), texts("#tip > *"));
return "##;

#[test]
#[ignore = "needs chromium"]
fn a_comparison_shows_the_trade_off_and_each_verdict() {
    let (folder, name) = (crate::compare_seeds::pools(), "<img\tsrc=x>.yaml");
    fs::rename(folder.path().join("3.yaml"), folder.path().join(name)).unwrap();
    output(&folder, &format!("compare 1.yaml {name} --load load.yaml --seeds 3 --report page.html"));
    let expression = "{
        marks: marks(), tip: tipOf(1), images: document.images.length, bars: all('.bar').length > 3,
        cost: all('#details tr').map((row) => [...row.cells].map((it) => it.textContent)).find(([label]) => label === 'cost'),
        other: (byId('measure').value = 4, byId('measure').dispatchEvent(new Event('input')), tipOf(1)[3]),
    }})()";
    let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
    let seen = evaluate(&folder, &page, &format!("{OF_A_CHART}{expression}"));

    let at = |point: usize, axis: usize| seen["marks"][point][axis].as_f64().unwrap();
    assert!(at(0, 1) < at(1, 1) && at(0, 2) < at(1, 2), "the larger pool is dearer and waits less: {seen}");
    assert_eq!(seen["tip"].as_array().unwrap()[..3], ["B", name, "cost: 27"]);
    assert_eq!(seen["cost"], json!(["cost", "9.00", "27.00", "+18.00 (+200.0%)", "+18.00 to +18.00", "higher", ""]));
    assert_eq!((&seen["images"], &seen["bars"]), (&json!(0), &json!(true)));
    assert!(seen["other"].as_str().unwrap().starts_with("p95 turnaround: "), "{seen}");
}

#[test]
#[ignore = "needs chromium"]
fn a_search_shows_every_set_up_on_its_side_of_the_bound() {
    let folder = crate::search::plain();
    output(&folder, "search search.yaml --report page.html");
    let expression = "{
        standings: marks().map(([standing, , y]) => [standing, y < all('line.bound')[0].y1.baseVal.value]),
        labels: texts('#plot .label, text.bound'), tip: tipOf(-2), frontier: all('.frontier')[0].points.length,
    }})()";
    let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
    let seen = evaluate(&folder, &page, &format!("{OF_A_CHART}{expression}"));

    let standings =
        json!([["misses", true], ["holds", false], ["base", false], ["confirmed", false], ["confirmed", false]]);
    assert_eq!((&seen["standings"], &seen["frontier"]), (&standings, &json!(3)));
    assert_eq!(seen["labels"], json!(["at most 1h 30m", "now", "1", "2"]));
    assert_eq!(seen["tip"], json!(["1", "nodePools[cpu].count: 2", "cost: 10", "longest wait: 1h"]));
}
