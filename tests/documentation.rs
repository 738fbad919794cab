//! The manual stays in step with the code.

use std::fmt::Write;

use gputap::arrow::datatypes::DataType;
use gputap_core::Table;
use gputap_core::internal::Column;

use crate::support::{Outcome, Scratch, files, repository};

const GENERATED: &str = "<!-- The rest is made from the declarations: UPDATE_DOCS=1 cargo test documentation -->\n";

fn describe(page: &mut String, title: &str, about: &str, columns: Vec<Column>) {
    write!(page, "\n## {title}\n\n{about}\n\n| Column | Type | Holds |\n|---|---|---|\n").unwrap();
    for Column { field, about } in columns {
        let kind = match field.data_type() {
            DataType::Dictionary(..) => "text".to_owned(),
            other => other.to_string().to_lowercase(),
        };
        writeln!(page, "| `{}` | {kind}{} | {about} |", field.name(), if field.is_nullable() { "?" } else { "" })
            .unwrap();
    }
}

#[test]
fn the_page_of_tables_is_made_from_their_declarations() {
    let path = repository().join("docs/tables.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let mut expected = page.split_once(GENERATED).unwrap().0.to_owned() + GENERATED;
    describe(&mut expected, "Every table", "These come first.", Table::origin_columns());
    for table in Table::ALL {
        describe(&mut expected, &format!("`{}`", table.name()), table.about(), table.own_columns());
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &expected).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == expected, "{GENERATED}");
}

#[test]
fn every_config_in_the_manual_is_valid() {
    let pages = files(&repository().join("docs")).into_iter().chain([repository().join("README.md")]);
    let text: String = pages.filter_map(|path| std::fs::read_to_string(path).ok()).collect();
    let configs: Vec<_> = text.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(!configs.is_empty());
    for config in configs {
        Outcome::of(&mut Scratch::with_config(config).gputap("check c.toml")).success();
    }
}
