//! Bar charts of the results, for a terminal and as SVG.

use std::fmt::Write;

use super::table::{Row, winner};

const BAR_CHARS: f64 = 32.0;

// The picture's measures, in pixels.
const WIDTH: usize = 720;
const MARGIN: usize = 20;
const TOP: usize = 68;
const ROW_HEIGHT: usize = 30;
const BARS_LEFT: usize = 130;
const LONGEST_BAR: f64 = 460.0;
/// About as many characters as fit across the picture.
const LINE_CHARS: usize = 76;

pub fn text(rows: &[Row]) -> String {
    let (best, top_rate) = fastest(rows);
    let mut text = format!("{:>9} {:>9} {:>9} {:>9}\n", "-ngl", "load ms", "peak MiB", "tokens/s");
    for (at, Row { label, outcome }) in rows.iter().enumerate() {
        let _ = match outcome {
            Ok(sample) => {
                let (load, rate) = (sample.load_ms, sample.rate());
                let peak = sample.peak_mebibytes().map_or("-".to_owned(), |peak| format!("{peak:.0}"));
                let bar = "█".repeat((rate / top_rate * BAR_CHARS).ceil() as usize);
                let mark = if best == Some(at) { " fastest" } else { "" };
                writeln!(text, "{label:>9} {load:9.0} {peak:>9} {rate:9.2}  {bar}{mark}")
            }
            Err(cause) => writeln!(text, "{label:>9}   failed: {cause}"),
        };
    }
    text
}

pub fn svg(model: &str, rows: &[Row]) -> String {
    let (best, top_rate) = fastest(rows);
    let (height, model) = (TOP + rows.len() * ROW_HEIGHT + MARGIN / 2, escape(model));
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2933">
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<text x="{MARGIN}" y="30" font-size="16" font-weight="bold">Tokens per second, by layers on the GPU</text>
<text x="{MARGIN}" y="50" fill="#616e7c">{model}</text>
"##
    );
    for (at, Row { label, outcome }) in rows.iter().enumerate() {
        let (top, label_right) = (TOP + at * ROW_HEIGHT, BARS_LEFT - 10);
        let (baseline, label) = (top + 16, escape(label));
        let _ =
            writeln!(svg, r#"<text x="{label_right}" y="{baseline}" text-anchor="end">-ngl {label}</text>"#);
        let _ = match outcome {
            Ok(sample) => {
                let (rate, length) = (sample.rate(), sample.rate() / top_rate * LONGEST_BAR);
                let (fill, mark) = if best == Some(at) { ("#1f6feb", ", fastest") } else { ("#9fb3c8", "") };
                let after = BARS_LEFT as f64 + length + 8.0;
                writeln!(
                    svg,
                    r#"<rect x="{BARS_LEFT}" y="{top}" width="{length:.1}" height="22" fill="{fill}"/>
<text x="{after:.1}" y="{baseline}">{rate:.2}{mark}</text>"#
                )
            }
            Err(cause) => {
                let failure = escape(&format!("failed: {cause}"));
                writeln!(svg, r##"<text x="{BARS_LEFT}" y="{baseline}" fill="#b42318">{failure}</text>"##)
            }
        };
    }
    svg + "</svg>\n"
}

/// The place of the fastest row, and its rate.
fn fastest(rows: &[Row]) -> (Option<usize>, f64) {
    winner(rows).map_or((None, 0.0), |(at, sample)| (Some(at), sample.rate()))
}

/// One line of `text` as the content of an XML element. XML cannot hold most control characters, even escaped.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (count, c) in text.chars().enumerate() {
        match c {
            _ if count == LINE_CHARS => return escaped + "…",
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            _ if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') => escaped.push('\u{fffd}'),
            _ => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::super::table::tests::rows;
    use super::*;

    #[test]
    fn bars_are_in_proportion_and_the_fastest_is_marked() {
        let rows = rows("out of memory");
        let chart = text(&rows);
        let lines = chart.lines().skip(1).map(|line| (line.matches('█').count(), line.ends_with("fastest")));
        assert_eq!(Vec::from_iter(lines), [(8, false), (32, true), (0, false)]);
        assert!(chart.contains("auto (3)") && chart.ends_with("4   failed: out of memory\n"), "{chart}");

        let picture = svg("m", &rows);
        assert!(picture.contains(r#"width="115.0""#) && picture.contains(r#"width="460.0""#), "{picture}");
    }

    #[test]
    fn names_and_messages_stay_text_in_the_picture() {
        let picture = svg("<script>a&b\u{1b}\u{ffff}]]>", &rows(&"&".repeat(200)));
        assert!(picture.contains(">&lt;script&gt;a&amp;b\u{fffd}\u{fffd}]]&gt;</text>"), "{picture}");
        assert!(picture.contains("&amp;&amp;…</text>"), "{picture}");
    }
}
