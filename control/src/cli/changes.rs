//! Shows what a change did or would do.

use std::fmt::Write;

use muster_proto::v1::{Changes, Done};

use super::format::{Output, harmless};

/// A list of thousands of unchanged machines would hide the change.
const MOST_UNCHANGED_SHOWN: usize = 20;

pub fn harmless_lines(text: &str) -> String {
    text.lines().map(harmless).collect::<Vec<_>>().join("\n")
}

pub fn say(done: Done) {
    done.notes.iter().for_each(|note| eprintln!("{}", harmless(note)));
}

pub fn print(changes: &Changes, output: Output) -> anyhow::Result<()> {
    output
        .print(changes, || harmless_lines(&describe(changes).expect("a String takes any text")))?;
    if changes.dry_run {
        eprintln!("This was a dry run: nothing is changed.");
    }
    Ok(())
}

fn describe(changes: &Changes) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    let unchanged = changes.resources.iter().filter(|it| it.action == "unchanged").count();
    for change in &changes.resources {
        match change.action.as_str() {
            "unchanged" if unchanged > MOST_UNCHANGED_SHOWN => continue,
            "kept" => writeln!(
                text,
                "{} {} kept: --prune-clusters would delete it",
                change.kind, change.name
            )?,
            action => writeln!(text, "{} {} {action}", change.kind, change.name)?,
        }
        if changes.dry_run || change.action == "updated" {
            let is_header = |line: &&str| ["--- ", "+++ "].iter().any(|it| line.starts_with(it));
            indent(&mut text, change.diff.lines().skip_while(is_header))?;
        }
    }
    if unchanged > MOST_UNCHANGED_SHOWN {
        writeln!(text, "{unchanged} resources unchanged")?;
    }
    for effect in &changes.clusters {
        let name = &effect.name;
        for (nodes, verb) in [(&effect.joining, "gets"), (&effect.leaving, "gives up")] {
            if !nodes.is_empty() {
                writeln!(text, "{name} {verb} {nodes}")?;
            }
        }
        for shortage in &effect.shortage {
            writeln!(text, "{name} waits for machines: it {shortage}")?;
        }
        for wait in &effect.waits_for {
            writeln!(text, "{name} waits for {wait}")?;
        }
        if changes.dry_run {
            indent(&mut text, effect.config_diff.lines())?;
        }
    }
    Ok(text)
}

fn indent<'a>(text: &mut String, mut lines: impl Iterator<Item = &'a str>) -> std::fmt::Result {
    lines.try_for_each(|line| writeln!(text, "    {line}"))
}
