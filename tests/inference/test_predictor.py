"""The same client code on `paddle.inference` and on `phijax.inference`."""

import concurrent.futures
from pathlib import Path

import jax
import numpy as np
import pytest

from phijax import inference
from phijax.core import threads
from phijax.inference.switches import Switches
from phijax.lowering.cpu.native.runtime.launches import Launch
from tests.models.programs import Program
from tests.models.support import IDS, PADDLE2, X, assert_matches, in_old_layout, recorded_calls


@pytest.fixture
def on_both(paddle):
    """Runs a client on each module, and compares what it returns."""

    def compare(client):
        ours, theirs = client(inference), client(paddle.inference)
        for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
            if isinstance(b, np.ndarray):
                assert (type(a), a.dtype, a.flags.writeable) == (np.ndarray, b.dtype, True)
                with jax.enable_x64(True):
                    assert_matches(a, b)
            else:
                assert a == b
        return ours

    return compare


@pytest.fixture(scope="module")
def files(small):
    return f"{small[1]}.json", f"{small[1]}.pdiparams"


@pytest.fixture(scope="module")
def shared(files):
    return inference.create_predictor(inference.Config(*files))


def quiet(module, config):
    config.disable_glog_info()
    return module.create_predictor(config)


def predict(predictor, *inputs):
    for name, x in zip(predictor.get_input_names(), inputs, strict=True):
        handle = predictor.get_input_handle(name)
        handle.reshape(x.shape)
        handle.copy_from_cpu(x)
    predictor.run()
    return {x: predictor.get_output_handle(x).copy_to_cpu() for x in predictor.get_output_names()}


def test_a_client_that_tunes_and_keeps_its_handles(on_both, files):
    def client(module):
        config = module.Config(*files)
        config.disable_gpu()
        config.set_cpu_math_library_num_threads(2)
        config.set_mkldnn_cache_capacity(10)
        config.enable_mkldnn()
        config.enable_new_ir(True)
        config.enable_new_executor()
        config.set_optimization_level(3)
        config.enable_memory_optim()
        config.delete_pass("conv_transpose_eltwiseadd_bn_fuse_pass")
        config.switch_use_feed_fetch_ops(False)
        config.switch_ir_optim(True)
        predictor = quiet(module, config)
        names = predictor.get_input_names(), predictor.get_output_names()
        x, ids = map(predictor.get_input_handle, names[0])
        outputs, seen = list(map(predictor.get_output_handle, names[1])), [names, x.shape()]
        ids.copy_from_cpu(IDS)
        for data in (np.asfortranarray(X), X[::-1].copy()):
            x.copy_from_cpu(data)
            data[:] = 0
            seen += [predictor.run(), x.copy_to_cpu()]
            seen += [(y.copy_to_cpu(), y.shape(), y.type().name, y.lod()) for y in outputs]
            outputs[0].copy_to_cpu()[:] = 0
            seen.append(outputs[0].copy_to_cpu())
            predictor.clear_intermediate_tensor()
        return seen, predictor.try_shrink_memory()

    on_both(client)
    assert not jax.enable_x64.value


def test_run_with_tensors(paddle, on_both, small):
    def client(module):
        predictor = quiet(module, module.Config(str(small[1].parent), small[1].name))
        x, ids = paddle.to_tensor(X), paddle.to_tensor(IDS)
        by_position = [y.numpy() for y in predictor.run([x, ids])]
        x.name, ids.name = "x", "ids"
        by_name = [y.numpy() for y in predictor.run([ids, x])]
        predictor.get_input_handle("x").share_external_data(x := 2 * x)
        predictor.run()
        return by_position, by_name, predictor.get_output_handle("fetch_name_0").copy_to_cpu()

    on_both(client)


def test_int64_is_whole(paddle, on_both, tmp_path):
    program, big = Program(paddle), np.array([2**40 + 1])
    x, y = program.feed(big), program.variable([1], "int64")
    program.op("elementwise_add", {"X": x, "Y": x}, {"Out": y}, axis=-1)
    program.fetch(y)
    files = [f"{program.save(tmp_path)}{suffix}" for suffix in (".pdmodel", ".pdiparams")]
    results = on_both(lambda module: predict(quiet(module, module.Config(*files)), big))
    assert results[y].tolist() == [2**41 + 2]


@pytest.mark.parametrize("form", ["setters", "copy", "buffers", "folder"])
def test_the_forms_of_config(on_both, tmp_path, form):
    files = [f"{PADDLE2 / 'Branches'}{suffix}" for suffix in (".pdmodel", ".pdiparams")]
    folder = in_old_layout("Branches", tmp_path / "old", "__model__", None)

    def client(module):
        config = module.Config()
        if form == "setters":
            config.set_prog_file(files[0])
            config.set_params_file(files[1])
        elif form == "copy":
            config.set_model(*files)
            config, original = module.Config(config), config
            original.set_model("elsewhere", "too")
        elif form == "buffers":
            graph, weights = (Path(file).read_bytes() for file in files)
            config.set_model_buffer(graph + b"more", len(graph), weights, len(weights))
        else:
            config = module.Config(str(folder))
        seen = [config.model_dir(), config.model_from_memory()]
        seen += [] if form == "buffers" else [config.prog_file(), config.params_file()]
        return seen, predict(quiet(module, config), *recorded_calls("Branches")[0][0])

    on_both(client)


def test_clones_and_a_pool_in_threads(on_both, files):
    def client(module):
        config = module.Config(*files)
        config.disable_glog_info()
        pool = module.PredictorPool(config, 2)
        predictors = [pool.retrieve(0), pool.retrieve(1), pool.retrieve(0).clone()]
        for i, predictor in enumerate(predictors):
            predictor.get_input_handle("x").copy_from_cpu(X + i)
            predictor.get_input_handle("ids").copy_from_cpu(IDS)
        with concurrent.futures.ThreadPoolExecutor(3) as threads:
            list(threads.map(lambda predictor: predictor.run(), predictors))
        return [p.get_output_handle("fetch_name_0").copy_to_cpu() for p in predictors]

    on_both(client)


def test_enums_and_getters(paddle, on_both):
    def client(module):
        config, enums = module.Config(), (module.DataType, module.PlaceType, module.PrecisionType)
        seen = [{name: int(x) for name, x in enum.__members__.items()} for enum in enums]
        seen += [int(module.Config.Precision.Half), int(module.Config.Int8)]
        seen += [module.get_num_bytes_of_data_type(module.DataType.INT64)]
        seen += [module.get_version().split("\n")[0], module.get_trt_runtime_version()]
        getters = [x for x in dir(Switches) if x.endswith("_enabled") and "lite" not in x]
        getters += ["ir_optim", "cpu_math_library_num_threads", "glog_info_disabled", "use_gpu"]
        seen += [getattr(config, name)() for name in getters]
        config.disable_onednn()
        config.switch_ir_optim(False)
        config.set_cpu_math_library_num_threads(3)
        config.disable_glog_info()
        config.enable_new_ir()
        return seen, [getattr(config, name)() for name in getters]

    on_both(client)
    own = {name for name in dir(inference.Config) if not name.startswith("_")}
    assert own - set(dir(paddle.inference.Config)) == {"enable_lite_engine", "lite_engine_enabled"}


def test_the_docs_list_every_switch():
    text = (Path(__file__).parents[2] / "docs/inference.md").read_text(encoding="utf-8")
    getters = {name for name, x in vars(Switches).items() if "<lambda>" in repr(x)}
    switches = {name for name in vars(Switches) if not name.startswith("_")} - getters
    assert not {x for x in switches if f"`{x.replace('mkldnn', 'onednn')}`" not in text}


def test_what_is_lacking_is_not_swallowed(shared):
    for owner, name in (
        (inference.Config(), "enable_low_precision_io"),
        (inference.Config(), "enable_mkldn"),
        (shared, "register_output_hook"),
        (shared.get_input_handle("x"), "set_lod"),
    ):
        with pytest.raises(AttributeError, match=name):
            getattr(owner, name)


def test_ragged_results_are_not_passed_off_as_dense(paddle, tmp_path):
    program = Program(paddle)
    inputs, boxes = (
        {"BBoxes": program.feed(X[None]), "Scores": program.feed(X[None])},
        program.variable(),
    )
    limits = {"score_threshold": 0.1, "nms_top_k": 3, "keep_top_k": 3}
    program.op("multiclass_nms", inputs, {"Out": boxes}, **limits)
    program.fetch(boxes)
    predictor = inference.create_predictor(inference.Config(program.save(tmp_path)))
    with pytest.raises(NotImplementedError, match="no ragged"):
        predictor.get_output_handle(predictor.get_output_names()[0]).lod()


@pytest.mark.parametrize(
    ("choose", "name"),
    [
        (lambda config: config.enable_use_gpu(100, 99), "gpu:99"),
        (lambda config: config.enable_custom_device("npu"), "npu:0"),
        (lambda config: config.enable_xpu(), "kunlunxin:0"),
    ],
)
def test_a_device_that_is_not_there(files, choose, name):
    choose(config := inference.Config(*files))
    with pytest.raises(RuntimeError, match=f"asks for the device {name}, but JAX has only"):
        inference.create_predictor(config)


def test_narrower_integers_and_numpy_inputs(shared):
    y, ids = shared.clone().run([X, IDS.astype("int32")])
    assert (ids.dtype, ids.tolist(), y.flags.writeable) == ("int64", (2 * IDS).tolist(), True)


def test_mistakes_of_a_client(shared, files):
    predictor, config = shared.clone(), inference.Config(*files)
    for kind, message, call in (
        (RuntimeError, "x is empty", predictor.run),
        (RuntimeError, "is empty", predictor.get_output_handle("fetch_name_0").copy_to_cpu),
        (RuntimeError, r"no input named 'y', but \['x'", lambda: predictor.get_input_handle("y")),
        (TypeError, "a NumPy array", lambda: predictor.get_input_handle("x").copy_from_cpu([1])),
        (ValueError, "expected the inputs", lambda: predictor.run([X])),
        (TypeError, "x: expected the dtype float32", lambda: predictor.run([X.astype(float), IDS])),
        (IndexError, "embedding", lambda: predictor.run([X, IDS + 9])),
        (ValueError, "names no model", lambda: inference.create_predictor(inference.Config())),
        (IndexError, "below 1", lambda: inference.PredictorPool(config, 1).retrieve(1)),
    ):
        with pytest.raises(kind, match=message):
            call()


def test_the_count_of_threads_is_obeyed(files, monkeypatch):
    counts, parameters = set(), Launch.parameters
    monkeypatch.setattr(threads, "_usable", lambda: 8)
    monkeypatch.setattr(
        Launch, "parameters", lambda x, *a: counts.add(threads.threads()) or parameters(x, *a)
    )
    config = inference.Config(*files)
    config.set_cpu_math_library_num_threads(3)
    inference.create_predictor(config).run([X, IDS])
    assert counts == {3}


def test_an_input_reuses_its_memory_unless_something_still_reads_it(shared):
    handle = shared.clone().get_input_handle("x")
    handle.copy_from_cpu(X)
    address = handle.data.ctypes.data
    handle.copy_from_cpu(X[:1] + 1)
    assert handle.data.ctypes.data == address
    output = jax.device_put(handle.as_input().view(np.ndarray).reshape(-1))  # as from a reshape
    handle.copy_from_cpu(X + 2)
    np.testing.assert_array_equal(output, X[0] + 1)
    np.testing.assert_array_equal(handle.copy_to_cpu(), X + 2)
