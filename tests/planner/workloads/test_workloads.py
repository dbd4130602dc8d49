"""Workload files as people save them, and the limits on what clplan takes."""

import re
from dataclasses import replace

import numpy as np
import pytest

import planner as pl
from planner.ir import limits
from planner.workloads import read_workload
from planner.workloads.rows import MatmulRow
from tests.helpers import LAYER
from tests.planner.onnx.building import model_of

CLEAN = "name,m,n,k,trans_a,dtype\nCafé,1024,64,2000000,1,float16\nb,8,16,32,0,\n"


@pytest.fixture
def workload(tmp_path):
    return tmp_path / "workload.csv"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("1024", "1024,0"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\nMy layers, 2026\n\n" + CLEAN.replace(",", ";").replace("\n", "\n;;;;\n"),
        CLEAN.replace("name,m,n,k,trans_a,dtype", ' Name , M,"N",K ,Trans A,DType'),
        CLEAN.replace("1024", "1024.0").replace(",1,", ",TRUE,").replace(",0,", ",No,"),
        CLEAN.replace("2000000", "2e6").replace(",1,", ",yes,").replace("float", "Float"),
        CLEAN.replace("2000000", '"2,000,000"').replace("1024", "1 024").replace(",1,", ",1.0,"),
        CLEAN.replace("\nb", "\n# a comment\nname,m,n,k,trans_a,dtype\nb"),
        CLEAN.replace("\nb", '\n#old,64,64,64\n # 3," wide\nb'),
        f"#name,n,m,k\n{CLEAN}",
        f"# {CLEAN}",
        "k,note,dtype,transA,n,m,name\n2000000,x,float16,1,64,1024,Café\n32,,,,16,8,b",
    ],
)
def test_every_form_gives_the_rows_of_the_clean_file(workload, text, encoding):
    workload.write_bytes(text.encode(encoding))
    assert [replace(row, line=0) for row in read_workload(workload)] == [
        MatmulRow(0, "float16", 1024, 64, 2_000_000, True, False, name="Café"),
        MatmulRow(0, "float32", 8, 16, 32, False, False, name="b"),
    ]


def test_the_limits_of_a_workload(workload):
    workload.write_text("m,n,k\n" + "1,1,1\n" * (limits.WORKLOAD_ROWS + 1))
    with pytest.raises(pl.PlannerError, match="over 100,000 rows"):
        read_workload(workload)
    with workload.open("wb") as file:
        file.truncate(2**33)
    with pytest.raises(pl.PlannerError, match="over 32 MiB"):
        read_workload(workload)


def test_the_limits_of_a_graph(monkeypatch):
    def endless(x):
        while True:
            x = x + 1

    monkeypatch.setattr(limits, "GRAPH_NODES", 50)
    body = "".join(f"v{n + 1} = Neg(v{n}) " for n in range(51))
    for words, refused in (
        ("over 50 nodes", lambda: pl.plan(endless, pl.Spec(1))),
        (
            "over 50 nodes",
            lambda: pl.from_onnx(model_of(f"(float v0) => (float v51) {{ {body} }}")),
        ),
        ("33 axes", lambda: pl.Spec((1,) * 33)),
        ("33 axes", lambda: pl.plan(np.negative, np.ones((1,) * 33))),
        ("33 axes", lambda: pl.plan(lambda x: x[(None,) * 32], pl.Spec(1))),
    ):
        with pytest.raises(pl.PlannerError, match=words):
            refused()


def test_only_m_n_and_k_are_required(workload):
    workload.write_bytes(b"\xef\xbb\xbfK, n ,M\r\n\r\n3,2,1\r\n")
    assert read_workload(workload) == [MatmulRow(3, "float32", 1, 2, 3, False, False)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "It has: nothing"),
        (b"m,n\n1,2\n", "It has: m, n"),
        (b"m,n,k\n", "no rows"),
        (b"m,n,k\n1,2\n", "line 2, column k: '' isn't a whole number"),
        (b"m,n,k\n1,-2,3\n", "column n: '-2'"),
        (b"m,n,k\n1,024,2,3\n", "4 values for 3 columns"),
        (b"m,n,k,trans_a\n1,2,3,2\n", "column trans_a: '2' isn't 0 or 1"),
        (b"m,n,k,dtype\n1,2,3,int8\n", "column dtype"),
        (b"length,reduction\n5,median\n", "column reduction: 'median' isn't one of sum"),
        (b"length,m,n,k\n1,2,3,4\n", "exactly one operation"),
        (f"{LAYER},groups\n4,9,9,6,3,3,4\n".encode(), r"column groups.*\(4, 6\)"),
        (b"m;n;k\n1.024;2;3\n", "line 2, column m: '1.024' isn't clear"),
        (b'm,n,k\n1,"1,024",3\n', "column n: '1,024' isn't clear"),
        (b"m,n,k\n1,2,1.05E+06\n", "column k.*rounded"),
        (b"m,n,k\n1,2.5,3\n", "column n: '2.5' isn't a whole number"),
        (b"m,n,k,K\n1,2,3,4\n", "column k: two columns have this name"),
        (b"name,m,n,k\na,1,2,3\nTotal,1,2,3\n", "line 3, column name.*sum of other rows"),
        (b'm,n,k,note\n1,2,3,"open\n4,5,6,\n', "quote in line 2 is never closed"),
        (f"{LAYER},stride,stride_h\n4,9,9,6,3,3,2,1\n".encode(), "stride with '2' and stride_h"),
        (f"{LAYER},Padding\n4,9,9,6,3,3,same\n".encode(), "column Padding: 'same' isn't"),
        (f"op,{LAYER},output_pad_h\nconv2d,4,9,9,6,3,3,1\n".encode(), "is for conv_transpose2d"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00\x01", "isn't a CSV file"),
    ],
)
def test_bad_workloads(workload, content, message):
    workload.write_bytes(content)
    with pytest.raises(pl.PlannerError, match=message):
        read_workload(workload)


def rows_with(workload, kind, columns):
    header, row = {"matmul": ("m,n,k", "1,2,3"), "conv": (LAYER, "4,9,9,6,3,3")}[kind]
    pairs = [each.split("=") for each in columns.split(";") if each]
    headings, cells = ("".join(f",{pair[n]}" for pair in pairs) for n in (0, 1))
    workload.write_text(f"{header}{headings}\n{row}{cells}\n")
    return read_workload(workload)


@pytest.mark.parametrize(
    ("kind", "written", "meant"),
    [
        ("conv", "stride=2;padding=3", "stride_h=2;stride_w=2;pad_h=3;pad_w=3"),
        ("conv", "batch_size=8;padding_h=1;group=2", "batch=8;pad_h=1;groups=2"),
        ("conv", "Dilation=2;kernel_size=3", "dilation_h=2;dilation_w=2"),
        ("matmul", "transa=1;transpose_b=yes", "trans_a=1;trans_b=1"),
        ("matmul", "batch=1;stride_h=1;pad_h=0;inner=-;group=encoder;bias=False", ""),
        ("conv", "layout=NCHW;type=float32;precision=FP32;trans_a=no;m=0", ""),
        ("conv", "time (s)=1;p90=2;ops=3;weight=4;patch=5;output_h=7;kernel=x;id=1;us=2", ""),
        ("matmul", "notes=stride 2;gflop=1;batch_time_ms=3;gpu_type=a;layer=3;set=x;=1", ""),
    ],
)
def test_columns_are_understood_or_change_nothing(workload, kind, written, meant):
    assert rows_with(workload, kind, written) == rows_with(workload, kind, meant)


@pytest.mark.parametrize(
    ("kind", "column"),
    [
        *(("matmul", each) for each in ("batch=12", "batch_size=2", "B=4", "batchCount=3")),
        *(("matmul", each) for each in ("type=half", "data type=float16", "layout=TN", "a_t=1")),
        *(("matmul", each) for each in ("bias=1", "dtpye=float16", "k.1=9", "reduction=max")),
        *(("matmul", each) for each in ("stride=2", "inner=4", "height=3", "beta=0.5")),
        *(("conv", each) for each in ("strides=2", "stride_x=2", "Stride (px)=2", "pad_top=1")),
        *(("conv", each) for each in ("dialation_h=2", "gruops=2", "num_groups=2", "n=8")),
        *(("conv", each) for each in ("output_padding=1", "data_format=NHWC", "depth=16")),
        *(("conv", each) for each in ("trans_a=yes", "transposed=true", "activation=relu")),
    ],
)
def test_a_column_whose_meaning_would_be_dropped_is_refused(workload, kind, column):
    heading = re.escape(column.partition("=")[0])
    with pytest.raises(pl.PlannerError, match=f"line 2, column {heading}: "):
        rows_with(workload, kind, column)
