import os

import pytest

import mxnet as mx


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    """An empty bucket on an S3 server on loopback, with no way to any other host or any real credentials."""
    s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    for name in [name for name in os.environ if name.startswith(("AWS_", "S3_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    settings = {"S3_ENDPOINT": endpoint, "AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
    settings |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "no_proxy": "*"}
    settings |= dict.fromkeys(
        ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"], str(tmp_path / "none")
    )
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    try:
        s3fs.S3FileSystem(endpoint_url=endpoint).mkdir("models")
        yield "s3://models"
    finally:
        server.stop()


def round_trip(root):
    symbol = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
    mx.model.save_checkpoint(f"{root}/net", 1, symbol, {"fc_bias": mx.nd.array([1, 2])}, {})
    loaded, args, _ = mx.model.load_checkpoint(f"{root}/net", 1)
    assert (loaded.tojson(), args["fc_bias"].asnumpy().tolist()) == (symbol.tojson(), [1, 2])

    writer = mx.recordio.MXIndexedRecordIO(f"{root}/a.idx", f"{root}/a.rec", "w")
    for n in range(4):
        writer.write_idx(n, b"x" * n)
    writer.close()
    assert list(mx.gluon.data.RecordFileDataset(f"{root}/a.rec")) == [b"x" * n for n in range(4)]
    with pytest.raises(mx.MXNetError, match=f"{root}/none.params: No such file"):
        mx.nd.load(f"{root}/none.params")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_s3(bucket):
    round_trip(bucket)
    records = mx.gluon.data.RecordFileDataset(f"{bucket}/a.rec").transform(len)
    assert [
        x.asnumpy().tolist() for x in mx.gluon.data.DataLoader(records, 2, num_workers=2, timeout=20)
    ] == [[0, 1], [2, 3]]
    with pytest.raises(mx.MXNetError, match="cannot write s3://absent/a"):
        mx.nd.save("s3://absent/a", mx.nd.ones(1))


def test_hdfs_addresses_go_to_the_file_system_that_fsspec_has_for_them(monkeypatch):
    fsspec = pytest.importorskip("fsspec")
    memory = fsspec.filesystem("memory")
    monkeypatch.setattr(fsspec, "url_to_fs", lambda url: (memory, url.removeprefix("hdfs://node")))
    round_trip("hdfs://node/models")
    assert len(memory.ls("/models")) == 4
