"""Columns and lists of ids, as people save them."""

import shutil

import cytearc as peer
import pandas as pd
import pytest
from runs import imported
from stores import fingerprint, stored
from support import contents, convert, cytearc, random_counts, refusal


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    source = random_counts(4, 4, density=1)
    source.var = pd.DataFrame({"gene_symbols": ["CD3E", "TBCE", "TBCE", "LYZ"]}, [f"ENSG{at}" for at in range(4)])
    return imported(source, tmp_path_factory.mktemp("columns") / "cells.zarr")


@pytest.fixture
def store(original, tmp_path):
    return shutil.copytree(original, tmp_path / "cells.zarr")


def saved(store, text):
    (store.parent / "table.csv").write_bytes(text.encode())
    return store.parent / "table.csv"


FORMS = {
    "csv": "cell,type,score\nc2,T cell,0.5\nc0,B,NA\nc1,,2\n",
    "pandas": ",barcode,type,score\n0,c2,T cell,0.5\n1,c0,B,\n2,c1,,2\n",
    "R": '"type" "score"\n"c9" "NK" 7\n"c2" "T cell" 0.5\n"c0" "B" NA\n"c1" NA 2\n',
    "Excel": "\ufeffSample sheet;;\r\n;;\r\ntype;Name;score\r\nT cell;c2;0,5\r\n;;\r\nB;c0;#N/A\r\n;c1;2\r\n",
    "more cells": "id\ttype\tscore\nc9\tNK\t1\nc2\tT cell\t.5\nc0\tB\nc1\t\t2\nc2\tT cell\t.5\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_each_cell_its_own_values(store, form):
    before = contents(store)
    assert "1 of 4 cells are not in" in convert("columns", store, saved(store, FORMS[form])).stderr
    assert stored(store, "cellData/type") == ["B", None, "T cell", None]
    assert stored(store, "cellData/score") == [None, 2, 0.5, None]
    after = contents(store)
    assert before.items() <= after.items()
    assert {name.split("/")[1].split("__")[-1] for name in after.keys() - before.keys()} == {"type", "score"}


def test_types_survive_and_cytearc_reads_them(store, original):
    text = 'id,plate,n,ok,note,I,region\nc0,007,3,TRUE,"a, ""b""\nc",1,NA\nc1,12,,false,=1,1,EU\n'
    convert("columns", store, saved(store, text), "--text", "region")
    expected = {"plate": ["007", "12"], "n": [3, None], "ok": [True, False], "note": ['a, "b"\nc', "=1"]}
    for name, values in (expected | {"orig_I": [1, 1], "region": ["NA", "EU"]}).items():
        assert stored(store, f"cellData/{name}") == [*values, None, None]
    assert list(peer.DataStore(str(store), zarr_mode="r").cells.fetch_all("plate")[:2]) == ["007", "12"]
    assert fingerprint(store) == fingerprint(original)
    cytearc("verify", store)


def test_features_match_by_id_or_by_name(store, tmp_path):
    convert("columns", store, saved(store, "symbol,gene,set\nTBCE,ENSG2,x\nLYZ,ENSG3,y\nTBCE,ENSG1,z\n"), "--features")
    assert stored(store, "RNA/featureData/set") == [None, "z", "x", "y"]
    convert("columns", store, saved(store, "gene,set\nTBCE,t\n"), "--features", "--prefix", "my_")
    assert stored(store, "RNA/featureData/my_set") == [None, "t", "t", None]
    for text in ["LYZ\r\nCD3E\r\nNOPE\r\n", '"","x"\n"1","ENSG3"\n"2","NOPE"\n"3","ENSG0"\n', "CD3E, LYZ, NOPE"]:
        done = convert("subset", store, tmp_path / "part", "--features", saved(store, text), "--overwrite")
        assert stored(tmp_path / "part", "RNA/featureData/names") == ["CD3E", "LYZ"] and "'NOPE'" in done.stderr


def test_all_columns_are_added_or_none_and_only_overwrite_replaces(store):
    convert("columns", store, saved(store, "id,type\nc0,B\n"))
    before = contents(store), sorted(store.rglob("*"))
    for cause, text in {
        "already has type": "id,new,type\nc0,1,T\n",
        "'c0' has other values on line 2": "id,new\nc0,1\nc0,2\n",
        "line 3: it has 3 fields": "id,new\nc0,B\nc1,T, CD4\n",
        "no header": "c0,B\nc1,T\n",
        "could group thousands": "id;reads\nc0;1.200\nc1;950\n",
        "names no cell of the store": "id,new\nc0-1,B\n",
        "only ids": "id\nc0\n",
        "two columns are named 'a'": "id,a,a\nc0,1,2\n",
        "--id-column": "from,to,new\nc0,c1,1\nc1,c0,2\n",
        "16384": f"id,new,long\nc0,1,{'x' * 20_000}\n",
    }.items():
        assert cause in refusal(convert, "columns", store, saved(store, text))
    assert (contents(store), sorted(store.rglob("*"))) == before

    convert("columns", store, saved(store, "id,type\nc0,1\nc1,2\nc2,3\nc3,4\n"), "--overwrite")
    assert stored(store, "cellData/type") == [1, 2, 3, 4]
    assert not (store / "cellData/__cytearc_missing__type").exists()


def test_row_numbers_are_not_taken_for_ids_that_are_numbers(tmp_path):
    store = imported(random_counts(4).X, tmp_path / "cells.zarr")
    convert("columns", store, saved(store, ",cell,type\n0,3,B\n1,2,T\n"))
    assert stored(store, "cellData/type") == [None, None, "T", "B"]
    assert "--id-column" in refusal(convert, "columns", store, saved(store, ",cell,age\n0,3,50\n1,9,60\n2,8,70\n"))
    convert("columns", store, store.parent / "table.csv", "--id-column", "cell")
    assert stored(store, "cellData/age") == [None, None, None, 50]
