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
