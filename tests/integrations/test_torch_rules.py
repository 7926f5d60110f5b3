"""``tensoralg.torch`` against ``torch.einsum`` and ``torch.tensordot``."""

import contextlib
import copy
import random as chance

import pytest

import tensoralg as ta
from tensoralg.engines.cpu.threads import planned_cores

torch = pytest.importorskip("torch")

from tensoralg.torch import einsum, tensordot  # noqa: E402

assert_close = torch.testing.assert_close
# PyTorch copies both operands of this, and takes long over its tiny matrices.
THIN = "ijz,jkz->zik"


@pytest.fixture
def on_tensoralg():
    """With an option in scope, small calls are not left to PyTorch."""
    with ta.options(engine="auto"):
        yield


@pytest.fixture(params=["by choice", "on tensoralg"])
def either_library(request):
    if request.param == "on tensoralg":
        request.getfixturevalue("on_tensoralg")


def is_ours(result):
    node = result.grad_fn
    while type(node).__name__ in ("PermuteBackward0", "CloneBackward0"):
        node = node.next_functions[0][0]
    return type(node).__name__ == "EinsumBackward"


def outcome(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        return type(error), str(error)


def assert_same(ours, theirs):
    if isinstance(theirs, tuple):
        assert ours == theirs
    else:
        assert_close(ours, theirs)


def thin_operands(random, dtype=torch.float32):
    count = 2**20 if random(1).is_cuda else 2**12 * planned_cores(None)
    return [random(3, 3, count, dtype=dtype).requires_grad_() for _ in range(2)]


def drawn_call(draw, random):
    extents = {label: draw.choice([1, 2, 3, 5, 10]) for label in "abcdE"}
    terms = [draw.choices("abcdE", k=draw.randint(0, 4)) for _ in range(draw.choice([1, 2, 2, 3]))]
    operands = []
    for term in terms:
        own = {label: extents[label] if draw.random() < 0.9 else 1 for label in term}
        order = draw.sample(range(len(term)), len(term))
        tensor = random(*[own[term[axis]] for axis in order])
        if term and draw.random() < 0.2:
            tensor = tensor[:1].expand(tensor.shape)
        operands.append(tensor.permute([*map(order.index, range(len(term)))]).requires_grad_())
    labels = sorted({label for term in terms for label in term})
    output = "".join(draw.sample(labels, draw.randint(0, len(labels))))
    return ",".join(map("".join, terms)) + "->" + output, operands


@pytest.mark.parametrize("options", [{}, {"engine": "auto"}], ids=["by choice", "on tensoralg"])
def test_random_calls_have_pytorchs_values_gradients_and_views(random, options):
    draw = chance.Random(0)
    for _ in range(120 if options else 600):
        equation, operands = drawn_call(draw, random)
        ours, theirs = einsum(equation, *operands, **options), torch.einsum(equation, *operands)
        assert_close(ours, theirs, msg=equation)
        assert is_ours(ours) == bool(options) or len(operands) == 1
        seed = random(*theirs.shape)
        assert_close(*(torch.autograd.grad(x, operands, seed) for x in (ours, theirs)))
        assert ours.is_contiguous() or ours.squeeze().stride() == theirs.squeeze().stride(), (
            equation
        )


@pytest.mark.parametrize("output", ["bij", "ijb", "jbi", "jib", "ibj", "bji"])
def test_a_product_of_two_has_pytorchs_strides(random, output, either_library):
    given = (f"ikb,bjk->{output}", random(2, 3, 4), random(4, 5, 3))
    assert_close(einsum(*given), torch.einsum(*given), check_stride=True)
    given = (f"ikbu,bjku->{output}", given[1][..., None], given[2][..., None])
    ours, theirs = einsum(*given), torch.einsum(*given)
    assert ours.is_contiguous() or ours.stride() == theirs.stride()


def test_forms(random, on_tensoralg):
    a, b = random(2, 3, 4).requires_grad_(), random(4, 5)
    for arguments in [
        ("...j, jk", a, b),
        ("...j,jk->k", [a, b]),
        ("bAa,aB", (a, b)),
        (a, [..., 30], b, [30, 2]),
        (a, [0, 1, 2], b, (2, 51), [51, 0]),
    ]:
        result = einsum(*arguments)
        assert is_ours(result)
        assert_close(result, torch.einsum(*arguments))
    for dims in [0, 1, ([2], [0]), [(-1,), (-2,)]]:
        result = tensordot(a, b, dims=dims)
        assert is_ours(result)
        assert_close(result, torch.tensordot(a, b, dims=dims), check_stride=True)
    assert_close(tensordot(a, b, torch.tensor([[2], [0]])), a @ b)
    assert_close(tensordot(a, b[:1], 1), torch.tensordot(a, b[:1], 1))
    out = random(0)
    assert tensordot(a.detach(), b, 1, out=out) is out
    assert_close(out, a @ b)


@pytest.mark.parametrize("is_patched", [False, True])
def test_errors_are_pytorchs(random, either_library, is_patched):
    a, b = random(70, 70).requires_grad_(), random(71, 70)
    calls = [
        ("einsum", arguments)
        for arguments in [
            (),
            ("ij",),
            ("ij", []),
            ("ij,jk", a),
            ("ij,jk", a, b),
            ("ij,jk,kl", a, a, b),
            ("ii,ij", b, a),
            ("ij,jk->iz", a, a),
            ("ij,jk->ii", a, a),
            ("iä,äk", a, a),
            ("i.,jk", a, a),
            ("ijk,jk", a, a),
            ("ij,jk", a, a.float()),
            ("ij,", a, 2.0),
            (a, [0, 52]),
            (a, [0, -1]),
        ]
    ] + [("tensordot", (a, b, dims)) for dims in [1, 3, -1, "1", ([0, 0], [0, 1]), ([2], [0])]]
    einsum("ij,jk", a, a), einsum("ij,jk,kl", a, a, a)  # the bad calls are in the same families
    for name, arguments in calls:
        expected = outcome(getattr(torch, name), *arguments)
        assert isinstance(expected, tuple)
        with ta.patch_torch() if is_patched else contextlib.nullcontext():
            assert outcome(getattr(torch if is_patched else ta.torch, name), *arguments) == expected
    with pytest.raises(TypeError, match="unknown keyword 'speed'"):
        einsum("ij,jk", a, a, speed=1)


@pytest.mark.parametrize("equation", ["ij->i", "ij,ij->ij", "ij,jk->ik", "ij,jk,kl->i"])
def test_promotion_is_pytorchs(device, either_library, equation):
    names = ["bool", "int32", "float16", "float32", "complex64"]
    for first, rest in [(x, y) for x in names for y in names]:
        dtypes = [first, *[rest] * equation.count(",")]
        x = [torch.ones(3, 3, dtype=getattr(torch, name), device=device) for name in dtypes]
        assert_same(outcome(einsum, equation, *x), outcome(torch.einsum, equation, *x))


def test_autocast(random, device, either_library):
    a, b = random(4, 4, dtype=torch.float32).requires_grad_(), random(4, 4, dtype=torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        for equation, *x in [("ij,jk", a, a), ("ij,jk", a, b), ("ij,ij->ij", a, a), ("ij->i", a)]:
            assert_close(einsum(equation, *x), torch.einsum(equation, *x), rtol=0.02, atol=0.05)
        for x in (a, a, 1), (a, b, 1), (a, a, 2), (a, a, 0):
            assert_same(outcome(tensordot, *x), outcome(torch.tensordot, *x))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_the_float32_setting_chooses_the_precision(on_tensoralg):
    a = torch.randn(2048, 2048, generator=torch.Generator().manual_seed(0)).cuda()
    exact, errors = a.double() @ a.double(), []
    for setting in ("high", "highest"):
        torch.set_float32_matmul_precision(setting)
        errors.append((einsum("ij,jk", a, a) - exact).abs().max().item())
    assert errors[0] > 10 * errors[1]


def test_pytorchs_number_of_threads_is_kept(monkeypatch, on_tensoralg):
    from tensoralg.interop.pytorch import runners
    from tensoralg.torch import routes

    seen, bind, a = [], runners.bind, torch.ones(3, 3)
    spy = lambda *x, **named: seen.append(x[0].options.threads) or bind(*x, **named)  # noqa: E731
    monkeypatch.setattr(runners, "bind", spy)
    monkeypatch.setattr(routes, "planned_cores", lambda threads: 8)
    ta.clear_caches()
    for threads in 1, 8:
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        einsum("ij,jk", a, a)
    assert seen == [1, None]


def test_half_intermediates_may_be_half_unless_an_option_says_otherwise(random, device):
    size = 256 if device == "cpu" else 2048
    x = [random(size, size, dtype=torch.bfloat16).requires_grad_() for _ in range(9)]
    equation = "ab,bc,cd,de,ef,fg,gh,hi,ij->aj"
    x = [tensor / size**0.5 for tensor in x]
    exact = torch.einsum(equation, *[tensor.float() for tensor in x])
    for options, kept in [
        ({"engine": "auto"}, "bfloat16"),
        ({"compute_dtype": torch.float32}, "float32"),
    ]:
        result = einsum(equation, *x, **options)
        assert result.grad_fn.saved_tensors[-1].dtype == getattr(torch, kept)
        assert (result - exact).norm() < 0.02 * exact.norm()


def test_each_call_goes_to_the_quicker_library(random, device):
    size = 512 if device == "cpu" else 2048
    matrix, small = random(size, size).requires_grad_(), random(3, 3, 5).requires_grad_()
    assert is_ours(einsum(THIN, *thin_operands(random)))
    assert not is_ours(einsum(THIN, small, small))
    assert not is_ours(einsum("ijz,jkz,klz->zil", small, small, small))
    for equation in ["ij,kj->ik", "ij,ij->ij", "ij->j", "ij,jk,kl->il"]:
        operands = [matrix] * (equation.count(",") + 1)
        result = einsum(equation, *operands)
        assert not is_ours(result)
        assert_close(result, torch.einsum(equation, *operands))


def test_subclasses_and_modes_see_pytorchs_function(random, on_tensoralg):
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            seen.append(function)
            return super().__torch_function__(function, types, arguments, keywords)

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            seen.append(function)
            return function(*arguments, **keywords or {})

    a = random(3, 3)
    watched = a.as_subclass(Watched)
    results = einsum("ij,jk", [a, watched]), tensordot(watched, a, 1)
    with Watching():
        einsum("ij,jk", a, a)
    assert seen == [torch.einsum, torch.tensordot, torch.einsum]
    assert {type(result) for result in results} == {Watched}


def test_a_default_device_does_not_turn_us_off(random, device, on_tensoralg):
    a = random(3, 3).requires_grad_()
    with torch.device(device):
        assert is_ours(einsum("ij,jk", a, a)) and is_ours(tensordot(a, a, 1))


def model(x, w):
    return tensordot(einsum("ij,jk,kl->il", x, w, w).sin(), w, dims=([1], [0]))


def stock_model(x, w):
    return (x @ w @ w).sin() @ w


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", ["fx", "make_fx", "trace", "script", "export"])
def test_tracers_record_the_call(random, either_library, tracer):
    from torch.fx.experimental.proxy_tensor import make_fx

    class Model(torch.nn.Module):
        def forward(self, x, w):
            return model(x, w)

    given, others = (random(2, 3), random(3, 3)), (random(2, 3), random(3, 3))
    model(*given)
    traced = {
        "fx": lambda: torch.fx.symbolic_trace(model),
        "make_fx": lambda: make_fx(model)(*given),
        "trace": lambda: torch.jit.trace(model, given),
        "script": lambda: torch.jit.script(model),
        "export": lambda: torch.export.export(Model(), given).module(),
    }[tracer]()
    assert_close(traced(*others), stock_model(*others))
    assert "ops.tensoralg" not in traced.code


def test_other_kinds_of_tensor(random, either_library):
    a = random(3, 3)
    assert model(a.to("meta"), a.to("meta")).is_meta
    with torch._subclasses.FakeTensorMode() as mode:
        assert model(mode.from_tensor(a), mode.from_tensor(a)).shape == (3, 3)
    for equation in "ij,ij->ij", "ij->i", "ij,jk,kl->il":
        given = (equation, a.to_sparse(), a)
        assert_same(outcome(einsum, *given), outcome(torch.einsum, *given))


def test_distributed_tensors(on_tensoralg):
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        mesh = init_device_mesh("cpu", (2,))
        a = distribute_tensor(torch.ones(4, 2, 2), mesh, [Shard(0)])
        ours, theirs = (f("bij,bjk->bik", a, a) for f in (einsum, torch.einsum))
        assert ours.placements == theirs.placements
        assert_close(ours.to_local(), theirs.to_local())
    finally:
        torch.distributed.destroy_process_group()


def test_flops_are_counted(random, either_library):
    from torch.utils.flop_counter import FlopCounterMode

    x, w = random(4, 4).requires_grad_(), random(4, 4)
    outside = einsum("ij,jk", x, w).sum()
    with FlopCounterMode(display=False) as counter:
        model(x, w).sum().backward()
        outside.backward()
    assert counter.get_total_flops() == 7 * 2 * 4**3


def test_batched_gradients_and_torch_func(random, either_library):
    x, w = random(2, 3), random(3, 3)

    def derivatives(f):
        jacobian = torch.autograd.functional.jacobian(f, (x, w), vectorize=True)
        result = f(given := x.clone().requires_grad_(), w)
        rows = torch.vmap(lambda seed: torch.autograd.grad(result, given, seed))(x.expand(4, 2, 3))
        return jacobian, rows, torch.func.hessian(lambda x: f(x, w).sum())(x)

    assert_close(derivatives(model), derivatives(stock_model))


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("block", [lambda: ta.options(engine="auto", threads=1), ta.patch_torch])
def test_a_checkpoint_may_be_repeated_outside_the_block(random, block, use_reentrant):
    from torch.utils.checkpoint import checkpoint

    def layer(x, w):
        y = torch.einsum("ij,jk,kl->il", torch.einsum("ij,jk->ik", model(x, w), w), w, x)
        return ta.einsum("ij,ij->ij", einsum("ij,jk->ik", y, w, engine="auto"), x)

    given = [random(3, 3).requires_grad_() for _ in range(2)]
    with block():
        loss = checkpoint(layer, *given, use_reentrant=use_reentrant).sum()
    loss.backward()
    assert_close([x.grad for x in given], torch.autograd.grad(layer(*given).sum(), given))


def compiled_operators(function, calls):
    """Checks a function under torch.compile, and counts our operators in each graph."""
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    counts = []

    def count(graph, inputs):
        counts.append(graph.code.count("torch.ops.tensoralg.einsum"))
        return make_boxed_func(graph)

    torch.compiler.reset()
    compiled = torch.compile(function, backend=aot_autograd(fw_compiler=count), fullgraph=True)
    for given in calls:
        results = [f(*given) for f in (compiled, function)]
        assert_close(*results, check_stride=True)
        assert_close(*(torch.autograd.grad(x.square().sum(), given) for x in results))
    return counts


def test_a_compiled_graph_has_our_operators_only_where_they_gain(random):
    def layer(a, b):
        y = einsum(a, [0, 1, 2], b, [1, 3, 2], [2, 3, 0])
        return tensordot(einsum("zik,kj->zij", [y, y[0]]), y[1], dims=1)

    a, b = thin_operands(random, torch.float64)
    calls = [[x[..., n:].detach().clone().requires_grad_() for x in (a, b)] for n in range(3)]
    counts = compiled_operators(lambda a, b: einsum(THIN, a, b).sin(), calls)
    assert counts == [1, 2] * 2  # once more for any length
    small = [random(3, 3, 4).requires_grad_() for _ in range(2)]
    assert compiled_operators(layer, [small]) == [0, 0]


def test_keywords_do_not_break_a_compiled_graph(random):
    def layer(x, w):
        y = einsum("ij,jk,kl->li", x, w, w, optimize=[(1, 2), (0, 1)], memory_limit="1GB")
        return tensordot(y, w, dims=([0], [1]), precision="full")

    assert compiled_operators(layer, [[random(3, 3).requires_grad_() for _ in range(2)]])[0] >= 2
    a, out = random(3, 3), random(3, 3)
    torch.compile(lambda: tensordot(a, a, 1, out=out), backend="aot_eager", fullgraph=True)()
    assert_close(out, a @ a)


def test_a_compiled_graph_takes_sizes_that_depend_on_data(random):
    def layer(x, w):
        return einsum("ij,jk->ik", x[x[:, 0] > 0], w, engine="auto")

    given = [random(8, 3).requires_grad_(), random(3, 3).requires_grad_()]
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert compiled_operators(layer, [given]) == [1, 2]


class TestPatch:
    def test_it_reaches_every_name_and_is_undone(self, random):
        alias, given = torch.einsum, thin_operands(random)
        before = copy.copy(vars(torch._VF)), torch.backends.opt_einsum.enabled
        with pytest.raises(KeyError), ta.patch_torch():
            with ta.patch_torch():
                assert is_ours(alias(THIN, given))
            result = torch.einsum(THIN, *given)
            assert is_ours(result)
            with ta.options(engine="auto"):
                assert is_ours(torch.tensordot(given[0][..., 0], given[1][..., 0], 1))
            raise KeyError
        assert (vars(torch._VF), torch.backends.opt_einsum.enabled) == before
        expected = alias(THIN, *given)
        assert not is_ours(expected)
        assert_close(result, expected, check_stride=True)

    def test_calls_that_stay_with_pytorch_keep_its_path_search(self):
        from torch.utils.flop_counter import FlopCounterMode

        a, v = torch.ones(8, 8), torch.ones(8, 2)
        with ta.patch_torch(), FlopCounterMode(display=False) as counter:
            torch.einsum("ij,jk,kl->il", a, a, v)
        assert counter.get_total_flops() == 2 * 2 * 8 * 8 * 2

    @pytest.mark.filterwarnings("ignore")
    def test_scripts_and_compiled_graphs(self, random):
        def layer(a, b):
            y = torch.einsum("ijz,jkz->zik", a, b)
            return torch.tensordot(y[:2], y[0], dims=1)

        given = thin_operands(random, torch.float64)
        expected = layer(*given)
        with ta.patch_torch():
            assert_close(torch.jit.script(layer)(*given), expected)
            assert compiled_operators(layer, [given]) == [1, 2]
