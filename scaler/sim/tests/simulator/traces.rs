//! Traces as people export them.

use std::path::Path;

use meshscale_sim::Scenario;

/// The rates at seconds 0, 30, 60 and 120.
fn read(name: &str, csv: &[u8], keys: &str) -> Result<[f64; 4], String> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(folder.join(format!("{name}.csv")), csv).unwrap();
    let yaml = crate::mesh(121, &format!("trace: {name}.csv{keys}"), "a: {work: 1ms}");
    let scenario = Scenario::parse(name, &yaml, folder).map_err(|error| error.to_string())?;
    Ok([0, 30, 60, 120].map(|second| scenario.entries[0].rates[second]))
}

const RATES: [f64; 4] = [10.5, 755.25, 1500.0, 20.0];

#[test]
fn every_usual_spelling_gives_the_same_rates() {
    for csv in [
        "seconds,rps\n0,10.5\n60,1500\n120,20\n",
        "0,10.5\r60,1500\r120,20",
        "0   10.5\n60  1500\n120 20\n",
        "\u{feff}sep=;\r\nSekunden;Anfragen\r\n0;10,5\r\n60;1.500,0\r\n120;20\r\n;\r\n",
        "Requests, week 11\n\nRPS\tSeconds\tNote\n10.5\t0\tcalm\n1500\t60\n20\t120\t\n1530.5\tTotal\n",
        "minutes|load\n0|10.5\n1|1.5e3\n2|20\n",
        "\"Time\",\"sum(rate(x[1m]))\"\n1710410400000,10.5\n1710410460000,1500\n1710410520000,20\n",
        "time,value\n1710410520,20\n1710410460,1500\n1710410400,10.5\n",
        "Time,a\n2024-03-14 10:00:00,10.5 req/s\n2024-03-14 10:01:00,1.50K req/s\n2024-03-14 10:02:00,20 req/s\n",
        "Time,a\n2024-03-31T00:59:00Z,10.5\n2024-03-31T03:00:00+02:00,1500\n2024-03-31T01:01:00.000Z,20\n",
        "Time,a\n3/4/2024 11:59 AM,10.5\n3/4/2024 12:00 PM,\"1,500.0\"\n3/4/2024 12:01 PM,20\n",
        "Date,Time,Hits\n31.01.2024,23:59,10.5\n01.02.2024,00:00,1500\n01.02.2024,00:01,20\n",
        "Time,a\n14-Mar-2024 10:00,10.5\n14-Mar-2024 10:01,1500\n14-Mar-2024 10:02,20\n",
        "Time,a\n31/01/24 23:59:00,10.5\n01/02/24 00:00:00,1500\n01/02/24 00:01:00,20\n",
        "t,errors,rps\n0,1,10.5\n20,1,\n30,2,null\n40,3,NaN\n60,4,1500\n120,5,20\n",
    ] {
        assert_eq!(read("usual", csv.as_bytes(), ""), Ok(RATES), "{csv}");
    }
    let utf16: Vec<u8> =
        "\u{feff}s\trps\n0\t10.5\n60\t1500\n120\t20".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read("usual", &utf16, ""), Ok(RATES));
}

#[test]
fn a_gap_at_the_start_does_not_shift_the_times() {
    let csv = b"Time,a\n2024-03-14 10:00:00,\n2024-03-14 10:01:00,50\n2024-03-14 10:02:00,20\n";
    assert_eq!(read("late", csv, ""), Ok([50.0, 50.0, 50.0, 20.0]));
}

#[test]
fn among_several_series_column_chooses() {
    let csv = b"Time,200,Cart\n0,1,10.5\n60,2,1500\n120,3,20\n";
    assert_eq!(read("several", csv, ", column: cart"), Ok(RATES));
    assert!(read("several", csv, "").unwrap_err().contains("`200`, `Cart`"));
}

#[test]
fn what_is_wrong_or_ambiguous_is_refused_with_its_line() {
    for (csv, cause) in [
        ("", "no row has both"),
        ("s,rps\n0,1\n\n60,-2\n", "line 4: the rate is negative"),
        ("s,rps\n0,1\n60,lots\n120,2\n", "line 3: `lots` is not a rate"),
        ("s,rps\n0,1\nnoon,2\n120,2\n", "line 3: `noon` is not a time"),
        ("s,rps\n0,1\n60,1,5\n", "line 3 has more cells"),
        ("s;rps\n0;1\n60;1.500\n", "line 3: `1.500` can be read in two ways"),
        ("s,rps\n0,1\n0,2\n", "lines 2 and 3 give two rates"),
        ("day,rps\n01/02/2024,1\n02/02/2024,2\n", "line 3: `02/02/2024` can be read in two ways"),
        ("Time,rps\n45365.41,1\n45365.42,2\n", "serial date"),
    ] {
        let message = read("wrong", csv.as_bytes(), "").unwrap_err();
        assert!(message.contains(cause), "{csv}: {message}");
    }
}

#[test]
fn a_heading_or_a_key_gives_the_unit() {
    let rows = "\n0,630\n60,90000\n120,1200\n";
    for heading in [
        "Requests per minute",
        "req/min",
        "RPM",
        "QPM",
        "hits_per_60_s",
        "requestsPerMinute",
        "Calls (1/min)",
    ] {
        assert_eq!(read("unit", format!("Time,{heading}{rows}").as_bytes(), ""), Ok(RATES), "{heading}");
    }
    assert_eq!(read("unit", format!("Time,Anfragen{rows}").as_bytes(), ", per: 1m"), Ok(RATES));
    for header in ["Time,Requests per minute\n,(n)", "Time,Load\n[s],[1/min]"] {
        assert_eq!(read("unit", format!("{header}{rows}").as_bytes(), ""), Ok(RATES), "{header}");
    }
    assert_eq!(read("unit", b"Hits per hour,seconds\n37800,0\n5400000,60\n72000,120", ""), Ok(RATES));
    assert_eq!(read("unit", b"s,rate(x{path=/m}[5m])\n0,10.5\n60,1500\n120,20", ""), Ok(RATES));
}

#[test]
fn a_count_holds_through_its_interval() {
    for (csv, keys) in [
        ("600\n1200\n300\n", ", every: 1m, per: row"),
        ("count\n600\n1200\n300\nTotal\n", ", every: 1m"),
        ("time,count\n0,600\n60,1200\n120,300\n", ", per: row"),
        ("start,end,requests\n0,60,600\n60,90,600\n90,150,300\n", ""),
        ("count,end,start\n600,60,0\n1200,120,60\n300,180,120\n", ""),
        ("From,To,Count\n10:00,10:01,600\n10:01,10:02,1200\n10:02,10:04,600\n", ""),
        ("time,pod,count\n0,a,400\n0,b,200\n60,a,600\n60,b,600\n120,b,300\n", ", per: row"),
    ] {
        assert_eq!(read("counts", csv.as_bytes(), keys), Ok([10.0, 10.0, 20.0, 5.0]), "{csv}");
    }
}

#[test]
fn a_missing_row_of_counts_is_a_gap_and_not_a_longer_interval() {
    let rates = Ok([10.0, 10.0, 20.0, 20.0]);
    assert_eq!(read("missing", b"t,count\n0,300\n60,600\n90,600\n120,600\n", ", per: row"), rates);
    assert_eq!(read("missing", b"300\n\n600\n600\n600\n", ", every: 30s, per: row"), rates);
    assert_eq!(read("missing", b"count\nNaN\n300\n600\n", ", every: 30s"), rates);
    assert_eq!(read("missing", b"rps\n10\n\n20\n", ", every: 30s"), Ok([10.0, 15.0, 20.0, 20.0]));
}

#[test]
fn the_rows_of_pods_are_added_up_while_each_pod_lives() {
    for (csv, keys) in [
        ("s,pod,rps\n0,a,5.25\n0,b,5.25\n60,a,500\n60,b,500\n60,c,500\n120,c,20\n", ""),
        ("Pod,s,rps\n1,0,10.5\n1,60,700\n2,60,800\n2,120,20\n", ""),
        ("s,code,rps\n0,ok,10.5\n60,ok,1000\n60,bad,500\n120,ok,20\n", ", sum: true"),
        ("s,cart-a,cart-b\n0,10.5,\n60,1000,500\n120,,20\n", ", sum: true"),
        ("s,app,rps\n0,cart,10.5\n0,web,1\n60,cart,1500\n120,cart,20\n120,web,2\n", ", column: cart"),
    ] {
        assert_eq!(read("pods", csv.as_bytes(), keys), Ok(RATES), "{csv}");
    }
    let scraped_apart = b"s,pod,rps\n0,a,10\n20,b,30\n60,a,10\n80,b,30\n120,a,10\n140,b,30\n";
    assert_eq!(read("pods", scraped_apart, ""), Ok([40.0; 4]));
}

fn prometheus(series: &[(&str, [&str; 3])]) -> Vec<u8> {
    let range = |(labels, [a, b, c]): &(&str, [&str; 3])| {
        format!(
            r#"{{"metric":{{{labels}}},"values":[[1710410400,"{a}"],[1710410460,"{b}"],[1710410520,"{c}"]]}}"#
        )
    };
    let ranges = series.iter().map(range).collect::<Vec<_>>().join(",");
    format!(r#"{{"status":"success","data":{{"resultType":"matrix","result":[{ranges}]}}}}"#).into_bytes()
}

#[test]
fn prometheus_range_json_is_read_and_never_counted_twice() {
    let whole = ["10.5", "1500", "20"];
    assert_eq!(read("range", &prometheus(&[("", whole)]), ""), Ok(RATES));
    let pods = [(r#""pod":"a""#, ["10.5", "1000", "NaN"]), (r#""pod":"b""#, ["NaN", "500", "20"])];
    assert_eq!(read("range", &prometheus(&pods), ""), Ok(RATES));
    let sides = prometheus(&[(r#""reporter":"source""#, whole), (r#""reporter":"destination""#, whole)]);
    assert!(read("range", &sides, "").unwrap_err().contains("differ in `reporter`"));
    assert_eq!(read("range", &sides, ", column: destination"), Ok(RATES));
    let counter = prometheus(&[(r#""__name__":"istio_requests_total""#, whole)]);
    assert!(read("range", &counter, "").unwrap_err().contains("sum(rate(istio_requests_total[1m]))"));
}

#[test]
fn a_file_that_cannot_say_what_it_holds_is_told_which_key_to_add() {
    for (text, keys, advice) in [
        ("600\n1200\n", "", "`every: 1m`"),
        ("600\n1200\n", ", every: 1m", "add `per: row`"),
        ("time,count\n0,600\n60,1200\n", "", "add `per: row`"),
        ("time,rps\n0,600\n60,1200\n", ", every: 1m", "a file with no times"),
        ("time,rps\n0,600\n60,1200\n", ", per: minute", "such as 1s or 1m"),
        ("s,pod,rps\n0,a,1\n0,Total,1\n60,a,1\n", "", "`sum: true`"),
        ("start,end,count\n0,60,1\n60,60,1\n", "", "line 3: the interval does not end"),
        ("count\n#DIV/0!\n600\n", ", every: 1m", "line 2: `#DIV/0!` is not a rate"),
        (r#"{"status":"error","error":"bad step"}"#, "", "error `bad step`"),
        (r#"{"data":{"result":[{"metric":{},"value":[1,"2"]}]}}"#, "", "query_range"),
    ] {
        let message = read("told", text.as_bytes(), keys).unwrap_err();
        assert!(message.contains(advice), "{text}: {message}");
    }
}
