//! Muster's lines in a file that is otherwise the site's.

const BEGIN: &str = "# Muster's cluster. Edits down to the end mark are overwritten.\n";
const END: &str = "# End of Muster's cluster.\n";

pub fn has_block(text: &str) -> bool {
    text.contains(BEGIN)
}

/// With no `lines`, the text without a block.
pub fn with_block(text: &str, lines: &str) -> String {
    let mut others = text.to_owned();
    while let Some((before, rest)) = others.split_once(BEGIN) {
        // If its end mark was deleted, the next one is another block's, behind the site's lines.
        let ended = rest.split_once(END).filter(|(inside, _)| !has_block(inside));
        others = [before, ended.map_or(rest, |(_, after)| after)].concat();
    }
    marked(lines) + &others
}

pub fn marked(lines: &str) -> String {
    if lines.is_empty() { String::new() } else { [BEGIN, lines, END].concat() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_block_is_replaced_and_removed_without_touching_other_lines() {
        let site = "127.0.0.1 localhost\n127.0.1.1 head";
        let first = with_block(site, "10.0.0.1 head\n");
        let second = with_block(&first, "10.0.0.2 head\n");
        assert_eq!(second, format!("{BEGIN}10.0.0.2 head\n{END}{site}"));
        assert_eq!(with_block(&second, ""), site);
        assert!(with_block(&second.replace(END, ""), "").ends_with(site));
        let two = format!("{BEGIN}A\nPort 2222\n{}", marked("B\n"));
        assert_eq!(with_block(&two, ""), "A\nPort 2222\n");
    }
}
