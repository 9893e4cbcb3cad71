//! Puts the parser's complaint about the commonest slips into words that say what to do.

/// `line` is where the parser stopped. Returns the line at fault, and the cause.
pub fn explain(text: &str, line: u64, complaint: &str) -> (u64, String) {
    let at = |number: u64| text.lines().nth(number.saturating_sub(1) as usize).unwrap_or_default();
    let has_tab = |number| at(number).trim_start_matches(' ').starts_with('\t');
    // It notices a tab while it still reads the value before.
    let line = line + u64::from(complaint.contains("tab") && !has_tab(line) && has_tab(line + 1));
    let value = at(line).trim_start_matches([' ', '-']);
    let value = value.split_once(": ").map_or(value, |(_, value)| value.trim_start());
    let advice = match value.chars().next() {
        _ if at(line).contains('\u{a0}') => ". The line has a no-break space: type a plain one",
        _ if has_tab(line) => ". Indent with spaces, not with a tab",
        _ if at(line).starts_with(['a', 'k']) && complaint.contains("duplicate") => {
            ". Is a --- missing?"
        }
        Some('*') => ". A * starts an alias of an anchor: put quotes around text that starts so",
        Some('@' | '%' | '`') => ". Put quotes around text that starts so",
        _ => "",
    };
    let cause = match complaint.rsplit_once(" at line ") {
        Some((cause, location)) if let Some((_, column)) = location.split_once(", ") => {
            format!("{cause} ({column})")
        }
        _ => complaint.into(),
    };
    (line, format!("{cause}{advice}"))
}
