use rstest::rstest;

use super::*;

const CLEAN: &str = "\
name,arrival,duration,queue,pods,cpu,memory
train,2026-03-12T23:30:00Z,5400,research,2,1.5,16Gi
tune,2026-03-13T01:00:30Z,90,product,1,0.25,512Mi
";

fn parse(text: &str, keys: &str) -> Result<Trace> {
    let keys = Document::only_one_of(&Source::inline("step", keys))?.read()?;
    Trace::parse(&Source::inline("trace", text), &keys, "trace", Traits::default())
}

fn jobs(text: &str, keys: &str) -> Vec<Arrival> {
    parse(text, keys).unwrap().jobs
}

#[test]
fn a_row_becomes_a_job() {
    let [train, tune] = &jobs(CLEAN, "{}")[..] else { panic!("there are not two jobs") };
    assert_eq!((&*train.name, train.after.as_secs(), tune.after.as_secs()), ("train", 0, 5430));
    let shape = &train.shape;
    assert_eq!(
        (shape.queue.as_deref(), shape.pods, shape.duration),
        (Some("research"), Some(2), Some(crate::input::minutes(90)))
    );
    assert_eq!([shape.cpu, shape.memory].map(|amount| amount.unwrap().to_string()), ["1500m", "16Gi"]);
}

#[rstest]
#[case::crlf(&CLEAN.replace('\n', "\r\n"))]
#[case::old_mac(&CLEAN.replace('\n', "\r"))]
#[case::tabs(&CLEAN.replace(',', "\t"))]
#[case::spaces(&CLEAN.replace(',', " , "))]
#[case::empty_rows(&CLEAN.replace('\n', ",,\n,,,,,,\n\n"))]
#[case::title(&format!("Jobs of \"week 11, by arrival\n\n{CLEAN}# the end\n"))]
#[case::german(
    "sep=;\nName;Submit Time;Duration (h);Queue;Pods;CPU;Memory (GiB)\n\
     tune;13.03.2026 01:00:30;0,025;product;1;0,250;0,5\ntrain;12.03.2026 23:30;1,5;research;2,0;1,500;16\n"
)]
#[case::american(
    "job,submitted,elapsed,queue,workers,cpus,mem\n\
     train,3/12/2026 11:30 PM,01:30:00,research,2,1500m,16 GiB\ntune,3/13/2026 1:00:30 AM,1m 30s,product,1,.25,512Mi"
)]
#[case::compact(&CLEAN.replace("2026-03-12T23:30:00Z", "20260312233000").replace("2026-03-13T01:00:30Z", "20260313010030"))]
#[case::json_lines(
    r#"{"name": "train", "arrival": 1773358200000, "duration": "1h30m", "queue": "research", "pods": 2, "cpu": 1.5, "memory": "16Gi"}

       {"name": "tune", "arrival": 1773363630000, "duration": 90, "queue": "product", "pods": 1, "cpu": "250m", "memory": "512Mi", "gpus": null}"#
)]
fn a_trace_reads_the_same_however_it_was_saved(#[case] text: &str) {
    assert_eq!(jobs(text, "{}"), jobs(CLEAN, "{}"));
}

#[rstest]
#[case("arrival,duration\n01/02/2026,60\n01/03/2026,60", "2:1", "in more than one order")]
#[case("arrival,duration\n26-03-02 10:00,60\n26-03-03 10:00,60", "2:1", "in more than one order")]
#[case("arrival,duration,cpu\n0,60,1e30", "2:6", "more than any node has")]
#[case("arrival,duration\n13/02/2026,60\n02/13/2026,60", "3:1", "is not a date like those above it")]
#[case("arrival,duration\n2026-03-02 10:00Z,60\n2026-03-02 11:00,60", "3:1", "time zone")]
#[case("arrival,duration\n46083.5,60", "2:1", "a spreadsheet's dates")]
#[case("Title\r\n\r\narrival;duration\r\n\r\n0;1.234", "5:3", "could be 1.234 or 1234")]
#[case("arrival,duration\n0,\"1,234\"", "2:4", "could be 1234 or 1.234")]
#[case("arrival,duration\n0,1:30", "2:3", "could be hours and minutes")]
#[case("arrival,duration\n0,1,5", "2:1", "this row has 3 cells, and the header 2")]
#[case("arrival,duration,gpus\n0,60", "2:1", "this row has 2 cells")]
#[case("arrival,duration,name\n0,60,\"a\n9,60,b\n", "2:1", "never closed")]
#[case("arrival,duration\n0,-5", "2:3", "is negative")]
#[case("arrival,duration\n0,", "2:1", "has no `duration`")]
#[case("arrival,duration\n1e99,5\n0,5", "2:1", "more than 10 years")]
#[case("arrival,duration,memory\n0,60,16", "2:6", "has no unit")]
#[case("arrival,duration,gpus\n0,60,0.5", "2:6", "not a whole number")]
#[case("arrival,duration,queue\n0,60,Team A", "2:6", "is no name")]
#[case("arrival,runtime,elapsed\n0,1,2", "1:17", "could be `duration`")]
#[case("start,duration\n0,60", "1:1", "a header with a column `arrival`")]
#[case("arrival,duration\n", "1:1", "holds no job")]
#[case("{\"arrival\": 0, \"duration\": 5}\n{\"arrival\": ", "2:1", "not one JSON object")]
fn what_is_wrong_or_ambiguous_is_named_with_its_line(#[case] text: &str, #[case] place: &str, #[case] cause: &str) {
    let error = parse(text, "{}").err().expect("it was read").to_string();
    assert!(error.contains(cause) && error.contains(&format!("<trace>:{place}\n")), "{error}");
}

#[test]
fn the_step_settles_what_is_ambiguous() {
    let text = "Start;Wall (min);owner\n01/02/2026;1.500;a\n01/03/2026;1;b";
    let read = |keys: &str| {
        let trace = parse(text, &format!("{{columns: {{arrival: start, duration: Wall (min)}}, {keys}}}")).unwrap();
        assert_eq!(trace.warning.as_deref(), Some("<trace>: these columns are not used: \"owner\""));
        (trace.jobs[1].after.as_secs() / 86_400, trace.jobs[0].shape.duration.unwrap().as_secs())
    };
    assert_eq!(read("dateOrder: dayFirst, decimal: comma"), (28, 90_000));
    assert_eq!(read("dateOrder: monthFirst, decimal: point"), (1, 90));
}

#[rstest]
#[case("01.02.2026\n01.03.2026", "{}", 28)]
#[case("01.02.2026\n01.03.2026", "{dateOrder: monthFirst}", 1)]
#[case("26-03-02\n26-03-04", "{dateOrder: yearFirst}", 2)]
fn a_given_order_outranks_the_usual_one(#[case] dates: &str, #[case] keys: &str, #[case] days: u64) {
    let text = format!("duration,arrival\n60,{}", dates.replace('\n', "\n60,"));
    assert_eq!(jobs(&text, keys)[1].after.as_secs(), days * 86_400);
}

#[test]
fn a_name_that_starts_like_a_comment_is_a_job() {
    assert_eq!(jobs("name,arrival,duration,gpus\n#1,0,60,\n# a remark,,,\n#2,5,60,1", "{}").len(), 2);
}

#[test]
fn every_job_gets_a_valid_name_of_its_own() {
    let jobs = jobs("name,arrival,duration\nBERT <large>,0,1\nbert-large,1,1\n,2,1\n学習,3,1", "{}");
    let names: Vec<&str> = jobs.iter().map(|job| &*job.name).collect();
    assert_eq!(names, ["bert-large", "bert-large-2", "trace-3", "trace-4"]);
    assert_eq!(jobs[0].written_name.as_deref(), Some("BERT <large>"));
}
