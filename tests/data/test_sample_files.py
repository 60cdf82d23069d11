import numpy as np
import pytest
from PIL import Image

from convert.data.dataset import Dataset
from convert.data.images import PHOTOGRAPHS, Images, image_row
from convert.errors import BadInputError
from convert.graph.input_spec import InputSpec
from convert.recipe.tables import Preprocessing
from tests.models import build, normal, optimize

VECTOR = [InputSpec("x", (2, 3), "float32")]
IMAGE = [InputSpec("image", (1, 3, 16, 16), "float32")]
RAW = Preprocessing(16, 16, "nearest", (0.0,), (1.0,))
GRADIENT = np.arange(256, dtype=np.uint8).reshape(16, 16)


def read_samples(path, inputs, steps):
    return Dataset(inputs, path, [Images(steps)] if steps else []).for_parity()


@pytest.mark.parametrize(
    ("shape", "count"), [((2, 3), 1), ((5, 2, 3), 5), ((4, 3), 2), ((3, 3), 2), ((3,), 1)]
)
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "f8"])
def test_arrays_hold_one_sample_a_stack_of_them_or_rows(tmp_path, shape, count, dtype):
    array = normal(*shape)
    np.save(tmp_path / "x.npy", np.asfortranarray(array.astype(dtype)))
    samples = read_samples(tmp_path / "x.npy", VECTOR, None)
    assert [(sample.feed["x"].shape, sample.feed["x"].dtype) for sample in samples] == [
        ((2, 3), np.float32)
    ] * count
    np.testing.assert_array_equal(
        np.ravel([sample.feed["x"] for sample in samples])[: array.size], array.ravel()
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"input_idss": np.ones((1, 4))}, "Did you mean input_idss"),
        ({"input_ids": np.ones((1, 5))}, "holds input_ids:1x5, but the model takes input_ids:1x4:int32"),
        ({"input_ids": np.full((1, 4), 0.5)}, "do not fit its type"),
        ({"input_ids": np.full((1, 4), 2**40)}, "do not fit its type"),
        ({"input_ids": np.array([{}])}, "Python objects"),
        ({"input_ids": np.ones((0, 1, 4))}, "holds no sample"),
        ({"input_ids": np.ones((1025, 1, 4))}, "more than 1024 samples"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "s.npz", **arrays)
    with pytest.raises(BadInputError, match=message):
        read_samples(tmp_path / "s.npz", [InputSpec("input_ids", (1, 4), "int32")], None)


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GRADIENT).rotate(90).save(path, exif=exif)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("grey.png", lambda path: Image.fromarray(GRADIENT).save(path)),
        ("alpha.PNG", lambda path: Image.fromarray(GRADIENT).convert("RGBA").save(path)),
        ("palette.gif", lambda path: Image.fromarray(GRADIENT).convert("P").save(path)),
        ("print.tiff", lambda path: Image.fromarray(GRADIENT).convert("CMYK").save(path)),
        ("deep.png", lambda path: Image.fromarray(GRADIENT.astype(np.uint16) * 257).save(path)),
        ("phone.png", rotated),
        ("web.WebP", lambda path: Image.fromarray(GRADIENT).save(path, lossless=True)),
    ],
)
def test_images_as_people_save_them_give_the_same_pixels(tmp_path, name, write):
    write(tmp_path / name)
    (tmp_path / f"._{name}").write_text("a resource fork")
    (tmp_path / "labels.csv").write_text("not a sample")
    (sample,) = read_samples(tmp_path, IMAGE, RAW)
    np.testing.assert_allclose(sample.feed["image"][0] * 255, [GRADIENT] * 3, atol=1e-3)


def test_a_damaged_image_is_named(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(PHOTOGRAPHS[0].read_bytes()[:2000])
    with pytest.raises(BadInputError, match=r"Cannot read the image .*cut\.jpg"):
        read_samples(tmp_path, IMAGE, None)


def test_preprocessing_matches_torchvisions():
    from torchvision.models import ResNet18_Weights

    want = ResNet18_Weights.DEFAULT.transforms()(Image.open(PHOTOGRAPHS[0])).numpy()
    got = image_row(PHOTOGRAPHS[0], InputSpec("", (1, 3, 224, 224)), Preprocessing())
    np.testing.assert_allclose(got, want, atol=0.02)


def test_made_up_token_ids_span_the_embedding_table(tmp_path):
    model = build("g (int64[1,64] ids) => (float[1,64,2] y) { y = Gather(table, ids) }", table=normal(50, 2))
    ids = np.load(optimize(tmp_path, model).bundle / "inputs.npz")["ids"]
    assert (ids.min(), ids.max()) == (0, 49)


def test_a_dataset_reads_a_file_only_when_its_turn_comes(tmp_path):
    np.save(tmp_path / "a.npy", normal(3, 3))
    (tmp_path / "b.npy").write_text("damaged")
    stream = iter(Dataset(VECTOR, tmp_path))
    np.testing.assert_array_equal(next(stream).feed["x"], normal(3, 3)[:2])
    with pytest.raises(BadInputError, match=r"b\.npy"):
        next(stream)


def test_a_stream_has_no_limit_and_keeps_equal_samples(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((1100, 2, 3)))
    assert sum(1 for _ in Dataset(VECTOR, tmp_path)) == 1100
