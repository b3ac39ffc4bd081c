"""The generated convolutions and the ONNX interpreter, compared with torch and ONNX Runtime."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from models.foreign_models import export_onnx
from torch.nn import functional

from oncoslice.inference.backends import BackendOptions, cpu
from oncoslice.inference.backends import onnx as onnx_backend
from oncoslice.inference.device import has_native_bfloat16
from oncoslice.inference.runner import load_runners
from oncoslice.models.card import Network
from oncoslice.models.weights import save_model
from oncoslice.networks.registry import build_network

CPU = torch.device("cpu")
FLOAT32 = BackendOptions(CPU, "fp32")
requires_kernels = pytest.mark.skipif(not cpu.is_available(CPU), reason="needs an x86 processor with AVX2")
LAYERS = [((3, 3, 3), (1, 1, 1)), ((3, 3, 3), (2, 2, 2)), ((1, 3, 3), (1, 2, 2)), ((1, 1, 1), (1, 1, 1))]


@pytest.fixture(scope="module", autouse=True)
def thread_count():
    """The kernels are multithreaded, and `scripts/test` limits each process to one thread."""
    original_count = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(original_count)


def check_convolution(layer, algorithm_index, shape, splits, outputs, products="float32", has_addend=False):
    from oncoslice.inference.backends.cpu.kernel import Features, Kernel
    from oncoslice.inference.backends.cpu.winograd import list_algorithms

    torch.manual_seed(0)
    (taps, strides), padding = layer, [size // 2 for size in layer[0]]
    sources = [
        Features(torch.randn(1, n, *shape), torch.randn(n).numpy(), torch.randn(n).numpy(), 0.1)
        for n in splits
    ]
    weight, bias = torch.randn(outputs, sum(splits), *taps), torch.randn(outputs)
    expected = functional.conv3d(
        torch.cat([s.evaluate() for s in sources], 1), weight, bias, strides, padding
    )
    addend = torch.randn_like(expected) if has_addend else None
    expected = expected + addend if has_addend else expected
    algorithms = list_algorithms(list(zip(taps, strides, padding, strict=True)), False, products)
    algorithms = [algorithm for algorithm in algorithms if algorithm.products == products]
    algorithm = algorithms[algorithm_index % len(algorithms)]
    actual, mean, variance = Kernel(weight, bias, algorithm, splits)(sources, expected.shape[2:], addend)
    scale = float(expected.abs().max())
    tolerance = scale * {"float32": 1e-4, "int16": 4e-3, "bfloat16": 2e-2}[products]
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)
    np.testing.assert_allclose(mean, expected.mean((0, 2, 3, 4)), atol=tolerance)
    np.testing.assert_allclose(variance, expected.var((0, 2, 3, 4), correction=0), atol=tolerance * scale)


@requires_kernels
@given(
    st.sampled_from(LAYERS),
    st.integers(0, 2),
    st.tuples(*[st.integers(1, 21)] * 3),
    st.lists(st.integers(1, 40), min_size=1, max_size=2),
    st.sampled_from([3, 24, 40, 64]),
)
def test_convolution_of_any_size_matches_torch(layer, algorithm_index, shape, splits, outputs):
    check_convolution(layer, algorithm_index, shape, splits, outputs)


@requires_kernels
@pytest.mark.parametrize("layer", LAYERS[:2])
def test_bfloat16_products_are_close(layer):
    if not has_native_bfloat16(CPU):
        pytest.skip("needs AVX512-BF16")
    check_convolution(layer, -1, (9, 14, 23), [20, 7], 64, "bfloat16")


@requires_kernels
@pytest.mark.parametrize("padding", [0, 1])
def test_transposed_convolution_matches_torch(padding):
    from oncoslice.inference.backends.cpu.convolution import FastConvolution

    x, weight = torch.randn(1, 20, 11, 12, 13), torch.randn(20, 16, 3, 3, 3)
    layer = FastConvolution(weight, None, [2] * 3, [padding] * 3, 10**7, transposed=True)
    expected = functional.conv_transpose3d(x, weight, None, 2, padding, 1)[..., :22, :24, :26]
    assert layer.select_algorithm([x])
    torch.testing.assert_close(layer(x), expected, atol=1e-3, rtol=0)


@requires_kernels
@pytest.mark.parametrize(("shape", "outputs"), [((1, 5, 14), 16), ((9, 4, 3), 12)])
def test_fused_interpolation_matches_torch(shape, outputs):
    from oncoslice.inference.backends.cpu.convolution import FastConvolution

    x, weight = torch.randn(1, 24, *shape), torch.randn(outputs, 24, 1, 1, 1)
    upsampled = functional.interpolate(functional.conv3d(x, weight), scale_factor=2, mode="trilinear")
    addend = torch.randn_like(upsampled, memory_format=torch.channels_last_3d)
    expected = upsampled + addend
    actual, mean, _ = FastConvolution(weight, None, [1] * 3, [0] * 3, 0).interpolate_with_moments(x, addend)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    np.testing.assert_allclose(mean, expected.mean((0, 2, 3, 4)), atol=1e-4)


@pytest.fixture
def avx2(monkeypatch):
    from oncoslice.inference.backends.cpu import jit

    monkeypatch.setattr(jit, "get_processor", lambda: ("haswell", "+avx2,+fma,+f16c"))


@requires_kernels
@pytest.mark.parametrize(
    ("layer", "products"), [(LAYERS[0], "float32"), (LAYERS[0], "int16"), (LAYERS[1], "int16")]
)
def test_avx2_kernel_matches_torch(avx2, layer, products):
    check_convolution(layer, 0, (9, 14, 23), [16, 32], 40, products, has_addend=True)


@requires_kernels
def test_int16_products_do_not_overflow_or_hide_invalid_input(avx2):
    from oncoslice.inference.backends.cpu.kernel import Features, Kernel
    from oncoslice.inference.backends.cpu.winograd import list_algorithms

    (algorithm,) = list_algorithms([(2, 2, 0)] * 3, True, "int16")
    kernel = Kernel(torch.ones(16, 640, 2, 2, 2), None, algorithm, [640])  # All products have one sign.
    values = torch.tensor([0, 1e-9, -3, 1e9, torch.inf, torch.nan])
    actual = kernel([Features(values.expand(1, 640, 1, 1, 6))], (2, 2, 12))[0][0, 0, 0, 0, ::2]
    torch.testing.assert_close(actual[:4], 640 * values[:4], atol=0, rtol=2e-3)
    assert not actual[4:].isfinite().any()


@requires_kernels
def test_avx512_kernel_matches_torch_with_split_vectors(avx2, monkeypatch):
    from oncoslice.inference.backends.cpu import jit

    monkeypatch.setattr(jit, "has_feature", lambda name: name == "avx512f")
    check_convolution(LAYERS[0], 1, (9, 14, 23), [20, 32], 64, has_addend=True)


@requires_kernels
def test_bfloat16_kernel_compiles_on_any_processor(monkeypatch):
    from oncoslice.inference.backends.cpu import codegen, jit, variant, winograd

    monkeypatch.setattr(jit, "get_processor", lambda: ("znver4", ""))
    algorithm = winograd.list_algorithms([(3, 2, 1)] * 3, False, "bfloat16")[-1]
    assert callable(codegen.compile_convolution(variant.Variant(algorithm, 16, 32, 1, True, False)))


@requires_kernels
def test_kernel_cache_key_covers_generator_sources(tmp_path, monkeypatch):
    from oncoslice.inference.backends.cpu import codegen, ir_builder, jit, winograd

    sources = shutil.copytree(jit.SOURCE_DIRECTORY, tmp_path / "cpu", ignore=lambda *_: ["__pycache__"])
    monkeypatch.setattr(jit, "SOURCE_DIRECTORY", sources)
    monkeypatch.setattr(jit, "CACHE_DIRECTORY", tmp_path / "cache")
    monkeypatch.setattr(jit, "_hash_generator", jit._hash_generator.__wrapped__)
    for count, module in enumerate((codegen, ir_builder, winograd), 1):
        path = sources / Path(module.__file__).name
        path.write_bytes(path.read_bytes() + b"\n")
        for _ in range(2):
            jit.load_function("empty", lambda: ir_builder.Builder(8).finalize_module())
        assert len(list((tmp_path / "cache").glob("kernel-*"))) == count


@requires_kernels
def test_float16_overflow_is_rerun_in_float32(model):
    tile = 1e5 * torch.randn(1, 3, 24, 24, 24)
    with torch.inference_mode():
        actual, expected = (load_runners(model, 1, CPU, kind)[0].forward(tile) for kind in ("auto", "fp32"))
    assert (actual.float() - expected).std() < 0.02 * expected.std()


@pytest.mark.parametrize("kernels", ["on", "off"])
@pytest.mark.parametrize("architecture", ["compact", "agunet", "unet"])
def test_runner_matches_unoptimized_network(tmp_path, monkeypatch, card, architecture, kernels):
    monkeypatch.setenv("ONCOSLICE_KERNELS", kernels)
    torch.manual_seed(0)
    options = {"in_channels": 3, "out_channels": 3, "widths": [16, 24, 32]}
    tile = torch.randn(1, 3, 32, 40, 48)
    options |= {"residual": True} if architecture == "unet" else {}
    network = build_network(architecture, options)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        network(tile)  # This updates the statistics of batch norm.
        expected = network.eval()(tile)
    model = save_model(tmp_path, replace(card, network=Network(architecture, options)), network.state_dict())
    for precision, tolerance in (("fp32", 1e-4), ("auto", 0.03)):
        with torch.inference_mode():
            actual = load_runners(model, 1, CPU, precision)[0].forward(tile)
        assert (actual - expected).std() < tolerance * expected.std()


def run_onnx_runtime(path, tile):
    import onnxruntime

    return torch.from_numpy(onnxruntime.InferenceSession(path).run(None, {"input": tile.numpy()})[0])


def test_interpreter_runs_tensorflow_style_graph(tmp_path, monkeypatch):
    import onnx

    text = """<ir_version: 8, opset_import: ["" : 11]>
    net (float[N,24,24,24,2] input) => (float[N,24,24,24,3] coarse, float[N,24,24,24,3] fine) {
        x = Transpose<perm=[0,4,1,2,3]>(input)
        a = Conv<kernel_shape=[3,3,3], auto_pad="SAME_UPPER">(x, w1, b)
        d = Conv<kernel_shape=[3,3,3], strides=[2,2,2], auto_pad="SAME_UPPER">(a, w2)
        n = BatchNormalization<epsilon=0.001>(d, b, b, b, b)
        r = LeakyRelu<alpha=0.2>(n)
        u = ConvTranspose<kernel_shape=[3,3,3], strides=[2,2,2], pads=[0,0,0,1,1,1]>(r, w2)
        i = InstanceNormalization(u, b, b)
        t = Transpose<perm=[0,2,3,4,1]>(i)
        m = ReduceMax<axes=[-1]>(t)
        s = Sub(t, m)
        e = Exp(s)
        total = ReduceSum<axes=[-1]>(e)
        coarse = Div(e, total)
        fine = Softmax<axis=4>(t)
    }"""
    model, rng = onnx.parser.parse_model(text), np.random.default_rng(0)
    weights = {
        "w1": rng.normal(size=(3, 2, 3, 3, 3)),
        "w2": rng.normal(size=(3,) * 5),
        "b": rng.random(3),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v.astype("f"), k) for k, v in weights.items())
    onnx.save(model, path := tmp_path / "model.onnx")
    monkeypatch.setattr(onnx_backend, "_create_session", lambda *_: pytest.fail("ONNX Runtime was used"))
    tile = torch.randn(1, 24, 24, 24, 2)
    for output in (None, "fine"):
        torch.testing.assert_close(
            onnx_backend.load_graph(path, output, FLOAT32)(tile),
            run_onnx_runtime(path, tile),
            atol=1e-4,
            rtol=0,
        )


class ResizingNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Sequential(
            torch.nn.Conv3d(2, 8, 3, padding=1), torch.nn.InstanceNorm3d(8), torch.nn.PReLU()
        )

    def forward(self, x):
        small = functional.avg_pool3d(self.conv(x), 2)
        smooth = functional.interpolate(small, x.shape[2:], mode="trilinear")
        return smooth[:, 1:3] * functional.interpolate(small, scale_factor=2)[:, :1].repeat(1, 2, 1, 1, 1)


def test_interpreter_runs_resize_and_slice(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_backend, "_create_session", lambda *_: pytest.fail("ONNX Runtime was used"))
    export_onnx(ResizingNetwork(), tile := torch.randn(1, 2, 24, 24, 24), path := tmp_path / "model.onnx")
    actual = onnx_backend.load_graph(path, None, FLOAT32)(tile)
    torch.testing.assert_close(actual, run_onnx_runtime(path, tile), atol=1e-4, rtol=0)


def test_unsupported_operator_runs_in_onnx_runtime(tmp_path):
    network, tile = torch.nn.Sequential(torch.nn.Conv3d(1, 2, 3), torch.nn.ELU()), torch.randn(1, 1, 6, 6, 6)
    export_onnx(network, tile, tmp_path / "model.onnx")
    torch.testing.assert_close(
        onnx_backend.load_graph(tmp_path / "model.onnx", None, FLOAT32)(tile), network(tile)
    )
