//! The harness's top-level modules depend on each other one way only.

use std::{fs, path::Path};

/// Each may use those before it.
const ROOMS: [&str; 9] = ["text", "output", "error", "input", "api", "running", "analysis", "tank", "cli"];

fn code_below(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| code_below(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => {
            let text = fs::read_to_string(path).unwrap();
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect()
        }
        Err(_) => String::new(),
    }
}

/// The first name of each path that follows `crate::`, in a group or alone.
fn first_names(after: &str) -> Vec<&str> {
    let name = |text| str::trim_start(text).split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap();
    let (mut depth, mut names) = (0, Vec::new());
    for (index, character) in after.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) if index == 0 => return vec![name(after)],
            (0, _) => break,
            (1, '{' | ',') => names.push(name(&after[index + 1..])),
            _ => {}
        }
    }
    names
}

#[test]
fn rooms_point_one_way() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("core/src");
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    assert_eq!(Vec::from_iter(root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'))), ROOMS);
    for (index, room) in ROOMS.iter().enumerate() {
        let folder = source.join(room);
        let code = code_below(&if folder.is_dir() { folder } else { folder.with_extension("rs") });
        assert!(!code.is_empty(), "{room}");
        for used in code.split("crate::").skip(1).flat_map(first_names).filter(|name| !name.is_empty()) {
            assert!(ROOMS[..=index].contains(&used), "`{room}` uses `crate::{used}`");
        }
    }
}
