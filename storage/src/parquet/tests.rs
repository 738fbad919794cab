use anyhow::bail;
use bytes::Bytes;
use gputap_tables::{AnyRow, Batch, BatchBuilder, Cell, Origin, Table};

use super::*;

/// Each column has one manner in a batch: null, constant, a few values, rising, or any bits at all. A batch that
/// fills up has fewer rows.
fn random_batch(table: Table, rows: usize, random: &mut fastrand::Rng) -> Batch {
    use arrow::datatypes::DataType;
    let columns: Vec<_> =
        table.own_columns().into_iter().map(|it| (it.field, random.u8(..6), random.u8(..3))).collect();
    let mut builder = BatchBuilder::default();
    for row in 0..rows as i64 {
        let origin = Origin { job: "job".into(), pid: row / 1000, ..Origin::default() };
        let cells = columns.iter().map(|(field, manner, nulls)| {
            let number =
                [0, 7, random.i64(-2..300), row * 1000 + random.i64(..).rem_euclid(900), random.i64(..), i64::MIN];
            let number = number[usize::from(*manner)];
            match field.data_type() {
                _ if [false, random.bool(), *manner == 0][usize::from(*nulls)] => Cell::Null,
                DataType::Int64 => Cell::Integer(number),
                DataType::Int32 => Cell::Integer((number as i32).into()),
                DataType::Float64 => Cell::Float(number as f64 / 3.0),
                DataType::Boolean => Cell::Flag(number % 2 == 0),
                _ => Cell::Text(if number == 0 { String::new() } else { format!("é{number}") }.into()),
            }
        });
        if let Some(full) = builder.push_any(&origin, &AnyRow::from_cells(table, cells)) {
            return full;
        }
    }
    builder.finish().remove(0)
}

fn rows_of(file: Vec<u8>) -> Vec<(Origin, AnyRow)> {
    read(Bytes::from(file)).unwrap().flat_map(|batch| AnyRow::of(&batch.unwrap())).collect()
}

#[test]
fn the_parquet_crate_reads_back_any_rows_from_the_file_and_from_each_part_of_the_journal() {
    let mut random = fastrand::Rng::with_seed(3);
    for &table in Table::ALL {
        let mut writers = [(); 2].map(|()| FileWriter::new(Vec::new(), table, "job", "host").unwrap());
        let mut expected = Vec::new();
        for _ in 0..8 {
            let rows = if random.u8(..12) == 0 { 4200 } else { [1, 2, 33, 128, 129, 130, 257][random.usize(..7)] };
            let batch = random_batch(table, rows, &mut random);
            if random.u8(..4) == 0 {
                assert!(writers[0].write_journaled(&batch, |_, _| bail!("the disk is full")).is_err());
                continue;
            }
            expected.extend(AnyRow::of(&batch));
            let journal = |file: &[u8], count: u64| {
                assert!(count >= batch.count() && rows_of(file.into()) == expected[expected.len() - count as usize..]);
                Ok(())
            };
            writers[0].write_journaled(&batch, journal).unwrap();
            writers[1].write(&batch).unwrap();
        }
        assert!(writers.into_iter().all(|writer| rows_of(writer.finish().unwrap()) == expected), "{table:?}");
    }
}

#[test]
fn a_flipped_bit_anywhere_in_a_file_is_detected_and_so_is_a_cut() {
    use std::os::unix::fs::FileExt;
    let mut random = fastrand::Rng::with_seed(4);
    let mut writer = FileWriter::new(tempfile::tempfile().unwrap(), Table::Kernels, "job", "host").unwrap();
    (0..3).for_each(|_| writer.write(&random_batch(Table::Kernels, 2000, &mut random)).unwrap());
    let file = writer.finish().unwrap();
    let size = file.metadata().unwrap().len();
    assert!(size > 128 << 10 && verify(&file).is_ok());
    for place in (0..size).step_by(4999).chain(size - 6000..size) {
        let mut byte = [0];
        file.read_exact_at(&mut byte, place).unwrap();
        file.write_all_at(&[byte[0] ^ (1 << random.u8(..8))], place).unwrap();
        assert!(verify(&file).is_err(), "{place} of {size}");
        file.write_all_at(&byte, place).unwrap();
    }
    for size in [size - 1, size / 2, 8, 0] {
        file.set_len(size).unwrap();
        assert!(verify(&file).is_err());
    }
}
