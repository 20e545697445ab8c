//! A write happens whole or not at all.

use std::fs;
use std::path::Path;

use cytearc_storage::codecs::Compressor;
use cytearc_storage::zarr::{Appender, ArraySpec, Attributes, ElementType, Group};
use cytearc_storage::{DataType, Draft, Error, Result, Values};

use crate::{context, on_every_store};

fn filled(draft: Draft, value: u8) -> Draft {
    let spec = ArraySpec::new(&[4], &[2], ElementType::Number(DataType::U8));
    Appender::write(&draft, "a", spec, Compressor::Zstd, &Values::from(vec![value; 4]), Attributes::new()).unwrap();
    draft
}

fn draft(path: &Path, overwrite: bool, value: u8) -> Result<Draft> {
    Ok(filled(Draft::create(path, overwrite, &context())?, value))
}

fn value_at(path: &Path) -> Result<i64> {
    Ok(Group::open_path(path, &context())?.array("a")?.read_integers(0..4)?[3])
}

fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn any_store_is_invisible_until_committed_and_has_one_writer() {
    on_every_store(|store| {
        drop(filled(Draft::in_store(store.clone()).unwrap(), 1));
        assert_eq!(store.list("").unwrap(), Default::default());

        let draft = filled(Draft::in_store(store.clone()).unwrap(), 2);
        assert!(matches!(Draft::in_store(store.clone()), Err(Error::Busy { .. })));
        assert!(Group::open_root(store.clone()).is_err_and(|error| error.to_string().contains("unfinished")));
        draft.commit(Attributes::new()).unwrap();
        assert!(matches!(Draft::in_store(store.clone()), Err(Error::Exists { .. })));
        assert_eq!(Group::open_root(store).unwrap().array("a").unwrap().read_integers(0..4).unwrap(), [2; 4]);
    });
}

#[test]
fn a_store_is_replaced_only_when_asked_and_only_at_the_commit() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("store");
    let first = draft(path, false, 1).unwrap();
    assert!(matches!(draft(path, true, 9), Err(Error::Busy { .. })));
    first.commit(Attributes::new()).unwrap();
    assert!(matches!(draft(path, false, 9), Err(Error::Exists { .. })));

    drop(draft(path, true, 2).unwrap());
    let (reader, second) =
        (Group::open_path(path, &context()).unwrap().array("a").unwrap(), draft(path, true, 3).unwrap());
    assert!(matches!(draft(path, true, 9), Err(Error::Busy { .. })));
    assert_eq!(value_at(path).unwrap(), 1);
    second.commit(Attributes::new()).unwrap();
    assert_eq!(value_at(path).unwrap(), 3);
    assert!(matches!(reader.read_all(), Err(Error::Changed { .. })));
    assert_eq!((names(&folder), names(path)), (vec!["store".into()], vec!["a".into(), "zarr.json".into()]));
}

#[test]
fn what_is_not_a_store_is_never_touched() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("notes"), "mine").unwrap();
    for path in [folder.path(), &folder.path().join("notes")] {
        assert!(draft(path, true, 1).is_err_and(|error| error.to_string().contains("is not a Zarr store")));
    }
    assert_eq!(
        (names(&folder), fs::read(folder.path().join("notes")).unwrap()),
        (vec!["notes".into()], b"mine".into())
    );
}

#[test]
fn a_lost_chunk_of_ours_is_an_error_but_not_once_a_peer_rewrote_the_array() {
    let folder = tempfile::tempdir().unwrap();
    draft(folder.path(), false, 7).unwrap().commit(Attributes::new()).unwrap();
    fs::remove_file(folder.path().join("a/c/1")).unwrap();
    assert!(value_at(folder.path()).unwrap_err().to_string().contains("a/c/1 is damaged: the file is missing"));

    let metadata = folder.path().join("a/zarr.json");
    let reformatted = serde_json::from_slice::<serde_json::Value>(&fs::read(&metadata).unwrap()).unwrap().to_string();
    fs::write(metadata, reformatted).unwrap();
    assert_eq!(value_at(folder.path()).unwrap(), 0);
}
