import json
import pickle

import pytest

import qbench
from qbench import QbenchError, QbenchWarning, Recipe
from tests.helpers import named, open_case, small_cnn
from tests.models.awkward_models import Net


def edited(bench):
    bench.set("conv2", precision="float")
    bench.set(op="Conv", per_channel=False, range_method="percentile", percentile=99.9)
    bench.set("conv?", rounding="compensated", equalize=0.5)
    bench.set_range("logits", -8, 8)
    bench.configure(format="qoperator", shapes={"batch": 2})
    return bench.recipe


def test_round_trips_through_json_and_is_immutable(bench, tmp_path):
    recipe = edited(bench)
    assert json.loads(recipe.save(tmp_path / "r.json").read_text())["format_version"] == 1
    assert Recipe.load(tmp_path / "r.json") == recipe == pickle.loads(pickle.dumps(recipe))
    with pytest.raises(TypeError):
        recipe.ranges["logits"] = (0, 1)
    with pytest.raises(ValueError, match="frozen"):
        recipe.format = "qdq"


def test_replays_to_the_same_bytes_from_json_and_from_the_exported_file(cnn, bench, tmp_path):
    edited(bench).save(tmp_path / "r.json")
    first = bench.export(tmp_path / "first.onnx").path
    for recipe in (tmp_path / "r.json", first):
        again = qbench.quantize(
            cnn.model, cnn.feeds[:16], tmp_path / "again.onnx", recipe=recipe, validation=cnn.feeds[16:]
        )
        assert again.read_bytes() == first.read_bytes()


def test_a_stored_version_1_recipe_opens_whole():
    path = __file__.replace("recipe/test_recipe.py", "files/recipe-v1.json")
    with open(path, encoding="utf-8") as file:  # noqa: PTH123
        assert json.loads(Recipe.load(path).to_json()) == json.load(file)


def test_the_last_rule_wins_and_dead_rules_go(bench):
    for _ in range(20):
        bench.set(["conv1", "conv2"], precision="float")
        bench.set("conv1", precision="w8")
    assert len(bench.recipe.rules) == 2
    assert bench.nodes().precision[["conv1", "conv2", "conv3"]].tolist() == ["w8", "float", "w8a8"]
    bench.set("*", precision="auto")
    assert bench.recipe.rules == ()


def test_on_another_model_it_applies_by_name_and_says_what_is_missing(bench):
    bench.set(["conv2", "conv3"], precision="float")
    other = small_cnn(seed=1)
    next(node for node in other.model.graph.node if node.name == "conv3").name = "renamed"
    with pytest.warns(QbenchWarning, match="another model.*No node is named 'conv3'.*other samples"):
        moved = open_case(other, recipe=bench.recipe)
    assert moved.nodes().precision[["conv2", "renamed"]].tolist() == ["float", "w8a8"]


def test_says_which_version_differs(cnn, bench):
    fields = json.loads(bench.recipe.to_json())
    fields["made_on"]["versions"]["onnxruntime"] = "1.0"
    with pytest.warns(QbenchWarning, match=r"made with onnxruntime 1\.0"):
        open_case(cnn, recipe=Recipe(**fields))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 2, "novel": 1}', "format version 2.*upgrade"),
        ('{"format_version": 1, "taget": "cpu"}', "no option 'taget'. Did you mean 'target'"),
        ('{"format_version": 1, "target": "tensort"}', "Did you mean 'tensorrt'"),
        ('{"format_version": 1, "ranges": {"x": [2, 1]}}', "from low to high"),
        (
            '{"format_version": 1, "rules": [{"op": "Conv", "settings": {"precison": "w8"}}]}',
            "Did you mean 'precision'",
        ),
        (
            '{"format_version": 1, "rules": [{"nodes": ["cnv1"], "settings": {"signed": true}}]}',
            "Did you mean 'conv1'",
        ),
        ('{"format_version": 1, "rules": [{"patern": "*", "settings": {}}]}', "Did you mean 'pattern'"),
        ('{"format_version": 1, "max_kl": 0.1}', "max_kl belongs in budget"),
        ('{"format_version": 1, "threads": 1}', "threads belongs in timing"),
        ('{"format_version": 1, "timing": {"target": "cpu"}}', "no option 'target'(?!. Did you mean 'target')"),
        ('{"format_version": 1, "preprocessing": {"kind": "image", "maen": [0]}}', "Did you mean 'mean'"),
        ('{"format_version": 1, "self": 1}', "no option 'self'"),
        ('{"format_version": 1', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[1]", "not a qbench recipe"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_recipes(cnn, tmp_path, text, message):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(QbenchError, match=message):
        open_case(cnn, recipe=tmp_path / "r.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_opens_as_windows_editors_save_it(bench, tmp_path, encoding):
    recipe = edited(bench)
    (tmp_path / "r.json").write_text(recipe.to_json(), encoding=encoding, newline="\r\n")
    assert Recipe.load(tmp_path / "r.json") == recipe


def test_a_rule_without_settings_changes_nothing(cnn, bench):
    recipe = Recipe(rules=[{"op": "Relu", "settings": {}}])
    assert open_case(cnn, recipe=recipe).nodes().precision.equals(bench.nodes().precision)


@pytest.mark.parametrize(
    "fields", [{"defaults": {"percentile": 90}}, {"rules": [{"op": "Conv", "settings": {"percentile": 90}}]}]
)
def test_a_percentile_selects_its_method_wherever_it_is_given(cnn, fields):
    bench = open_case(cnn, recipe=Recipe(**fields))
    assert bench.tensors().clipped["relu1_out"] == pytest.approx(0.1, abs=0.01)
    bench.set("*", range_method="minmax")
    assert bench.tensors().clipped["relu1_out"] == 0
    assert Recipe.from_json(bench.recipe.to_json()) == bench.recipe


def test_a_method_given_beside_a_percentile_stands(bench):
    bench.set("*", percentile=99.99, range_method="mse")
    assert (bench.recipe.defaults.range_method, bench.recipe.rules) == ("mse", ())


@pytest.mark.parametrize(
    ("selector", "clips"),
    [
        ({}, False),
        ({"pattern": "*"}, False),
        ({"pattern": "f*"}, True),
        ({"op": "Gemm"}, True),
        ({"nodes": ["fc"]}, True),
    ],
)
def test_only_a_rule_that_singles_out_nodes_clips_the_last_results(selector, clips):
    net = Net(0)
    x = net.input("x", [2048, 32], draw=lambda shape: net.rng.standard_t(5, shape))
    net.output(named(net, "fc", net.gemm(x, 32, 8)), "logits", [2048, 8])
    rules = [{**selector, "settings": {"range_method": "mse"}}]
    tensors = open_case(net.case(), recipe=Recipe(rules=rules, integer_io=True)).tensors()
    assert (tensors.clipped["logits"] > 0) == clips
